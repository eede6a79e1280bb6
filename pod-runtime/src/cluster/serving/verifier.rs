//! Checks callers' certificates, those of X.509 v1 included.
//!
//! `openssl x509 -req` makes v1 unless it is given extensions. Go accepts that, and webpki does
//! not.

use std::sync::Arc;

use anyhow::Result;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

#[derive(Debug)]
pub(super) struct Verifier {
    webpki: Arc<dyn ClientCertVerifier>,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    is_mandatory: bool,
}

impl Verifier {
    pub fn new(
        roots: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
        is_mandatory: bool,
    ) -> Result<Self> {
        let mut store = RootCertStore::empty();
        roots.iter().try_for_each(|root| store.add(root.clone()))?;
        let algorithms = provider.signature_verification_algorithms;
        let webpki = WebPkiClientVerifier::builder_with_provider(store.into(), provider).build()?;
        Ok(Self { webpki, roots, algorithms, is_mandatory })
    }

    /// A v1 certificate has no extensions to check. One of the roots must have signed it directly.
    fn verify_v1(
        &self,
        certificate: &X509Certificate<'_>,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        let validity = certificate.validity();
        if !(validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now) {
            return Err(CertificateError::Expired);
        }
        let mut roots = self.roots.iter().filter_map(|root| parse(root));
        let is_issuer = |root: X509Certificate<'_>| {
            let content = certificate.tbs_certificate.as_ref();
            root.subject().as_raw() == certificate.issuer().as_raw()
                && root.name_constraints().is_ok_and(|constraints| constraints.is_none())
                && has_signed(
                    &root,
                    self.algorithms.all,
                    content,
                    &certificate.signature_value.data,
                )
        };
        if roots.any(is_issuer) { Ok(()) } else { Err(CertificateError::UnknownIssuer) }
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

fn as_v1(der: &[u8]) -> Option<X509Certificate<'_>> {
    parse(der).filter(|it| it.version() == X509Version::V1 && it.extensions().is_empty())
}

fn has_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.webpki.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match as_v1(end_entity) {
            Some(certificate) => {
                Ok(self.verify_v1(&certificate, now).map(|()| ClientCertVerified::assertion())?)
            }
            None => self.webpki.verify_client_cert(end_entity, intermediates, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(signer) = as_v1(cert) else {
            return self.webpki.verify_tls12_signature(message, cert, dss);
        };
        let mut offered =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == dss.scheme);
        match offered
            .any(|(_, algorithms)| has_signed(&signer, algorithms, message, dss.signature()))
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(signer) = as_v1(cert) else {
            return self.webpki.verify_tls13_signature(message, cert, dss);
        };
        verify_tls13_signature_with_raw_key(
            message,
            &signer.public_key().raw.into(),
            dss,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

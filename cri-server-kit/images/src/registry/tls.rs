//! TLS for registries: the trusted authorities, and client certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use cri_api::{Error, ErrorKind, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ResolvesClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use webpki::EndEntityCert;

pub type Certificates = Vec<CertificateDer<'static>>;

#[derive(Default)]
pub struct TlsFiles {
    pub authorities: Vec<PathBuf>,
    /// Each a certificate chain and its key, which may be the same file.
    pub clients: Vec<(PathBuf, PathBuf)>,
    pub skip_verify: bool,
}

impl TlsFiles {
    /// Docker's `certs.d`: `*.crt` is an authority, and `NAME.cert` with `NAME.key` a client.
    pub fn in_docker_layout(dir: &Path) -> io::Result<Self> {
        let mut files = Self::default();
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("crt") => files.authorities.push(path),
                Some("cert") => {
                    let key = Some(path.with_extension("key")).filter(|key| key.exists());
                    files.clients.push((path.clone(), key.unwrap_or(path)));
                }
                _ => {}
            }
        }
        files.clients.sort();
        Ok(files)
    }

    /// Trusts the `system`'s certificates, those `given` for all registries, and its own. Blocks.
    pub fn client_config(
        &self,
        system: &Certificates,
        given: &Certificates,
    ) -> Result<ClientConfig> {
        let provider = provider();
        let given = [given.clone(), read_certificates(&self.authorities)?].concat();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(system.iter().chain(&given).cloned());
        let verifier = Verifier {
            roots,
            system: system.clone(),
            given,
            algorithms: provider.signature_verification_algorithms,
            skip_verify: self.skip_verify,
        };
        let load = |(chain, key): &(PathBuf, PathBuf)| {
            let der = PrivateKeyDer::from_pem_slice(&read_pem(key)?);
            let der = der.map_err(|error| bad_file(key, error))?;
            let signer = provider.key_provider.load_private_key(der);
            let signer = signer.map_err(|error| bad_file(key, error))?;
            Ok(Arc::new(CertifiedKey::new(read_certificates([chain])?, signer)))
        };
        let clients = ClientCertificates(self.clients.iter().map(load).collect::<Result<_>>()?);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::caused_by(ErrorKind::Internal, "cannot set up TLS", error))?;
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(clients)))
    }
}

/// The crypto provider that the program has installed, or else ring.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
pub fn provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

pub fn read_certificates<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Result<Certificates> {
    let mut all = Vec::new();
    for file in files {
        let found = CertificateDer::pem_slice_iter(&read_pem(file)?).collect::<Result<_, _>>();
        let found: Certificates = found.map_err(|error| bad_file(file, error))?;
        if found.is_empty() {
            return Err(bad_file(file, "it holds no PEM certificate"));
        }
        all.extend(found);
    }
    Ok(all)
}

/// The file without a byte order mark, which would hide its first `-----BEGIN`.
fn read_pem(file: &Path) -> Result<Vec<u8>> {
    let text = fs::read(file).map_err(|error| bad_file(file, error))?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}

fn bad_file(file: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid_argument(format!("{}: {why}", file.display()))
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    system: Certificates,
    given: Certificates,
    algorithms: WebPkiSupportedAlgorithms,
    /// Also skips the handshake's signature. It proves nothing when any key is accepted, and
    /// checking it would refuse the X.509 version 1 certificates of `openssl x509 -req`.
    skip_verify: bool,
}

impl Verifier {
    /// Go accepts two kinds of server certificate that webpki refuses: one that is itself trusted,
    /// and one that says `CA:TRUE`, as all from `openssl req -x509` do. webpki has checked the
    /// dates before it gives either of these errors.
    fn go_would_accept(&self, error: &rustls::Error, certificate: &CertificateDer<'_>) -> bool {
        let is_trusted = self.system.iter().chain(&self.given).any(|it| it == certificate);
        match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => is_trusted,
            rustls::Error::InvalidCertificate(CertificateError::Other(other))
                if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                is_trusted || self.given.iter().any(|issuer| self.has_signed(issuer, certificate))
            }
            _ => false,
        }
    }

    /// Whether `issuer` signed `certificate` directly. False for an issuer with name constraints,
    /// because nothing here would enforce them.
    fn has_signed(&self, issuer: &CertificateDer<'_>, certificate: &CertificateDer<'_>) -> bool {
        let parts = yasna::parse_der(certificate, |reader| {
            reader.read_sequence(|fields| {
                let signed = fields.next().read_der()?;
                let _algorithm = fields.next().read_der()?;
                Ok((signed, fields.next().read_bitvec_bytes()?.0))
            })
        });
        let anchor = webpki::anchor_from_trusted_cert(issuer);
        let (Ok((signed, signature)), Ok(anchor), Ok(issuer)) =
            (parts, anchor, EndEntityCert::try_from(issuer))
        else {
            return false;
        };
        let mut algorithms = self.algorithms.all.iter();
        anchor.name_constraints.is_none()
            && algorithms.any(|it| issuer.verify_signature(*it, &signed, &signature).is_ok())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.skip_verify {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                algorithms,
            )
            .or_else(|error| {
                if self.go_would_accept(&error, certificate) { Ok(()) } else { Err(error) }
            })?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.skip_verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.skip_verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[derive(Debug)]
struct ClientCertificates(Vec<Arc<CertifiedKey>>);

impl ResolvesClientCert for ClientCertificates {
    /// The first from an authority that the server names, or else the first.
    fn resolve(&self, authorities: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let is_wanted = |certificate: &CertificateDer<'_>| {
            EndEntityCert::try_from(certificate)
                .is_ok_and(|parsed| authorities.iter().any(|name| name.ends_with(parsed.issuer())))
        };
        self.0.iter().find(|key| key.cert.iter().any(is_wanted)).or(self.0.first()).cloned()
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}

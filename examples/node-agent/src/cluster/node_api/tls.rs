//! The node API's certificate, and its check of callers' certificates.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pod_runtime::Host;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::settings::Settings;

/// Under the state folder: the certificate chain and its key.
const IDENTITY: &str = "node-api.pem";

/// Refuses a certificate that the client CA has not signed. A caller with none gets through only if
/// the policy has another way to take it.
pub(super) fn acceptor(settings: &Settings, host: &Host) -> Result<TlsAcceptor> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is what kube uses here"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trust = |client_ca: &Path| {
        let mut roots = RootCertStore::empty();
        certificates(&fs::read(client_ca)?)?.into_iter().try_for_each(|root| roots.add(root))?;
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let is_optional = !settings.policy.needs_certificate();
        anyhow::Ok(if is_optional { builder.allow_unauthenticated() } else { builder }.build()?)
    };
    let verifier = match &settings.client_ca {
        Some(ca) => {
            trust(ca).with_context(|| format!("cannot use --client-ca {}", ca.display()))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };

    let path = host.root.join(IDENTITY);
    let configure = || {
        let pem = if path.try_exists()? { fs::read(&path)? } else { create_identity(&path, host)? };
        // The parser's errors can quote the file.
        let key = PrivateKeyDer::from_pem_slice(&pem).ok().context("it holds no private key")?;
        let builder = ServerConfig::builder_with_provider(provider);
        let builder =
            builder.with_safe_default_protocol_versions()?.with_client_cert_verifier(verifier);
        anyhow::Ok(builder.with_single_cert(certificates(&pem)?, key)?)
    };
    let config = configure().with_context(|| format!("cannot use {}", path.display()))?;
    Ok(Arc::new(config).into())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = certificates.ok().context("it is not valid PEM")?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

/// Self-signed, as a kubelet's is by default. One file, so that a crash leaves both parts or neither.
fn create_identity(path: &Path, host: &Host) -> Result<Vec<u8>> {
    let made = rcgen::generate_simple_self_signed([host.name.clone(), host.ip.to_string()])?;
    let pem = made.cert.pem() + &made.signing_key.serialize_pem();
    let draft = path.with_extension("new");
    fs::create_dir_all(&host.root)?;
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(pem.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    Ok(pem.into_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_identity_is_private_and_kept_and_bad_files_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let (host, ca) = (Host::new(folder.path()), folder.path().join("ca.crt"));
        let settings = Settings { client_ca: Some(ca.clone()), ..Settings::default() };
        let error = || format!("{:#}", acceptor(&settings, &host).err().unwrap());
        fs::write(&ca, "not a certificate").unwrap();
        assert!(error().ends_with("ca.crt: it holds no PEM certificate"), "{}", error());

        fs::write(&ca, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
        let identity = folder.path().join(IDENTITY);
        let start = || acceptor(&settings, &host).map(|_| fs::read(&identity).unwrap()).unwrap();
        assert_eq!(start(), start());
        assert_eq!(fs::metadata(&identity).unwrap().mode() & 0o777, 0o600);

        fs::copy(&ca, &identity).unwrap();
        assert!(error().ends_with("node-api.pem: it holds no private key"), "{}", error());
    }
}

//! The server's certificate and its client CA, which are reloaded when their files change.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedCipherSuite};
use syncloop_core::Manager;
use tokio_rustls::TlsAcceptor;

use super::verifier::Verifier;
use crate::cluster::config::ServingConfig;
use crate::cluster::credentials::POLL_PERIOD;
use crate::cluster::credentials::certificate::{
    CertKeyPair, CertStore, certificates, join, write_private,
};
use crate::host::Host;
use crate::util::{crypto_provider, fingerprint, lock, unblock};

/// The self-signed certificate and its key, in the state directory.
const SELF_SIGNED_FILE: &str = "node-api.pem";

pub(crate) struct Tls {
    settings: ServingConfig,
    host: Host,
    pub store: CertStore,
    /// With the fingerprint of the files that it was made from.
    current: Mutex<Option<(String, TlsAcceptor)>>,
}

impl Tls {
    /// Blocks.
    pub fn open(settings: ServingConfig, host: Host, cert_dir: PathBuf) -> Result<Self> {
        let store = CertStore { directory: cert_dir, prefix: "kubelet-server" };
        let tls = Self { settings, host, store, current: Mutex::default() };
        tls.reload().map(|()| tls)
    }

    /// The acceptor for the current files. It refuses a certificate that the client CA has not
    /// signed.
    pub fn acceptor(&self) -> Option<TlsAcceptor> {
        lock(&self.current).as_ref().map(|(_, acceptor)| acceptor.clone())
    }

    /// Reloads the files when they change. If one is unusable, the old acceptor stays.
    pub fn reload_manager(self: Arc<Self>) -> Manager {
        Manager::periodic(POLL_PERIOD, move || {
            let this = self.clone();
            unblock(move || this.reload())
        })
    }

    /// Blocks.
    pub fn reload(&self) -> Result<()> {
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let [certificate, key] = self.identity_files()?;
        let pem =
            if certificate == key { read(&key)? } else { join(&read(&certificate)?, &read(&key)?) };
        let client_ca = self.settings.client_ca.as_deref();
        let roots = client_ca.map(read).transpose()?.unwrap_or_default();
        let files = fingerprint(&pem) + &fingerprint(&roots);
        if lock(&self.current).as_ref().is_some_and(|(loaded, _)| *loaded == files) {
            return Ok(());
        }
        let mut provider = crypto_provider();
        provider.cipher_suites.retain(|suite| self.allows(suite));
        let provider = Arc::new(provider);
        let verifier: Arc<dyn ClientCertVerifier> = match client_ca {
            Some(path) => {
                let is_mandatory = self.settings.require_client_cert;
                let verifier = certificates(&roots)
                    .and_then(|it| Verifier::new(it, provider.clone(), is_mandatory));
                Arc::new(
                    verifier
                        .with_context(|| format!("cannot use the client CA {}", path.display()))?,
                )
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let identity = CertKeyPair::parse(&pem)
            .with_context(|| format!("cannot use {}", certificate.display()))?;
        let versions = if self.settings.require_tls13 { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key)));
        *lock(&self.current) = Some((files, Arc::new(config).into()));
        Ok(())
    }

    /// As in Go, the list of cipher suites does not apply to TLS 1.3. Go's older names for the
    /// ChaCha20 suites lack the `_SHA256` suffix.
    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        let name = suite.suite().as_str().unwrap_or_default();
        let is_it =
            |listed: &String| name == listed || name.strip_suffix("_SHA256") == Some(listed);
        let listed = &self.settings.cipher_suites;
        suite.tls13().is_some() || listed.is_empty() || listed.iter().any(is_it)
    }

    /// The files of the certificate and of its key.
    fn identity_files(&self) -> Result<[PathBuf; 2]> {
        let issued = self.store.current();
        if self.settings.server_tls_bootstrap && issued.exists() {
            return Ok([issued.clone(), issued]);
        }
        if let Some((certificate, key)) = &self.settings.cert_and_key_files {
            return Ok([certificate.clone(), key.clone()]);
        }
        let kubelets = ["kubelet.crt", "kubelet.key"].map(|name| self.store.directory.join(name));
        if kubelets.iter().all(|path| path.exists()) {
            return Ok(kubelets);
        }
        // A self-signed certificate, as the kubelet makes by default. It shares a file with its
        // key, so that a crash cannot leave one without the other.
        let own = self.host.root.join(SELF_SIGNED_FILE);
        if !own.try_exists()? {
            let made = rcgen::generate_simple_self_signed([
                self.host.name.clone(),
                self.host.ip.to_string(),
            ])?;
            write_private(&own, (made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
        }
        Ok([own.clone(), own])
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_identity_is_private_and_kept_and_bad_files_are_named() {
        let dir = tempfile::tempdir().unwrap();
        let ca = dir.path().join("ca.crt");
        let settings = ServingConfig { client_ca: Some(ca.clone()), ..ServingConfig::default() };
        let open = || Tls::open(settings.clone(), Host::new(dir.path()), dir.path().into());
        let error = || format!("{:#}", open().err().unwrap());
        fs::write(&ca, "not a certificate").unwrap();
        assert!(error().ends_with("ca.crt: it holds no PEM certificate"), "{}", error());

        fs::write(&ca, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
        let identity = dir.path().join(SELF_SIGNED_FILE);
        let start = || open().map(|_| fs::read(&identity).unwrap()).unwrap();
        assert_eq!(start(), start());
        assert_eq!(fs::metadata(&identity).unwrap().mode() & 0o777, 0o600);

        fs::copy(&ca, &identity).unwrap();
        assert!(error().ends_with("node-api.pem: it holds no private key"), "{}", error());
    }
}

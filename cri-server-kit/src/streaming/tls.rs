//! HTTPS for the streaming server.

use std::fmt;
use std::sync::Arc;

use cri_api::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

#[derive(Clone)]
pub(super) struct Identity {
    pub(super) certificates: Vec<u8>,
    pub(super) key: Vec<u8>,
}

impl Identity {
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor> {
        // The PEM parser's errors quote their input, which may be a key.
        let chain = CertificateDer::pem_slice_iter(&self.certificates)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| {
            Error::invalid_argument("the streaming certificate is not a PEM certificate")
        })?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| Error::invalid_argument("the streaming key is not a PEM private key"))?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                Error::invalid_argument(format!(
                    "cannot use the streaming certificate and key: {error}"
                ))
            })?;
        Ok(Arc::new(config).into())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// The crypto provider that the program has installed, or else ring.
#[allow(deprecated, reason = "ring has no post-quantum algorithms, but builds without CMake")]
fn provider() -> Arc<crypto::CryptoProvider> {
    let installed = crypto::CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| Arc::new(crypto::ring::default_provider()))
}

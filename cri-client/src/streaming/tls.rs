//! HTTPS streaming URLs.

use std::sync::Arc;

use cri_api::{Error, ErrorKind, Result};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

pub(super) async fn connect(
    tcp: TcpStream,
    host: &str,
    trusted: &[u8],
) -> Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted).flatten());
    if roots.is_empty() {
        return Err(Error::failed_precondition(
            "the runtime's streaming URL is HTTPS, and ConnectOptions::trust was given no PEM certificate",
        ));
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::internal(format!("cannot set up TLS: {error}")))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(|_| {
        Error::new(ErrorKind::MalformedReply, format!("{host:?} is not a TLS server name"))
    })?;
    let tls = TlsConnector::from(Arc::new(config)).connect(name, tcp).await;
    tls.map_err(|error| {
        Error::caused_by(
            ErrorKind::Unavailable,
            format!("TLS with the streaming server at {host} failed"),
            error,
        )
    })
}

/// The program's default provider if it has installed one, and otherwise ring.
#[allow(deprecated, reason = "ring has no post-quantum algorithms, but builds without CMake")]
fn provider() -> Arc<crypto::CryptoProvider> {
    let installed = crypto::CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| Arc::new(crypto::ring::default_provider()))
}

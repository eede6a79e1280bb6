//! TCP and TLS connections to a pod.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::io::InspectReader;

use super::url::authority;
use crate::util::crypto_provider;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Go's `http.ErrSchemeMismatch`.
#[derive(Debug, thiserror::Error)]
#[error("the server answered HTTPS with plain HTTP")]
pub(super) struct SchemeMismatch;

pub(super) async fn tcp(host: &str, port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await;
    let stream = stream.with_context(|| format!("connecting to {}", authority(host, port)))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Returns the stream, and whether the server has chosen HTTP/2.
pub(super) async fn tls(
    host: &str,
    port: u16,
    offer_http2: bool,
) -> Result<(Box<dyn Stream>, bool)> {
    let mut config = TLS.clone()?;
    if offer_http2 {
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    }
    let (sender, mut first_read) = tokio::sync::oneshot::channel();
    let mut sender = Some(sender);
    let stream = InspectReader::new(tcp(host, port).await?, move |bytes| {
        sender.take().map(|sender| sender.send(bytes.starts_with(b"HTTP/")));
    });
    let name = ServerName::try_from(host.to_owned())?;
    match TlsConnector::from(Arc::new(config)).connect(name, stream).await {
        Ok(stream) => {
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok((Box::new(stream), is_http2))
        }
        Err(_) if first_read.try_recv() == Ok(true) => Err(SchemeMismatch.into()),
        Err(error) => Err(error.into()),
    }
}

static TLS: LazyLock<Result<ClientConfig, rustls::Error>> = LazyLock::new(|| {
    let provider = Arc::new(crypto_provider());
    let mut schemes = provider.signature_verification_algorithms.supported_schemes();
    // ring lacks this scheme. It can be offered all the same, because no signature is verified.
    schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(schemes)));
    let mut config = builder.with_no_client_auth();
    // A pod's IP address is later reused by another pod, which must not be offered the first one's
    // TLS session.
    config.resumption = Resumption::disabled();
    Ok(config)
});

/// Kubernetes defines HTTPS probes not to verify the server: no certificate names a pod's IP.
#[derive(Debug)]
struct AnyServer(Vec<SignatureScheme>);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}

/// Serves one connection after another on a port of the loopback address.
#[cfg(test)]
pub(super) async fn serve<F: Future<Output: Send> + Send + 'static>(
    each: impl Fn(TcpStream) -> F + Send + Sync + 'static,
) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            each(listener.accept().await.unwrap().0).await;
        }
    });
    port
}

//! HTTP and gRPC checks, each over a connection of its own.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::HTTPGetAction;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::spec::{list, text};

const MAX_REDIRECTS: usize = 10;
const MAX_GRPC_REPLY: usize = 10 << 10;
/// Servers filter probes out of their logs by this prefix.
const AGENT: &str = "kube-probe/node-agent";

/// Sends a GET, follows redirects that stay on the host, and returns the status code.
pub(super) async fn get(action: &HTTPGetAction, host: &str, mut port: u16) -> Result<u16> {
    let mut tls = text(&action.scheme) == "HTTPS";
    let mut path = format!("/{}", text(&action.path).trim_start_matches('/')).replace(' ', "%20");
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::get(&path).body(Empty::new()).context("httpGet.path")?;
        *request.headers_mut() = headers(action, &authority(host, port))?;
        let stream = connect(host, port).await?;
        let (status, location) = if tls {
            let name = ServerName::try_from(host.to_owned())?;
            exchange(TlsConnector::from(TLS.clone()?).connect(name, stream).await?, request).await?
        } else {
            exchange(stream, request).await?
        };
        let Some(next) = location.filter(|_| (300..400).contains(&status)) else {
            return Ok(status);
        };
        match next.host() {
            Some(other) if other.trim_matches(['[', ']']) != host => return Ok(status),
            Some(_) => {
                tls = next.scheme_str() == Some("https");
                port = next.port_u16().unwrap_or(if tls { 443 } else { 80 });
            }
            None => {}
        }
        path = next.path_and_query().map_or("/", |path| path.as_str()).into();
    }
    bail!("stopped after {MAX_REDIRECTS} redirects")
}

fn headers(action: &HTTPGetAction, authority: &str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for header in list(&action.http_headers) {
        let context = || format!("header {:?}", header.name);
        let name = HeaderName::try_from(&header.name).with_context(context)?;
        headers.append(name, HeaderValue::try_from(&header.value).with_context(context)?);
    }
    for (name, value) in
        [(HOST, authority), (USER_AGENT, AGENT), (ACCEPT, "*/*"), (CONNECTION, "close")]
    {
        headers.entry(name).or_insert(value.try_into()?);
    }
    Ok(headers)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<(u16, Option<Uri>)> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let response = driving(connection, sender.send_request(request)).await?;
    let location = response.headers().get(LOCATION).and_then(|to| to.as_bytes().try_into().ok());
    Ok((response.status().as_u16(), location))
}

/// Calls `grpc.health.v1.Health/Check` and requires the answer `SERVING`.
pub(super) async fn grpc_health(host: &str, port: u16, service: &str) -> Result<()> {
    let stream = TokioIo::new(connect(host, port).await?);
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
    let channel = tower::service_fn(move |mut request: Request<_>| {
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
        sender.send_request(request)
    });
    let origin = format!("http://{}", authority(host, port)).parse()?;
    let mut client =
        HealthClient::with_origin(channel, origin).max_decoding_message_size(MAX_GRPC_REPLY);
    let call = async {
        let reply = client.check(HealthCheckRequest { service: service.into() }).await;
        let reply = reply.map_err(|status| {
            anyhow!("the health check failed with gRPC status {:?}", status.code())
        })?;
        ensure!(reply.get_ref().status() == ServingStatus::Serving, "the service is not serving");
        Ok(())
    };
    driving(connection, call).await
}

/// Runs a call beside its connection, so that dropping the call closes the socket.
async fn driving<T>(connection: impl Future, call: impl Future<Output = T>) -> T {
    let mut call = std::pin::pin!(call);
    tokio::select! {
        result = &mut call => result,
        _ = connection => call.await,
    }
}

pub(super) async fn connect(host: &str, port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await;
    stream.with_context(|| format!("connecting to {}", authority(host, port)))
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a probe has no use for")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

static TLS: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    let provider = provider();
    let verifier = AnyServer(provider.signature_verification_algorithms.supported_schemes());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(builder.with_no_client_auth()))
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http::Response;
    use http_body_util::{BodyExt, Full};
    use hyper::body::Incoming;
    use hyper::server::conn as server;
    use hyper::service::service_fn;
    use k8s_openapi::api::core::v1::HTTPHeader;
    use rustls::pki_types::PrivateKeyDer;
    use tokio::net::TcpListener;

    use super::*;

    const LOOPBACK: &str = "127.0.0.1";

    async fn serve<F: Future<Output: Send> + Send + 'static>(
        each: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> u16 {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            loop {
                each(listener.accept().await.unwrap().0).await;
            }
        });
        port
    }

    async fn site(stream: impl AsyncRead + AsyncWrite + Unpin) {
        let route = |request: Request<Incoming>| async move {
            let (status, location) = match request.uri().path() {
                "/ok" if request.headers().contains_key("x-key") => (200, ""),
                "/moved" => (302, "/broken"),
                "/loop" => (302, "/loop"),
                "/away" => (302, "http://elsewhere.invalid/"),
                _ => (500, ""),
            };
            Response::builder()
                .status(status)
                .header(LOCATION, location)
                .body(Empty::<Bytes>::new())
        };
        let builder = server::http1::Builder::new();
        let _ = builder.serve_connection(TokioIo::new(stream), service_fn(route)).await;
    }

    fn action(scheme: &str, path: &str) -> HTTPGetAction {
        HTTPGetAction {
            scheme: Some(scheme.into()),
            path: Some(path.into()),
            http_headers: Some(vec![HTTPHeader { name: "X-Key".into(), value: "1".into() }]),
            ..HTTPGetAction::default()
        }
    }

    #[tokio::test]
    async fn follows_only_local_redirects() {
        let port = serve(site).await;
        for (path, status) in
            [("ok", Some(200)), ("/moved", Some(500)), ("/away", Some(302)), ("/loop", None)]
        {
            assert_eq!(get(&action("HTTP", path), LOOPBACK, port).await.ok(), status, "{path}");
        }
    }

    #[tokio::test]
    async fn accepts_a_self_signed_certificate() {
        let made = rcgen::generate_simple_self_signed(["pod.invalid".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let provider = provider();
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let port = serve(move |stream| {
            let accept = acceptor.accept(stream);
            async { site(accept.await.unwrap()).await }
        });
        assert_eq!(get(&action("HTTPS", "/ok"), LOOPBACK, port.await).await.unwrap(), 200);
    }

    #[tokio::test]
    async fn grpc_needs_serving() {
        async fn health(
            request: Request<Incoming>,
        ) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>> {
            let asked = request.collect().await?.to_bytes();
            let status = if asked == b"\0\0\0\0\x04\x0a\x02up"[..] { 1 } else { 2 };
            let trailers = HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]);
            let reply = Full::new(Bytes::from(vec![0, 0, 0, 0, 2, 8, status]));
            Ok(Response::new(reply.with_trailers(std::future::ready(Some(Ok(trailers))))))
        }
        let builder = server::http2::Builder::new(TokioExecutor::new());
        let port =
            serve(move |tcp| builder.serve_connection(TokioIo::new(tcp), service_fn(health)));
        let port = port.await;
        grpc_health(LOOPBACK, port, "up").await.unwrap();
        let error = grpc_health(LOOPBACK, port, "down").await.unwrap_err();
        assert_eq!(error.to_string(), "the service is not serving");
    }
}

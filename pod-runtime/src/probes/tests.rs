//! HTTP probes and hooks against servers on the loopback address.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::Container;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::check::{ProbeResult, Target};
use super::connection::{Stream, serve};
use crate::event::PodEvent;
use crate::util::crypto_provider;

const TIMEOUT: Duration = Duration::from_secs(60);
const OK: &str = "HTTP/1.1 200 OK\r\n\r\n";

type Requests = Arc<Mutex<Vec<String>>>;

/// Answers by the path, and keeps what it was asked.
async fn site(mut stream: impl Stream, requests: Requests) {
    let mut request = vec![0; 4096];
    let length = stream.read(&mut request).await.unwrap();
    let request = String::from_utf8_lossy(&request[..length]).into_owned();
    let path = request.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()).unwrap_or("");
    let moved = |status: u16, to: &str| format!("HTTP/1.1 {status}\r\nLocation: {to}\r\n\r\n");
    let reply = match (path, path.strip_prefix("/hops/").map(str::parse::<u8>)) {
        ("/" | "/hops/0" | "/app/fine", _) => OK.into(),
        (_, Some(left)) => moved(307, &(left.unwrap() - 1).to_string()),
        ("/app/to-fine", _) => moved(302, "fine"),
        ("/app/to-broken", _) => moved(302, "broken"),
        ("/choices", _) => moved(300, "/broken"),
        ("/away", _) => moved(302, "http://elsewhere.invalid/"),
        ("/malformed", _) => moved(302, "/100%"),
        ("/short", _) => "HTTP/1.1 500 No\r\nContent-Length: 9\r\n\r\n".into(),
        _ => "HTTP/1.1 500 No\r\n\r\n".into(),
    };
    requests.lock().unwrap().push(request);
    stream.write_all(reply.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
}

async fn plain_site() -> (u16, Requests) {
    let requests = Requests::default();
    let kept = requests.clone();
    (serve(move |stream| site(stream, requests.clone())).await, kept)
}

async fn probe(port: u16, fields: &str) -> &'static str {
    let probe = serde_saphyr::from_str(&format!("httpGet: {{port: {port}, {fields}}}")).unwrap();
    let client = &Client::from_service(FakeRuntime::new());
    let target = Target { client, id: &"c".into(), address: "127.0.0.1", ports: &[] };
    match target.probe(&Container::default(), &probe, TIMEOUT).await {
        ProbeResult::Passed => "passed",
        ProbeResult::Warning(_) => "warning",
        ProbeResult::Failed(_) => "failed",
        ProbeResult::Unknown(_) => "unknown",
    }
}

async fn hook(port: u16, fields: &str) -> anyhow::Result<Option<PodEvent>> {
    let hook = serde_saphyr::from_str(&format!("httpGet: {{port: {port}, {fields}}}")).unwrap();
    let client = &Client::from_service(FakeRuntime::new());
    Target { client, id: &"c".into(), address: "127.0.0.1", ports: &[] }.hook(&hook).await
}

#[tokio::test]
async fn verdicts() {
    let (port, requests) = plain_site().await;
    for (path, expected, asked) in [
        ("/", "passed", 1),
        ("/broken", "failed", 1),
        ("/app/to-fine", "passed", 2),
        ("/app/to-broken", "failed", 2),
        ("/choices", "warning", 1),
        ("/away", "warning", 1),
        ("/malformed", "failed", 1),
        ("/hops/9", "passed", 10),
        ("/hops/10", "failed", 10),
        ("/short", "unknown", 3),
    ] {
        let verdict = probe(port, &format!("path: {path}")).await;
        let requests = std::mem::take(&mut *requests.lock().unwrap());
        assert_eq!((verdict, requests.len()), (expected, asked), "{path}");
    }
}

#[tokio::test]
async fn requests_are_the_kubelets() {
    let (port, requests) = plain_site().await;
    let headers = "[{name: x-KEY, value: a}, {name: accept, value: ''}, {name: host, value: shop}]";
    probe(port, "").await;
    probe(port, &format!("path: /app/to-fine, httpHeaders: {headers}")).await;
    hook(port, "path: broken").await.unwrap();
    let requests = requests.lock().unwrap().concat();
    assert_eq!(
        requests.replace("\r\n", "|").replace(&format!("127.0.0.1:{port}"), "POD"),
        "GET / HTTP/1.1|Host: POD|User-Agent: kube-probe/1.34|Accept: */*|Connection: close||\
         GET /app/to-fine HTTP/1.1|Host: shop|User-Agent: kube-probe/1.34|X-Key: a|Connection: close||\
         GET /app/fine HTTP/1.1|Host: shop|User-Agent: kube-probe/1.34|\
         Referer: http://POD/app/to-fine|X-Key: a|Connection: close||\
         GET /broken HTTP/1.1|Host: POD|User-Agent: kube-lifecycle/1.34|Accept: */*|\
         Accept-Encoding: gzip||"
    );
}

#[tokio::test]
async fn a_header_cannot_add_lines() {
    let (port, requests) = plain_site().await;
    for name in ["A", "Host"] {
        let fields = format!(r#"httpHeaders: [{{name: {name}, value: "a\r\nB: b"}}]"#);
        assert_eq!(probe(port, &fields).await, "failed");
    }
    assert!(requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn only_a_hook_falls_back_to_http_and_without_its_credentials() {
    let (port, requests) = plain_site().await;
    let fields = "scheme: HTTPS, httpHeaders: [{name: authorization, value: hunter2}]";
    assert_eq!(probe(port, fields).await, "failed");
    let event = hook(port, fields).await.unwrap().unwrap();
    assert_eq!(event.reason.to_string(), "LifecycleHTTPFallback");
    let last = requests.lock().unwrap().pop().unwrap();
    assert!(last.starts_with("GET / ") && !last.contains("hunter2"), "{last}");
}

fn acceptor(protocol: &str) -> tokio_rustls::TlsAcceptor {
    let made = rcgen::generate_simple_self_signed(["pod.invalid".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(crypto_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}

#[tokio::test]
async fn https_needs_no_trust_and_no_clean_close() {
    let acceptor = acceptor("http/1.1");
    let port = serve(move |stream| {
        let accept = acceptor.accept(stream);
        async { site(accept.await.unwrap(), Requests::default()).await }
    });
    assert_eq!(probe(port.await, "scheme: HTTPS").await, "passed");
}

#[tokio::test]
async fn https_reaches_a_server_that_speaks_only_http2() {
    let acceptor = acceptor("h2");
    let port = serve(move |stream| {
        let accept = acceptor.accept(stream);
        async {
            let service = hyper::service::service_fn(async |_| {
                http::Response::builder().body(http_body_util::Full::new(Bytes::from("fine")))
            });
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            _ = server.serve_connection(TokioIo::new(accept.await.unwrap()), service).await;
        }
    });
    let port = port.await;
    // The server takes one connection at a time, so the first must have been closed.
    for _ in 0..2 {
        assert_eq!(probe(port, "scheme: HTTPS").await, "passed");
    }
}

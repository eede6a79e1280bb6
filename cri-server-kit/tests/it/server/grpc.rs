//! Other services beside CRI, and other connections than a socket's.

use std::convert::Infallible;
use std::task::Poll;

use cri_api::grpc::BytesCodec;
use cri_api::grpc::tonic::{self, Streaming, body::Body};
use futures::future::BoxFuture;

use super::*;

const ECHO: &str = "/test.Echo/Echo";

/// Answers with the `Debug` of the request and whether it has a peer, then echoes each message.
#[derive(Clone)]
struct Echo;

impl tonic::server::NamedService for Echo {
    const NAME: &str = "test.Echo";
}

impl tower::Service<http::Request<Body>> for Echo {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        assert!(request.uri().path() == ECHO, "secret");
        let echo = tower::service_fn(|request: tonic::Request<Streaming<Bytes>>| {
            let has_peer = request.extensions().get::<Context>().unwrap().peer().is_some();
            let first = futures::stream::iter([Ok(format!("{has_peer} {request:?}").into())]);
            std::future::ready(Ok(tonic::Response::new(first.chain(request.into_inner()))))
        });
        async move { Ok(tonic::server::Grpc::new(BytesCodec).streaming(echo, request).await) }
            .boxed()
    }
}

#[tokio::test]
async fn an_added_service_gets_the_context_the_deadline_and_the_guard_against_panics() {
    let server = start(|server| server.add_service(Echo)).await;
    let client = Client::connect(&server.path).await;
    let call = client.send(ECHO, &[("authorization", "secret")], b"hello").await;
    let (messages, status) = call.finish().await;
    assert_eq!((&messages[1][..], status.code()), (&b"hello"[..], Code::Ok));
    let seen = String::from_utf8_lossy(&messages[0]);
    assert!(seen.starts_with("true") && seen.contains("authorization"), "{seen}");
    assert!(!seen.contains("secret"), "{seen}");

    assert_eq!(client.code("/test.Echo/Panic").await, Code::Internal);
    let mut open = client.open(ECHO, &[("grpc-timeout", "20m")]).await;
    let (_, status) = read_reply((&mut open.response).await.unwrap()).await;
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(client.version("alive").await.unwrap(), "alive");
}

#[tokio::test]
async fn a_service_added_twice_is_refused_before_the_socket_is_made() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::new(Puppet::new()).add_service(Echo).add_service(Echo);
    let error = server.bind(dir.path().join("cri.sock")).await.unwrap_err();
    assert_eq!(error.message(), "the service test.Echo is added twice");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[cfg(feature = "health")]
#[tokio::test]
async fn health_knows_every_service_and_a_watch_ends_at_shutdown() {
    const CHECK: &str = "/grpc.health.v1.Health/Check";
    const SERVING: &[u8] = b"\x08\x01";
    let server = start(|server| server.health().add_service(Echo)).await;
    let client = Client::connect(&server.path).await;
    // The name is field 1, as in a `VersionRequest`.
    let named = |name| VersionRequest::new().with_version(name).to_bytes();
    for name in ["", "runtime.v1.RuntimeService", "runtime.v1.ImageService", "test.Echo"] {
        assert_eq!(client.send(CHECK, &[], &named(name)).await.finish().await.0, [SERVING]);
    }
    let (_, status) = client.send(CHECK, &[], &named("other")).await.finish().await;
    assert_eq!(status.code(), Code::NotFound);

    let watch = client.send("/grpc.health.v1.Health/Watch", &[], &[]).await;
    let watch = watch.response.await.unwrap();
    server.stop.send(()).unwrap();
    assert_eq!(read_reply(watch).await.1.code(), Code::Unavailable);
}

#[tokio::test]
async fn any_connections_are_served_until_the_last_one_ends() {
    let (ours, theirs) = tokio::io::duplex(1024);
    let incoming = futures::stream::iter([Err(std::io::Error::other("bad handshake")), Ok(theirs)]);
    let serving = Server::new(Puppet::new()).serve_with_incoming(incoming, std::future::pending());
    let serving = tokio::spawn(serving);
    let client = Client::over(ours).await;
    assert_eq!(client.version("peer").await.unwrap(), "None");
    assert!(!serving.is_finished());
    drop(client);
    soon(serving).await.unwrap().unwrap();
}

#[tokio::test]
async fn our_client_reaches_our_server_over_tcp() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let incoming =
        futures::stream::poll_fn(move |cx| listener.poll_accept(cx).map_ok(|it| it.0).map(Some));
    let (stop, stopped) = oneshot::channel();
    let shutdown = async { stopped.await.unwrap() };
    let serving = tokio::spawn(Server::new(Puppet::new()).serve_with_incoming(incoming, shutdown));
    let builder =
        cri_client::Builder::from_connector(move || tokio::net::TcpStream::connect(address));
    let cri = builder.connect().await.unwrap();
    assert_eq!(cri.images().await.unwrap().len(), 0);
    stop.send(()).unwrap();
    soon(serving).await.unwrap().unwrap();
}

//! What the agent's two HTTP servers share.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use syncloop_core::Manager;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Beyond this many open connections, a server closes each new one at once.
const MAX_CONNECTIONS: usize = if cfg!(test) { 2 } else { 512 };
/// For a TLS handshake, and for a request's head to arrive.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The limit of a request's head. hyper limits the URL, which holds an exec's command, to 64 KiB.
const MAX_HEAD_BYTES: usize = 256 << 10;

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(crate) fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).map_err(io::Error::other).boxed_unsync());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}

/// Serves each connection in a task of its own. They all end when the manager stops.
pub(crate) fn accept<F>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F + Send + Sync + 'static,
) -> Manager
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let server = Arc::new((listener, serve));
    Manager::continuous(move |mut stop| {
        let server = server.clone();
        async move {
            let (listener, serve) = &*server;
            let mut connections = JoinSet::new();
            loop {
                let accepted = tokio::select! {
                    () = &mut stop => return Ok::<_, Infallible>(()),
                    Some(_) = connections.join_next() => continue,
                    accepted = listener.accept() => accepted,
                };
                match accepted {
                    Ok((_, peer)) if connections.len() >= MAX_CONNECTIONS => {
                        tracing::debug!(%peer, "refused: {MAX_CONNECTIONS} connections are open");
                    }
                    Ok((stream, peer)) => {
                        _ = stream.set_nodelay(true);
                        _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
                        let log =
                            move |error| tracing::debug!(%peer, "connection ended: {error:#}");
                        connections
                            .spawn(serve(stream).map(move |result| result.unwrap_or_else(log)));
                    }
                    // The likely cause is a lack of file descriptors. Returning the error would
                    // restart the manager, and so cut the open connections too.
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        }
    })
}

/// Answers requests until the connection closes or is upgraded.
pub(crate) async fn http<F: Future<Output = Reply> + Send>(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Request<Incoming>) -> F,
) -> anyhow::Result<()> {
    let service = service_fn(|request| answer(request).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    Ok(builder.serve_connection(TokioIo::new(connection), service).with_upgrades().await?)
}

#[cfg(test)]
mod tests {
    use syncloop_core::SyncLoop;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    struct Idle;

    impl syncloop_core::Handler for Idle {
        type Key = ();
        type Spec = ();
        type State = ();
        type Error = Infallible;

        async fn sync(
            &self,
            _: &syncloop_core::Step<Self>,
            (): &mut (),
        ) -> Result<syncloop_core::Outcome, Infallible> {
            Ok(syncloop_core::Outcome::done())
        }
    }

    async fn get(mut connection: TcpStream, path: &str) -> String {
        let request = format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n");
        _ = connection.write_all(request.as_bytes()).await;
        let mut reply = String::new();
        _ = connection.read_to_string(&mut reply).await;
        reply.lines().next().unwrap_or_default().to_owned()
    }

    #[tokio::test]
    async fn connections_and_urls_over_the_limit_are_refused() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = accept(listener, |tcp| http(tcp, async |_| text(StatusCode::OK, "")));
        let scenario = async {
            let connect = async || TcpStream::connect(address).await.unwrap();
            let first = connect().await;
            let second = connect().await;
            assert_eq!(get(connect().await, "/").await, "");
            assert_eq!(get(first, &"/".repeat(66_000)).await, "HTTP/1.1 414 URI Too Long");
            assert_eq!(get(second, "/").await, "HTTP/1.1 200 OK");
            assert_eq!(get(connect().await, "/").await, "HTTP/1.1 200 OK");
        };
        SyncLoop::new().manager("server", server).run(Idle, scenario).await.unwrap();
    }
}

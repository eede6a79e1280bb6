//! One HTTP/2 connection for each tokio runtime, dialled again whenever it is found dead, or else the user's channel.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cri_api::grpc::tonic::body::Body;
use cri_api::{Endpoint, Error, ErrorKind, Result};
use futures::future::{BoxFuture, FutureExt, Shared};
use http::{Request, Response};
use http_body_util::Either;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::runtime::{self, Handle};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::reply::{self, NOT_SENT, ReplyBody, from_transport};

/// The most that a stream nobody reads can hold.
const STREAM_WINDOW: u32 = 4 << 20;
/// Wide enough that unread streams never hold up the other calls.
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_FRAME: u32 = 256 << 10;
/// Error messages travel in headers, and some hold a whole plugin's output.
const MAX_HEADERS: u32 = 1 << 20;

type Dial = BoxFuture<'static, Result<SendRequest<Body>>>;

/// How requests reach the runtime.
#[derive(Clone)]
pub(crate) enum Route {
    Dial(Arc<dyn Fn() -> Dial + Send + Sync>),
    Channel(BoxCloneSyncService<Request<Body>, Response<Body>, Error>),
}

impl Route {
    pub fn unix(endpoint: Endpoint) -> Self {
        Self::connector(move || UnixStream::connect(endpoint.path().to_owned()), explain)
    }

    pub fn connector<F, Io>(
        connect: impl Fn() -> F + Send + Sync + 'static,
        explain: fn(io::Error) -> Error,
    ) -> Self
    where
        F: Future<Output = io::Result<Io>> + Send + 'static,
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        Self::Dial(Arc::new(move || {
            let connecting = connect();
            async move { handshake(connecting.await.map_err(explain)?).await }.boxed()
        }))
    }
}

pub(super) struct Connection {
    route: Route,
    /// Whoever waits for a dial drives it. Behind an async lock, one caller whose future is no
    /// longer polled, such as an unread event stream, would hold up all the others.
    ///
    /// A connection's tasks run on the tokio runtime that dialled. A call from another runtime would
    /// hang while that one is idle, so each has its own.
    latest: Mutex<HashMap<runtime::Id, Shared<Dial>>>,
    /// One bit for each streamed list that the runtime has refused on this connection.
    pub missing_streams: AtomicU8,
}

impl Connection {
    pub fn new(route: Route) -> Self {
        Self { route, latest: Mutex::default(), missing_streams: AtomicU8::new(0) }
    }

    /// Replaces the connection if it is known to be dead.
    pub async fn ready(&self) -> Result<()> {
        let Route::Dial(dial) = &self.route else { return Ok(()) };
        self.sender(&**dial).await.map(drop)
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<ReplyBody>> {
        let dial = match &self.route {
            Route::Dial(dial) => &**dial,
            Route::Channel(channel) => {
                // A channel reconnects unseen, so its failures are the only sign of a restart.
                let forget = |_: &Error| self.missing_streams.store(0, Ordering::Relaxed);
                let sending: BoxFuture<'_, _> = channel.clone().oneshot(request).boxed();
                return reply::check(sending.await.inspect_err(forget)?.map(Either::Right));
            }
        };
        match self.sender(dial).await?.try_send_request(request).await {
            Ok(response) => reply::check(response.map(Either::Left)),
            // hyper learns that a server is closing only as it takes a request, and hands that back.
            Err(failure) if failure.message().is_some() => {
                Err(Error::caused_by(ErrorKind::Unavailable, NOT_SENT, failure.into_error()))
            }
            Err(failure) => Err(from_transport(failure.into_error())),
        }
    }

    /// There is no backoff, so that the first call after a restart succeeds.
    async fn sender(&self, dial: &(dyn Fn() -> Dial + Sync)) -> Result<SendRequest<Body>> {
        let runtime = Handle::current().id();
        let known = self.latest().get(&runtime).cloned();
        if let Some(known) = known.clone()
            && let Ok(sender) = known.await
            && !sender.is_closed()
        {
            return Ok(sender);
        }
        let next = {
            // Another caller may have replaced the dead one already.
            let mut latest = self.latest();
            latest.retain(|&owner, dial| match owner == runtime {
                true => known.as_ref().is_none_or(|dead| !dead.ptr_eq(dial)),
                false => is_in_use(dial),
            });
            let begin = || {
                // The runtime may have been upgraded.
                self.missing_streams.store(0, Ordering::Relaxed);
                dial().shared()
            };
            latest.entry(runtime).or_insert_with(begin).clone()
        };
        next.await
    }

    fn latest(&self) -> MutexGuard<'_, HashMap<runtime::Id, Shared<Dial>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// False for what a tokio runtime that has shut down leaves behind.
fn is_in_use(dial: &Shared<Dial>) -> bool {
    match dial.peek() {
        Some(outcome) => outcome.as_ref().is_ok_and(|sender| !sender.is_closed()),
        None => dial.strong_count() > Some(1),
    }
}

/// The connection's tasks start here, and end when the client and all its streams are dropped.
async fn handshake(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Body>> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_header_list_size(MAX_HEADERS)
        // Late replies to cancelled calls count as resets, and must not add up to a lost connection.
        .max_local_error_reset_streams(None)
        .handshake(TokioIo::new(io))
        .await
        .map_err(from_transport)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn explain(error: io::Error) -> Error {
    let (kind, advice) = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => (
            ErrorKind::Unavailable,
            "the socket does not exist; start the runtime, check the endpoint, or mount the socket into this container",
        ),
        io::ErrorKind::PermissionDenied => (
            ErrorKind::PermissionDenied,
            "this user may not open the socket; run as root or as a member of the socket's group",
        ),
        io::ErrorKind::ConnectionRefused => (
            ErrorKind::Unavailable,
            "nothing listens on the socket; check that the runtime is running",
        ),
        io::ErrorKind::InvalidInput => {
            (ErrorKind::InvalidArgument, "the endpoint is not a usable socket path")
        }
        _ => (ErrorKind::Unavailable, "cannot connect"),
    };
    Error::caused_by(kind, advice, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    // Root passes every permission check, so a real socket cannot show this.
    #[test]
    fn a_refused_permission_says_what_to_do() {
        let error = explain(io::ErrorKind::PermissionDenied.into());
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(error.message().contains("run as root"), "{error}");
    }
}

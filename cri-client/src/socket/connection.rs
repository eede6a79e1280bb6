//! The HTTP/2 connection to the runtime, which is dialled again when it is found dead. A channel
//! that the user supplies takes its place.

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

/// The HTTP/2 flow control window of a stream, and so the most that an unread stream buffers.
const STREAM_WINDOW: u32 = 4 << 20;
/// Far larger than a stream's window, so that unread streams cannot use it up and block other
/// calls.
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
        Self::connector(move || UnixStream::connect(endpoint.path().to_owned()), connect_error)
    }

    pub fn connector<F, Io>(
        connect: impl Fn() -> F + Send + Sync + 'static,
        connect_error: fn(io::Error) -> Error,
    ) -> Self
    where
        F: Future<Output = io::Result<Io>> + Send + 'static,
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        Self::Dial(Arc::new(move || {
            let connecting = connect();
            async move { handshake(connecting.await.map_err(connect_error)?).await }.boxed()
        }))
    }
}

pub(super) struct Connection {
    route: Route,
    /// The latest dial of each tokio runtime. A connection's tasks run on the tokio runtime that
    /// dialled it, so a call from another would hang whenever that one is idle.
    ///
    /// It is a shared future, which any waiting caller drives. With an async lock, one caller whose
    /// future is no longer polled, such as an unread event stream, would block all the others.
    latest: Mutex<HashMap<runtime::Id, Shared<Dial>>>,
    /// One bit for each streamed list that the runtime has refused on this connection.
    pub unimplemented_streams: AtomicU8,
}

impl Connection {
    pub fn new(route: Route) -> Self {
        Self { route, latest: Mutex::default(), unimplemented_streams: AtomicU8::new(0) }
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
                // A tonic channel reconnects without telling us. After a failure the runtime may
                // have been upgraded, so try the streamed lists again.
                let forget = |_: &Error| self.unimplemented_streams.store(0, Ordering::Relaxed);
                let sending: BoxFuture<'_, _> = channel.clone().oneshot(request).boxed();
                return reply::check(sending.await.inspect_err(forget)?.map(Either::Right));
            }
        };
        match self.sender(dial).await?.try_send_request(request).await {
            Ok(response) => reply::check(response.map(Either::Left)),
            // hyper finds out that the server is closing the connection only when it is given a
            // request. It then returns the request unsent, so a retry is safe.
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
                // The runtime may have been upgraded, so try the streamed lists again.
                self.unimplemented_streams.store(0, Ordering::Relaxed);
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

/// Whether a dial is still under way or its connection is open. Neither holds once its tokio
/// runtime has shut down.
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
        // h2 resets a stream when a reply arrives for a call that we cancelled, and by default
        // closes the connection after too many resets.
        .max_local_error_reset_streams(None)
        .handshake(TokioIo::new(io))
        .await
        .map_err(from_transport)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn connect_error(error: io::Error) -> Error {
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
        let error = connect_error(io::ErrorKind::PermissionDenied.into());
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(error.message().contains("run as root"), "{error}");
    }
}

//! One HTTP/2 connection, dialled again whenever it is found dead.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use cri_api::{Endpoint, Error, ErrorKind, Result};
use futures::future::{BoxFuture, FutureExt, Shared};
use h2::client::SendRequest;
use tokio::net::UnixStream;

use super::status;

/// The most that a stream nobody reads can hold.
const STREAM_WINDOW: u32 = 4 << 20;
/// Wide enough that unread streams never hold up the other calls.
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_FRAME: u32 = 256 << 10;
/// Error messages travel in headers, and some hold a whole plugin's output.
const MAX_HEADERS: u32 = 1 << 20;

/// Whoever waits for a dial drives it. Behind an async lock, one caller whose future is no longer
/// polled, such as an unread event stream, would hold up all the others.
type Dial = Shared<BoxFuture<'static, Result<SendRequest<Bytes>>>>;

pub(super) struct Connection {
    endpoint: Endpoint,
    latest: Mutex<Option<Dial>>,
    /// One bit for each streamed list that the runtime has refused on this connection.
    missing_streams: AtomicU8,
}

impl Connection {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, latest: Mutex::new(None), missing_streams: AtomicU8::new(0) }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn lacks_stream(&self, index: usize) -> bool {
        self.missing_streams.load(Ordering::Relaxed) & (1 << index) != 0
    }

    pub fn note_missing_stream(&self, index: usize) {
        self.missing_streams.fetch_or(1 << index, Ordering::Relaxed);
    }

    /// A handle that can take one request. Dialling a Unix socket costs microseconds, so there is
    /// no backoff, and the first call after a restart succeeds.
    pub async fn sender(&self) -> Result<SendRequest<Bytes>> {
        let known = self.latest().clone();
        // A fresh clone has no request pending, so `ready` only reports the connection's health.
        if let Some(dial) = known.clone()
            && let Ok(sender) = dial.await
            && let Ok(sender) = sender.ready().await
        {
            return Ok(sender);
        }
        self.replace(known).await
    }

    /// The dial that follows `dead`. Another caller may have begun it already.
    fn replace(&self, dead: Option<Dial>) -> Dial {
        let mut latest = self.latest();
        latest.take_if(|latest| dead.is_some_and(|dead| dead.ptr_eq(latest)));
        let begin = || {
            // The runtime may have been upgraded.
            self.missing_streams.store(0, Ordering::Relaxed);
            dial(self.endpoint.clone()).boxed().shared()
        };
        latest.get_or_insert_with(begin).clone()
    }

    fn latest(&self) -> MutexGuard<'_, Option<Dial>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn dial(endpoint: Endpoint) -> Result<SendRequest<Bytes>> {
    let stream = UnixStream::connect(endpoint.path()).await.map_err(explain)?;
    let (sender, connection) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_header_list_size(MAX_HEADERS)
        .enable_push(false)
        // Late replies to cancelled calls count as resets, and must not add up to a lost connection.
        .max_local_error_reset_streams(None)
        .handshake(stream)
        .await
        .map_err(status::from_h2)?;
    // The task ends when the client and all its streams are dropped.
    tokio::spawn(async move {
        if let Err(error) = connection.await {
            tracing::debug!(%error, "the connection to the runtime ended");
        }
    });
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

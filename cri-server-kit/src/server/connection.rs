//! One client's HTTP/2 connection.

use std::any::Any;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cri_api::Peer;
use cri_api::rpc::Service;
use futures::FutureExt;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_util::task::TaskTracker;

use super::authority::MaskedAuthority;
use super::call::{self, Connection};
use super::shared::Shared;

const STREAM_WINDOW: u32 = 1 << 20;
const MAX_HEADER_LIST_SIZE: u32 = 16 << 10;
/// How many more HTTP/2 streams are allowed than concurrent calls. A client over the limit on calls
/// then gets `ResourceExhausted`, where it would otherwise queue the call silently.
const SPARE_STREAMS: usize = 1024;
/// At shutdown, how long a connection with no calls left may take to deliver its last replies.
const LINGER: Duration = Duration::from_secs(1);

pub(super) async fn serve<Io>(io: Io, only: Option<Service>, server: Arc<Shared>)
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let max_streams = server.limits.concurrent_calls + SPARE_STREAMS;
    let connection =
        Arc::new(Connection { server, peer: peer_of(&io), only, calls: TaskTracker::new() });
    let for_calls = connection.clone();
    let service = hyper::service::service_fn(move |request| {
        call::serve(for_calls.clone(), request).map(Ok::<_, Infallible>)
    });
    let mut http2 = pin!(
        http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .initial_stream_window_size(STREAM_WINDOW)
            // h2 closes the connection if more small requests wait for their tasks than fit in half
            // of this window, so the window grows with the number of streams.
            .initial_connection_window_size(max_streams.min(1 << 20) as u32 * 1024)
            .max_header_list_size(MAX_HEADER_LIST_SIZE)
            .max_concurrent_streams(max_streams as u32)
            // By default h2 also closes it after 20 streams are reset before being accepted. A
            // client that cancels a batch of calls resets more than that.
            .max_pending_accept_reset_streams(max_streams)
            .serve_connection(TokioIo::new(MaskedAuthority::new(io)), service)
    );
    let outcome = tokio::select! {
        outcome = http2.as_mut() => outcome,
        () = connection.server.stopping.cancelled() => {
            http2::Connection::graceful_shutdown(http2.as_mut());
            tokio::select! {
                outcome = http2 => outcome,
                () = linger(&connection.calls) => Ok(()),
            }
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(?error, peer = ?connection.peer, "connection failed");
    }
}

async fn linger(calls: &TaskTracker) {
    calls.close();
    // A call can still arrive until the client has seen that we are closing.
    loop {
        calls.wait().await;
        tokio::time::sleep(LINGER).await;
        if calls.is_empty() {
            return;
        }
    }
}

fn peer_of(io: &dyn Any) -> Option<Peer> {
    let credentials = io.downcast_ref::<UnixStream>()?.peer_cred().ok()?;
    // A process outside our PID namespace has pid 0.
    let pid = credentials.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|&pid| pid != 0);
    Some(Peer::new(credentials.uid(), credentials.gid()).with_pid(pid))
}

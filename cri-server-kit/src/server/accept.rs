//! Takes connections until shutdown, then lets them drain.

use std::sync::Arc;

use cri_api::Result;
use cri_api::rpc::Service;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::connection;
use super::shared::Shared;

/// `incoming` yields each connection with the one CRI service that it may call, or `None` if it may
/// call both.
pub(super) async fn serve<Io>(
    server: Arc<Shared>,
    incoming: impl Stream<Item = Result<(Io, Option<Service>)>>,
    shutdown: impl Future<Output = ()>,
) -> Result<()>
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    notify(&server, "READY=1");
    let mut connections = JoinSet::new();
    let accepting = async {
        let mut incoming = Box::pin(incoming.fuse());
        loop {
            tokio::select! {
                Some(accepted) = incoming.next() => {
                    let (io, only) = accepted?;
                    connections.spawn(connection::serve(io, only, server.clone()));
                }
                Some(_) = connections.join_next() => {}
                else => return Ok(()),
            }
        }
    };
    // Both branches drop `accepting`, and with it `incoming`, which removes the socket file.
    let outcome = tokio::select! {
        outcome = accepting => outcome,
        () = shutdown => Ok(()),
    };
    notify(&server, "STOPPING=1");
    server.stopping.cancel();
    let drained = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(server.shutdown_grace, drained).await.is_err() {
        tracing::warn!(grace = ?server.shutdown_grace, "abandoning calls that outlasted shutdown");
        connections.shutdown().await;
    }
    outcome
}

fn notify(_server: &Shared, _state: &str) {
    #[cfg(feature = "systemd")]
    if _server.systemd {
        super::systemd::notify(_state);
    }
}

//! One client's HTTP/2 connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cri_api::Peer;
use cri_api::rpc::Service;
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::authority::MaskedAuthority;
use super::{Shared, call};

const WINDOW_SIZE: u32 = 1 << 20;
const MAX_HEADER_LIST_SIZE: u32 = 16 << 10;
/// Room above the limit on calls, so that a client meets our refusal instead of queueing silently.
const SPARE_STREAMS: usize = 1024;
/// At shutdown, how long a connection with no calls left may take to deliver its last replies.
const LINGER: Duration = Duration::from_secs(1);

/// What the calls on one connection have in common.
pub(super) struct Connection {
    pub server: Arc<Shared>,
    pub peer: Option<Peer>,
    /// Set when each service has a socket of its own.
    pub only: Option<Service>,
}

pub(super) async fn serve(stream: UnixStream, only: Option<Service>, server: Arc<Shared>) {
    let connection = Arc::new(Connection { server, peer: peer_of(&stream), only });
    if let Err(error) = run(stream, &connection).await {
        tracing::debug!(%error, peer = ?connection.peer, "connection failed");
    }
}

async fn run(stream: UnixStream, connection: &Arc<Connection>) -> Result<(), h2::Error> {
    let server = &connection.server;
    let max_streams = server.limits.concurrent_calls + SPARE_STREAMS;
    let handshake = h2::server::Builder::new()
        .initial_window_size(WINDOW_SIZE)
        .initial_connection_window_size(WINDOW_SIZE)
        .max_header_list_size(MAX_HEADER_LIST_SIZE)
        .max_concurrent_streams(u32::try_from(max_streams).unwrap_or(u32::MAX))
        // h2 hangs up after 20 by default, and a client that gives up on a batch of calls sends more.
        .max_pending_accept_reset_streams(max_streams)
        // Likewise for small requests that arrive faster than their tasks start.
        .data_frame_budget(max_streams.saturating_mul(1024))
        .handshake(MaskedAuthority::new(stream));
    let mut stopping = pin!(server.stopping.cancelled());
    let mut http2 = tokio::select! {
        http2 = handshake => http2?,
        () = &mut stopping => return Ok(()),
    };

    let mut calls = JoinSet::new();
    let mut draining = false;
    loop {
        let idle = calls.is_empty();
        tokio::select! {
            biased;
            Some(_) = calls.join_next() => {}
            () = &mut stopping, if !draining => {
                draining = true;
                http2.graceful_shutdown();
            }
            accepted = http2.accept() => {
                let Some((request, respond)) = accepted.transpose()? else { return Ok(()) };
                calls.spawn(call::serve(connection.clone(), request, respond));
            }
            () = async { tokio::time::sleep(LINGER).await }, if draining && idle => return Ok(()),
        }
    }
}

fn peer_of(stream: &UnixStream) -> Option<Peer> {
    let credentials = stream.peer_cred().ok()?;
    let peer = Peer::new(credentials.uid(), credentials.gid());
    // A process outside our PID namespace has pid 0.
    match credentials.pid().and_then(|pid| u32::try_from(pid).ok()) {
        Some(pid @ 1..) => Some(peer.with_pid(pid)),
        _ => Some(peer),
    }
}

//! One upgraded connection as a set of byte streams, for either end and every transport.
//!
//! This is the inside of `cri-client` and `cri-server-kit`, and no part of the stable API.
//!
//! A task reads the socket and fills one bounded inbox per stream; when an inbox is full it stops
//! reading, which is the only back-pressure these protocols have. Writers go straight to the
//! socket, and each may leave at most one frame waiting for it.

mod connection;
mod http;
mod inbox;
mod outbox;
mod receive;
mod stream;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use connection::{Connection, Role};
pub use http::{Head, Socket};
pub use stream::{Reader, Stream, Writer};
pub use transport::Transport;

/// The SPDY subprotocol of port-forward.
pub const PORT_FORWARD: &str = "portforward.k8s.io";
/// The WebSocket subprotocol that carries port-forward's SPDY bytes.
pub const PORT_FORWARD_TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
/// The `streamtype` header of each exec or attach stream, by channel number.
pub const STREAM_TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
/// The most data that a [`Writer`] puts in one frame.
pub const MAX_WRITE_LEN: usize = 64 * 1024;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

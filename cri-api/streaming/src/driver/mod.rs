//! One upgraded connection as a set of byte streams, for either end and every transport.
//!
//! A task reads the socket and fills one bounded inbox per stream; when an inbox is full it stops
//! reading, which is the only back-pressure these protocols have. Writers go straight to the
//! socket, and each may leave at most one frame waiting for it.

mod budget;
mod connection;
mod inbox;
mod outbox;
mod receive;
mod stream;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use connection::Connection;
pub use stream::{Reader, Stream, Writer};
pub use transport::{Role, Transport};

/// The most data that a [`Writer`] puts in one frame, and so a good size for a copy buffer.
pub const MAX_WRITE_LEN: usize = 64 * 1024;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

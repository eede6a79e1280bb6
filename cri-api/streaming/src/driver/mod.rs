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
mod shared;
mod stream;
#[cfg(test)]
mod tests;
mod transport;

pub use connection::Connection;
pub use stream::{MAX_WRITE_LEN, Reader, Stream, Writer};
pub use transport::{Role, Transport};

//! Tests of the public API.

mod server;
#[cfg(feature = "streaming")]
mod streaming;

//! Tests of the public API.

#[cfg(feature = "fake")]
mod fake;
mod log;
mod server;
mod shim;
#[cfg(feature = "streaming")]
mod streaming;

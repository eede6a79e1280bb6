//! Tests of the public API.

#[cfg(all(feature = "contract", feature = "fake"))]
mod contract;
#[cfg(feature = "fake")]
mod fake;
mod log;
mod server;
mod shim;
#[cfg(feature = "streaming")]
mod streaming;

#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

pub mod channel;
mod driver;
mod error;
mod lock;
mod resize;
pub mod spdy;
mod status;
#[cfg(any(feature = "client", feature = "server"))]
pub mod upgrade;

pub use driver::{Connection, MAX_WRITE_LEN, Reader, Role, Stream, Transport, Writer};
pub use error::DecodeError;
pub use resize::{ResizeDecoder, encode_resize};
pub use status::Status;

/// The SPDY subprotocol of port-forward.
pub const PORT_FORWARD: &str = "portforward.k8s.io";
/// The WebSocket subprotocol that carries port-forward's SPDY bytes.
pub const PORT_FORWARD_TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
/// The `streamtype` header of each exec or attach stream, by [`channel`] number.
pub const STREAM_TYPES: &[&str] = &["stdin", "stdout", "stderr", "error", "resize"];

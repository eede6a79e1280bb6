//! The wire formats of exec, attach and port-forward, with no I/O.
//!
//! Most programs want `cri_client::streaming` or `cri_server_kit::streaming`, which are built on
//! these. Use this module to read or write the bytes yourself.

pub mod channel;
// Shared by the client and the server kit, which are released together with this crate.
#[doc(hidden)]
pub mod driver;
mod resize;
pub mod spdy;
mod status;

use std::borrow::Cow;
use std::{fmt, io};

pub use resize::{ResizeDecoder, encode_resize};
pub use status::Status;

/// The peer sent bytes that break the protocol or a limit. Nothing after them can be decoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DecodeError(Cow<'static, str>);

impl DecodeError {
    fn new(message: impl Into<Cow<'static, str>>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DecodeError {}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

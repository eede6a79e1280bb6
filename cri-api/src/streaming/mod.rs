//! The wire formats of exec, attach and port-forward, with no I/O.
//!
//! This is no part of the stable API. It is shared by `cri_client::streaming` and
//! `cri_server_kit::streaming`, which depend on exactly this version of the crate.

pub mod channel;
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

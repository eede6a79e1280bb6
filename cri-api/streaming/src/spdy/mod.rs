//! The part of SPDY/3.1 that Kubernetes uses: streams and pings, with no flow control.

mod decode;
mod dictionary;
mod encode;
mod frame;
mod headers;
#[cfg(test)]
mod tests;
mod wire;

pub use decode::Decoder;
pub use encode::Encoder;
pub(crate) use encode::{EMPTY_SETTINGS, data_header};
pub use frame::Frame;
pub use headers::Headers;

//! The part of SPDY/3.1 that Kubernetes uses: streams and pings, with no flow control.

mod decode;
mod dictionary;
mod encode;
mod headers;
#[cfg(test)]
mod tests;

pub use decode::Decoder;
pub use encode::Encoder;
pub(crate) use encode::{EMPTY_SETTINGS, data_header};
pub use headers::Headers;

const VERSION: [u8; 2] = [0x80, 3];
const HEADER_LEN: usize = 8;
const FLAG_FIN: u8 = 1;
const STREAM_ID_MASK: u32 = 0x7fff_ffff;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const SETTINGS: u16 = 4;
const PING: u16 = 6;
const GOAWAY: u16 = 7;
const HEADERS: u16 = 8;
const WINDOW_UPDATE: u16 = 9;

/// What a SPDY frame says. The first field of most variants is the stream id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Frame<'a> {
    /// Bytes on a stream. A long frame is decoded in pieces, as its bytes arrive.
    Data(u32, &'a [u8]),
    /// The FIN flag, of whichever frame: the sender will write no more on the stream.
    Finish(u32),
    /// `SYN_STREAM`: opens a stream.
    Open(u32, Headers),
    /// `SYN_REPLY`: accepts a stream.
    Accept(u32),
    /// `RST_STREAM` and its status code: ends both directions of a stream.
    Reset(u32, u32),
    /// `PING` and its id, which is odd if the client began the exchange.
    Ping(u32),
    /// `GOAWAY` and the last stream that the sender took: no frame follows.
    GoAway(u32),
}

//! The frames that Kubernetes uses.

use super::headers::Headers;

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

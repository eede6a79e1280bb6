//! Frames to bytes.

use super::frame::Frame;
use super::headers::{Deflater, Headers};
use super::wire::{
    FLAG_FIN, GOAWAY, HEADER_LEN, PING, RST_STREAM, SETTINGS, STREAM_ID_MASK, SYN_REPLY,
    SYN_STREAM, VERSION,
};

const MAX_FRAME_LEN: usize = (1 << 24) - 1;

/// A frame that every peer ignores and none answers.
pub(crate) const EMPTY_SETTINGS: [u8; 12] =
    [VERSION[0], VERSION[1], 0, SETTINGS as u8, 0, 0, 0, 4, 0, 0, 0, 0];

/// Writes one direction of a connection. Its output must be sent whole and in order.
#[derive(Debug, Default)]
pub struct Encoder {
    deflater: Deflater,
}

impl Encoder {
    /// An encoder at the start of a connection.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends `frame` to `out`. Data too long for one frame takes several.
    pub fn encode(&mut self, frame: &Frame<'_>, out: &mut Vec<u8>) {
        match frame {
            Frame::Data(stream, data) => {
                for piece in data.chunks(MAX_FRAME_LEN) {
                    out.extend_from_slice(&data_header(*stream, 0, piece.len()));
                    out.extend_from_slice(piece);
                }
            }
            Frame::Finish(stream) => out.extend_from_slice(&data_header(*stream, FLAG_FIN, 0)),
            Frame::Open(stream, headers) => {
                // The zeros are the associated stream, the priority and the slot.
                let mut payload = [&stream.to_be_bytes()[..], &[0; 6]].concat();
                self.deflater.deflate(&headers.to_block(), &mut payload);
                control(SYN_STREAM, &payload, out);
            }
            Frame::Accept(stream) => {
                let mut payload = stream.to_be_bytes().to_vec();
                self.deflater.deflate(&Headers::new().to_block(), &mut payload);
                control(SYN_REPLY, &payload, out);
            }
            Frame::Reset(stream, status) => control(
                RST_STREAM,
                [stream.to_be_bytes(), status.to_be_bytes()].as_flattened(),
                out,
            ),
            Frame::Ping(id) => control(PING, &id.to_be_bytes(), out),
            Frame::GoAway(stream) => {
                control(GOAWAY, [stream.to_be_bytes(), [0; 4]].as_flattened(), out)
            }
        }
    }
}

pub(crate) fn data_header(stream: u32, flags: u8, len: usize) -> [u8; HEADER_LEN] {
    (u64::from(stream & STREAM_ID_MASK) << 32 | u64::from(flags) << 24 | len as u64).to_be_bytes()
}

fn control(kind: u16, payload: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&VERSION);
    out.extend_from_slice(&kind.to_be_bytes());
    out.extend_from_slice(&(payload.len() as u32).to_be_bytes());
    out.extend_from_slice(payload);
}

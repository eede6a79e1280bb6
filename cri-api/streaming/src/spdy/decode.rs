//! Bytes to frames.

use super::frame::Frame;
use super::headers::{Headers, Inflater};
use super::wire::{
    FLAG_FIN, GOAWAY, HEADER_LEN, HEADERS, PING, RST_STREAM, SETTINGS, STREAM_ID_MASK, SYN_REPLY,
    SYN_STREAM, VERSION, WINDOW_UPDATE, take_u32,
};
use crate::error::DecodeError;

const MAX_CONTROL_LEN: usize = 32 * 1024;

/// Reads one direction of a connection from pieces of any size.
///
/// It never holds data, and at most 32 KiB of a control frame. A header block may have 100 headers
/// and inflate to 16 KiB.
#[derive(Debug)]
pub struct Decoder {
    state: State,
    partial: Vec<u8>,
    inflater: Inflater,
}

#[derive(Debug, Clone, Copy)]
enum State {
    Header,
    Data { stream: u32, left: usize, fin: bool },
    Control { kind: u16, len: usize, fin: bool },
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new()
    }
}

impl Decoder {
    /// A decoder at the start of a connection.
    pub fn new() -> Self {
        Self { state: State::Header, partial: Vec::new(), inflater: Inflater::new() }
    }

    /// Takes the next frame from the front of `input`. Call it until it returns `None`, which
    /// leaves `input` empty.
    ///
    /// # Errors
    ///
    /// If a frame is malformed or over a limit. A bad length is refused before its payload arrives.
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, DecodeError> {
        loop {
            match self.state {
                State::Header => {
                    self.gather(input, HEADER_LEN);
                    let Some(header) = self.partial.first_chunk() else { return Ok(None) };
                    self.state = parse_header(*header)?;
                    self.partial.clear();
                }
                State::Data { stream, left: 0, fin } => {
                    self.state = State::Header;
                    if fin {
                        return Ok(Some(Frame::Finish(stream)));
                    }
                }
                State::Data { stream, left, fin } => {
                    let data = take(input, left);
                    self.state = State::Data { stream, left: left - data.len(), fin };
                    return Ok((!data.is_empty()).then_some(Frame::Data(stream, data)));
                }
                State::Control { kind, len, fin } => {
                    self.gather(input, len);
                    if self.partial.len() < len {
                        return Ok(None);
                    }
                    if let Some(frame) = self.parse_control(kind, fin)? {
                        return Ok(Some(frame));
                    }
                }
            }
        }
    }

    /// Whether the input so far ends with a whole frame. If it ends for good otherwise, it was cut
    /// short.
    pub fn is_between_frames(&self) -> bool {
        matches!(self.state, State::Header) && self.partial.is_empty()
    }

    pub(crate) fn is_inside_control_frame(&self) -> bool {
        matches!(self.state, State::Control { .. })
    }

    fn gather(&mut self, input: &mut &[u8], len: usize) {
        self.partial.extend_from_slice(take(input, len.saturating_sub(self.partial.len())));
    }

    fn parse_control(
        &mut self,
        kind: u16,
        fin: bool,
    ) -> Result<Option<Frame<'static>>, DecodeError> {
        let payload = std::mem::take(&mut self.partial);
        let mut rest = &payload[..];
        let first = take_u32(&mut rest).unwrap_or_default();
        let stream = first & STREAM_ID_MASK;
        self.state = State::Header;
        match kind {
            PING => Ok(Some(Frame::Ping(first))),
            GOAWAY => Ok(Some(Frame::GoAway(stream))),
            SETTINGS | WINDOW_UPDATE => Ok(None),
            _ if stream == 0 => Err(DecodeError::new("a SPDY control frame names stream 0")),
            RST_STREAM => Ok(Some(Frame::Reset(stream, take_u32(&mut rest).unwrap_or_default()))),
            _ => {
                if kind == SYN_STREAM {
                    take(&mut rest, 6);
                }
                // All header blocks share one zlib stream, so each must be inflated even if its
                // headers are then ignored.
                let headers = Headers::from_block(&self.inflater.inflate(rest)?)?;
                self.state = State::Data { stream, left: 0, fin };
                Ok(match kind {
                    SYN_STREAM => Some(Frame::Open(stream, headers)),
                    SYN_REPLY => Some(Frame::Accept(stream)),
                    _ => None,
                })
            }
        }
    }
}

fn take<'a>(input: &mut &'a [u8], at_most: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(at_most.min(input.len()));
    *input = rest;
    taken
}

fn parse_header([a, b, c, d, flags, x, y, z]: [u8; HEADER_LEN]) -> Result<State, DecodeError> {
    let len = u32::from_be_bytes([0, x, y, z]) as usize;
    let fin = flags & FLAG_FIN != 0;
    if a & 0x80 == 0 {
        return match u32::from_be_bytes([a, b, c, d]) {
            0 => Err(DecodeError::new("a SPDY data frame names stream 0")),
            stream => Ok(State::Data { stream, left: len, fin }),
        };
    }
    if [a, b] != VERSION {
        return Err(DecodeError::new(format!(
            "SPDY version {} is not 3",
            u16::from_be_bytes([a & 0x7f, b])
        )));
    }
    let kind = u16::from_be_bytes([c, d]);
    let allowed = match kind {
        SYN_STREAM => 10..=MAX_CONTROL_LEN,
        SYN_REPLY | HEADERS | SETTINGS => 4..=MAX_CONTROL_LEN,
        RST_STREAM | GOAWAY | WINDOW_UPDATE => 8..=8,
        PING => 4..=4,
        _ => return Err(DecodeError::new(format!("unknown SPDY control frame type {kind}"))),
    };
    if !allowed.contains(&len) {
        return Err(DecodeError::new(format!(
            "a SPDY control frame of type {kind} has {len} bytes; it must have {} to {}",
            allowed.start(),
            allowed.end()
        )));
    }
    Ok(State::Control { kind, len, fin })
}

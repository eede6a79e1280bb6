//! Header blocks, and the zlib stream that all the blocks of one direction share.

use flate2::{Decompress, FlushDecompress};

use super::dictionary;
use super::wire::{put_text, take_text, take_u32};
use crate::error::DecodeError;

const MAX_BLOCK_LEN: usize = 16 * 1024;
const MAX_HEADERS: u32 = 100;

/// The headers that open a stream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headers(Vec<(String, String)>);

impl Headers {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a header. Its name goes on the wire in lower case.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    /// The first value of the header `name`, whatever its case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .and_then(|(_, values)| values.split('\0').next())
    }

    /// Whether our own decoder would take them.
    pub(crate) fn are_within_limits(&self) -> bool {
        self.0.len() <= MAX_HEADERS as usize && self.to_block().len() <= MAX_BLOCK_LEN
    }

    pub(super) fn to_block(&self) -> Vec<u8> {
        let mut block = (self.0.len() as u32).to_be_bytes().to_vec();
        for (name, value) in &self.0 {
            put_text(&mut block, name);
            put_text(&mut block, value);
        }
        block
    }

    pub(super) fn from_block(mut block: &[u8]) -> Result<Self, DecodeError> {
        let truncated = || DecodeError::new("a SPDY header block is truncated");
        let count = take_u32(&mut block).ok_or_else(truncated)?;
        if count > MAX_HEADERS {
            return Err(DecodeError::new(format!(
                "a SPDY header block has {count} headers; the limit is {MAX_HEADERS}"
            )));
        }
        let headers = (0..count)
            .map(|_| Some((take_text(&mut block)?, take_text(&mut block)?)))
            .collect::<Option<_>>()
            .ok_or_else(truncated)?;
        if !block.is_empty() {
            return Err(DecodeError::new("a SPDY header block has bytes after its last header"));
        }
        Ok(Self(headers))
    }
}

#[derive(Debug)]
pub(super) struct Inflater(Decompress);

impl Inflater {
    pub(super) fn new() -> Self {
        Self(Decompress::new(true))
    }

    pub(super) fn inflate(&mut self, mut input: &[u8]) -> Result<Vec<u8>, DecodeError> {
        let corrupt =
            |error| DecodeError::new(format!("a SPDY header block does not inflate: {error}"));
        // One byte over the limit, so that a block that is too long can be told from one that is
        // exactly at it.
        let mut block = Vec::with_capacity(MAX_BLOCK_LEN + 1);
        loop {
            let before = self.0.total_in();
            let result = self.0.decompress_vec(input, &mut block, FlushDecompress::Sync);
            input = input.get((self.0.total_in() - before) as usize..).unwrap_or_default();
            match result {
                Err(error) if error.needs_dictionary().is_some() => {
                    self.0.set_dictionary(&dictionary::build()).map_err(corrupt)?
                }
                Err(error) => return Err(corrupt(error)),
                Ok(_) if block.len() > MAX_BLOCK_LEN => {
                    return Err(DecodeError::new(format!(
                        "a SPDY header block inflates past {MAX_BLOCK_LEN} bytes"
                    )));
                }
                Ok(_) if input.is_empty() => return Ok(block),
                Ok(_) => {
                    return Err(DecodeError::new(
                        "a SPDY header block has bytes after the end of its zlib stream",
                    ));
                }
            };
        }
    }
}

/// Writes a zlib stream of stored (uncompressed) blocks. The headers are only a few bytes, and a
/// real compressor would cost 256 KiB for each connection.
#[derive(Debug, Default)]
pub(super) struct Deflater {
    started: bool,
}

impl Deflater {
    pub(super) fn deflate(&mut self, block: &[u8], out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.started, true) {
            out.extend_from_slice(&[0x78, 0xf9]);
            out.extend_from_slice(&dictionary::ID.to_be_bytes());
        }
        let sync_flush: &[u8] = &[];
        for piece in block.chunks(u16::MAX.into()).chain([sync_flush]) {
            let len = piece.len() as u16;
            out.push(0);
            out.extend_from_slice(&len.to_le_bytes());
            out.extend_from_slice(&(!len).to_le_bytes());
            out.extend_from_slice(piece);
        }
    }
}

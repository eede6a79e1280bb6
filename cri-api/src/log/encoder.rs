//! From a container's raw output to records.

use std::fmt;
use std::time::SystemTime;

use super::record::{Prefix, Stream};

/// Cuts one stream of a container's output into records.
///
/// Every byte is kept, `\r` included. A line longer than [`MAX_CONTENT`](Self::MAX_CONTENT) becomes
/// several records, so the encoder never holds more than that.
#[derive(Clone)]
pub struct Encoder {
    stream: Stream,
    unfinished: Vec<u8>,
}

impl Encoder {
    /// The most content in one record, in bytes. It is containerd's default
    /// `max_container_log_line_size`.
    pub const MAX_CONTENT: usize = 16 * 1024;

    /// An encoder at the start of a line.
    pub const fn new(stream: Stream) -> Self {
        Self { stream, unfinished: Vec::new() }
    }

    /// Takes the next bytes of output, and appends to `out` every record that they complete.
    pub fn push(&mut self, time: SystemTime, bytes: &[u8], out: &mut Vec<u8>) {
        let prefix = Prefix::new(time, self.stream);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let rest = self.write_overflow(&prefix, &bytes[start..end], out);
            self.write(&prefix, false, rest, out);
            start = end + 1;
        }
        let rest = self.write_overflow(&prefix, &bytes[start..], out);
        self.unfinished.extend_from_slice(rest);
    }

    /// Appends the unfinished line, if there is one, as a partial record.
    ///
    /// Call it when the output ends. It is tagged `P` so that a reader gets back exactly the bytes
    /// that were written, with no newline added. The encoder stays usable.
    pub fn finish(&mut self, time: SystemTime, out: &mut Vec<u8>) {
        if !self.unfinished.is_empty() {
            self.write(&Prefix::new(time, self.stream), true, &[], out);
        }
    }

    /// Writes full-sized partial records until the rest of `text`, which it returns, fits in one.
    fn write_overflow<'a>(
        &mut self,
        prefix: &Prefix,
        mut text: &'a [u8],
        out: &mut Vec<u8>,
    ) -> &'a [u8] {
        while self.unfinished.len() + text.len() > Self::MAX_CONTENT {
            let (piece, rest) = text.split_at(Self::MAX_CONTENT - self.unfinished.len());
            self.write(prefix, true, piece, out);
            text = rest;
        }
        text
    }

    fn write(&mut self, prefix: &Prefix, partial: bool, text: &[u8], out: &mut Vec<u8>) {
        prefix.write(partial, &[&self.unfinished, text], out);
        self.unfinished.clear();
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("stream", &self.stream).finish_non_exhaustive()
    }
}

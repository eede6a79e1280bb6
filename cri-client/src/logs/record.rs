//! What a read delivers.

use std::borrow::Cow;
use std::time::SystemTime;

use bytes::Bytes;
use cri_api::log::Stream;

use super::cursor::Cursor;

/// A line of a container's output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct LogRecord {
    /// When the runtime read the start of it.
    #[cfg_attr(feature = "serde", serde(with = "cri_api::time::rfc3339"))]
    pub time: SystemTime,
    /// Where it came from.
    pub stream: Stream,
    /// The bytes without the newline, which need not be UTF-8.
    ///
    /// They share a buffer of up to 256 KiB with their neighbours. Copy them to keep a few for long.
    #[cfg_attr(feature = "serde", serde(with = "super::format::content"))]
    pub content: Bytes,
    /// Whether no newline follows: the line is over a limit, or the output ended without one.
    pub partial: bool,
    /// The place just after it, from which [`Logs::after`](super::Logs::after) goes on.
    pub cursor: Cursor,
}

impl LogRecord {
    /// The content as text, with U+FFFD for what is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.content)
    }

    /// Appends the bytes as the container wrote them, newline included.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.content);
        if !self.partial {
            out.push(b'\n');
        }
    }
}

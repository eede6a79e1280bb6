//! One record of a log file, in either format.

use std::borrow::Cow;
use std::time::SystemTime;

use cri_api::log::{Parser, Stream};
use cri_api::time::parse_rfc3339;
use cri_api::{Error, ErrorKind};

/// Far above containerd's default `max_container_log_line_size` of 16 KiB, since that can be
/// raised.
pub(super) const MAX_RECORD_SIZE: usize = 16 << 20;

pub(super) fn record_too_large() -> Error {
    Error::new(ErrorKind::TooLarge, format!("the log has a record of over {MAX_RECORD_SIZE} bytes"))
}

pub(super) struct Piece<'a> {
    pub time: SystemTime,
    pub stream: Stream,
    pub partial: bool,
    pub content: Cow<'a, [u8]>,
}

/// Reads a record without its newline. Returns `None` if it is damaged.
#[inline]
pub(super) fn parse<'a>(parser: &mut Parser, line: &'a [u8]) -> Option<Piece<'a>> {
    if line.first() == Some(&b'{') {
        return parse_docker(line);
    }
    let record = parser.parse(line).ok()?;
    Some(Piece {
        time: record.time,
        stream: record.stream,
        partial: record.partial,
        content: record.content.into(),
    })
}

fn parse_docker(line: &[u8]) -> Option<Piece<'static>> {
    #[derive(serde::Deserialize)]
    struct Entry<'a> {
        #[serde(default)]
        log: String,
        stream: &'a str,
        time: &'a str,
    }
    let entry: Entry = serde_json::from_slice(line).ok()?;
    let stream = [Stream::Stdout, Stream::Stderr]
        .into_iter()
        .find(|stream| stream.name() == entry.stream)?;
    let mut content = entry.log.into_bytes();
    let partial = content.pop_if(|last| *last == b'\n').is_none();
    Some(Piece {
        time: parse_rfc3339(entry.time.as_bytes())?,
        stream,
        partial,
        content: content.into(),
    })
}

/// serde for a line's content: a string, or a list of bytes if it is not UTF-8, as in CRI's messages.
#[cfg(feature = "serde")]
pub(super) mod content {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(content: &Bytes, output: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(content) {
            Ok(text) => output.serialize_str(text),
            Err(_) => content[..].serialize(output),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Content {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(match Content::deserialize(input)? {
            Content::Text(text) => text.into(),
            Content::Bytes(bytes) => bytes.into(),
        })
    }
}

//! The file format of Docker's `local` log driver (`daemon/logger/local` in Moby).
//!
//! Each entry is a `logdriver.LogEntry` in protobuf, with its length before and after it as a
//! big-endian `u32`.

use std::time::{Duration, SystemTime};

use cri_api::log::{Record, Stream};
use prost::encoding::{WireType, decode_key, decode_varint};

/// Docker's `maxMsgLen`.
const MAX_LENGTH: usize = 1_000_000;
/// The most that one entry takes in a file.
pub const MAX_FRAME: usize = MAX_LENGTH + 8;

/// A line, or one piece of a line that is longer than 16 KiB.
#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    stream: Stream,
    /// The same for all pieces of a line.
    line_time: SystemTime,
    /// The piece's number from 1, or 0 for a whole line.
    ordinal: u64,
    ends_line: bool,
    content: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Each piece is a nanosecond later than the one before, so that the time of the CRI log's last
    /// record tells a new shim exactly where to resume.
    pub fn record(&self) -> Record<'a> {
        let time = self.line_time + Duration::from_nanos(self.ordinal);
        Record::new(time, self.stream, self.content).with_partial(!self.ends_line)
    }

    /// Whether a CRI record with this time came from this entry. In logs that the first release
    /// wrote, all records of a line have the line's time.
    pub fn has_time(&self, time: SystemTime) -> bool {
        self.record().time == time || self.line_time == time
    }
}

/// Takes the next entry off `bytes`, or leaves what may be the start of one.
///
/// A crash of Docker can leave half an entry before the next whole one, and that is passed over.
/// `at_end` says that no more bytes will follow these.
pub fn next<'a>(bytes: &mut &'a [u8], at_end: bool) -> Option<Entry<'a>> {
    loop {
        let (header, rest) = bytes.split_first_chunk()?;
        let length = u32::from_be_bytes(*header) as usize;
        match rest.get(length..).and_then(<[u8]>::split_first_chunk::<4>) {
            None if length <= MAX_LENGTH && !at_end => return None,
            Some((footer, after)) if footer == header => {
                if let Some(entry) = decode(&rest[..length]) {
                    *bytes = after;
                    return Some(entry);
                }
            }
            _ => {}
        }
        *bytes = &bytes[1..];
    }
}

fn decode(mut message: &[u8]) -> Option<Entry<'_>> {
    let mut stream = None;
    let mut nanos = 0;
    let mut content: &[u8] = &[];
    let mut partial = false;
    let mut last = false;
    let mut ordinal = 0;
    while !message.is_empty() {
        match field(&mut message)? {
            (1, Value::Bytes(b"stdout")) => stream = Some(Stream::Stdout),
            (1, Value::Bytes(b"stderr")) => stream = Some(Stream::Stderr),
            (2, Value::Number(time_nano)) => nanos = time_nano,
            (3, Value::Bytes(line)) => content = line,
            (4, Value::Number(flag)) => partial = flag != 0,
            (5, Value::Bytes(mut partial_log_metadata)) => {
                while !partial_log_metadata.is_empty() {
                    match field(&mut partial_log_metadata)? {
                        (1, Value::Number(flag)) => last = flag != 0,
                        (3, Value::Number(number)) => ordinal = number,
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    let line_time = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
    Some(Entry { stream: stream?, line_time, ordinal, ends_line: last || !partial, content })
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

fn field<'a>(message: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (number, wire_type) = decode_key(message).ok()?;
    let varint = decode_varint(message).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Number(varint),
        WireType::LengthDelimited => Value::Bytes(message.split_off(..varint.try_into().ok()?)?),
        _ => return None,
    };
    Some((number, value))
}

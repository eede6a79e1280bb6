//! A place in a log that can be stored, and what a read says when that place is gone.

use std::fmt;
use std::hash::Hasher;
use std::str::FromStr;
use std::time::SystemTime;

use cri_api::time::{from_nanos, to_nanos, to_rfc3339};
use cri_api::{Error, ErrorKind, Result};
use fnv::FnvHasher;

const VERSION: u64 = 1;

/// Identifies a file by its first record, which has a timestamp in nanoseconds. Unlike a name or an
/// inode, that survives renaming and compression and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    /// Unix nanoseconds, or zero if the record is damaged.
    pub time: i64,
    hash: u64,
}

impl Fingerprint {
    /// Comes before every file.
    pub const NONE: Self = Self { time: 0, hash: 0 };

    pub fn new(record: &[u8], time: Option<SystemTime>) -> Self {
        // The low bit is set so that no file equals `NONE`.
        Self { time: time.map_or(0, to_nanos), hash: fnv1a(record) | 1 }
    }

    pub const fn at(self, offset: u64) -> Position {
        Position { file: self, offset, skip: 0 }
    }
}

/// The hash is part of stored cursors, so it cannot be the standard library's, which may change.
fn fnv1a(bytes: &[u8]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// The offset after all of a file, however long that is.
pub(super) const END: u64 = u64::MAX;

/// Where a stream's undelivered records start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Position {
    pub file: Fingerprint,
    /// In the uncompressed file.
    pub offset: u64,
    /// How many bytes of content after `offset` were already delivered. It is zero unless the read
    /// stopped in the middle of a line.
    pub skip: u64,
}

/// The place just after a line. [`Logs::after`](super::Logs::after) goes on from it.
///
/// Store it as text, through `Display` and `FromStr` or through serde. The text carries a version,
/// and later releases read it. It stays good when the file is renamed or compressed.
///
/// ```
/// use cri_client::logs::Cursor;
///
/// let stored = Cursor::START.to_string();
/// assert_eq!(stored.parse::<Cursor>()?, Cursor::START);
/// # Ok::<(), cri_client::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cursor {
    /// The positions of stdout and stderr. They can differ, because the pieces of one stream's long
    /// line can have the other stream's lines between them.
    pub(super) streams: [Position; 2],
    /// The most recently rotated file and the offset reached in it. It is kept for a while after
    /// the rotation, because the runtime may still write to that file.
    pub(super) late: (Fingerprint, u64),
    /// Lines from before this time were delivered.
    pub(super) time: Option<SystemTime>,
}

impl Cursor {
    /// Before the first line of the oldest file that is left, rotated ones included.
    pub const START: Self =
        Self { streams: [Fingerprint::NONE.at(0); 2], late: (Fingerprint::NONE, 0), time: None };
}

/// The version, the fields and a checksum, in hexadecimal with dots between them.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = vec![VERSION, self.time.map_or(0, to_nanos).cast_unsigned()];
        for Position { file, offset, skip } in self.streams {
            fields.extend([file.time.cast_unsigned(), file.hash, offset, skip]);
        }
        let (file, offset) = self.late;
        fields.extend([file.time.cast_unsigned(), file.hash, offset]);
        let text: String = fields.iter().map(|field| format!("{field:x}.")).collect();
        write!(f, "{text}{:x}", checksum(&text))
    }
}

fn checksum(text: &str) -> u64 {
    fnv1a(text.as_bytes()) >> 32
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({self})")
    }
}

/// Fails with `InvalidArgument` for damaged text, and with `FailedPrecondition` for a newer version.
impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let damaged = || Error::invalid_argument("the text is not a log cursor, or is damaged");
        let text = text.trim_start_matches('\u{feff}').trim();
        let version = text.split_once('.').and_then(|(version, _)| version.parse::<u64>().ok());
        if let Some(version) = version.filter(|&version| version > VERSION) {
            return Err(Error::failed_precondition(format!(
                "the log cursor has version {version}, and this release reads only version {VERSION}"
            )));
        }
        let fields = text.split('.').map(|field| u64::from_str_radix(field, 16).ok());
        let fields: Vec<_> = fields.take(15).collect::<Option<_>>().ok_or_else(damaged)?;
        let [VERSION, time, ref places @ .., sum] = fields[..] else { return Err(damaged()) };
        if places.len() != 11 || sum != checksum(text.trim_end_matches(|c| c != '.')) {
            return Err(damaged());
        }
        let fingerprint =
            |at: usize| Fingerprint { time: places[at].cast_signed(), hash: places[at + 1] };
        let position =
            |at| Position { file: fingerprint(at), offset: places[at + 2], skip: places[at + 3] };
        Ok(Self {
            streams: [position(0), position(4)],
            late: (fingerprint(8), places[10]),
            time: from_nanos(time.cast_signed()),
        })
    }
}

impl serde::Serialize for Cursor {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Cursor {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A stretch of a log whose files were deleted or damaged before they were read to their end.
///
/// Whatever the container wrote in it is gone. That can be nothing, if the lost file ended just
/// where the reading had got to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Gap {
    /// The time of the last line before it, if any was read.
    #[cfg_attr(feature = "serde", serde(default, with = "cri_api::time::rfc3339::option"))]
    pub after: Option<SystemTime>,
    /// The time of the first record after it, if there is one yet.
    #[cfg_attr(feature = "serde", serde(default, with = "cri_api::time::rfc3339::option"))]
    pub before: Option<SystemTime>,
    /// The place just after it.
    pub cursor: Cursor,
}

impl Gap {
    pub(super) fn new(cursor: Cursor, next_file: Option<Fingerprint>) -> Self {
        Self {
            after: cursor.time,
            before: next_file.and_then(|fingerprint| from_nanos(fingerprint.time)),
            cursor,
        }
    }

    /// The gap that a [`LogStream`](super::LogStream) ended with, if that is what `error` is.
    pub fn of(error: &Error) -> Option<&Self> {
        error.cause()?.downcast_ref()
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any lines")?;
        if let Some(after) = self.after {
            write!(f, " after {}", to_rfc3339(after))?;
        }
        if let Some(before) = self.before {
            let and = if self.after.is_some() { " and" } else { "" };
            write!(f, "{and} before {}", to_rfc3339(before))?;
        }
        f.write_str(" are gone: their file was deleted or damaged before it was read")
    }
}

impl std::error::Error for Gap {}

impl From<Gap> for Error {
    fn from(gap: Gap) -> Self {
        Self::caused_by(ErrorKind::DataLoss, "", gap)
    }
}

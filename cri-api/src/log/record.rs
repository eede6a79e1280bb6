//! One line of a log file.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};
use crate::time::{parse_rfc3339, to_rfc3339};

/// Which output of the container some bytes came from. A terminal has only stdout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// `stdout` or `stderr`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Stream {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.name())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Stream {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match String::deserialize(input)?.as_str() {
            "stdout" => Ok(Self::Stdout),
            "stderr" => Ok(Self::Stderr),
            other => Err(serde::de::Error::unknown_variant(other, &["stdout", "stderr"])),
        }
    }
}

/// One line of a log file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// When the runtime read the bytes.
    pub time: SystemTime,
    /// Where they came from.
    pub stream: Stream,
    /// Whether the container's line goes on in the next record of this stream.
    pub partial: bool,
    /// The bytes, with no newline. They need not be UTF-8.
    pub content: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record that ends a line.
    pub const fn new(time: SystemTime, stream: Stream, content: &'a [u8]) -> Self {
        Self { time, stream, partial: false, content }
    }

    /// Sets whether the line goes on in the next record.
    #[must_use]
    pub const fn with_partial(mut self, partial: bool) -> Self {
        self.partial = partial;
        self
    }

    /// Reads one line of a file, given without its newline.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), naming the part at fault but never
    /// quoting the line.
    pub fn parse(line: &'a [u8]) -> Result<Self> {
        Parser::new().parse(line)
    }

    /// Appends the record and its newline to `out`. Content with newlines becomes several records,
    /// so a container cannot forge a record by printing one.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        let prefix = Prefix::new(self.time, self.stream);
        let mut lines = self.content.split(|&byte| byte == b'\n').peekable();
        while let Some(line) = lines.next() {
            prefix.write(self.partial && lines.peek().is_none(), &[line], out);
        }
    }
}

/// The time and stream of some records, formatted once.
pub(super) struct Prefix(String);

impl Prefix {
    pub(super) fn new(time: SystemTime, stream: Stream) -> Self {
        let mut text = to_rfc3339(time);
        text.push(' ');
        text.push_str(stream.name());
        Self(text)
    }

    pub(super) fn write(&self, partial: bool, content: &[&[u8]], out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.as_bytes());
        out.extend_from_slice(if partial { b" P " } else { b" F " });
        content.iter().for_each(|part| out.extend_from_slice(part));
        out.push(b'\n');
    }
}

/// The length of `2026-01-02T03:04:05`.
const SECOND_LENGTH: usize = 19;

/// Reads many records faster than [`Record::parse`], by remembering the last second that it saw.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    second: Option<([u8; SECOND_LENGTH], SystemTime)>,
}

impl Parser {
    /// A parser that has seen nothing.
    pub const fn new() -> Self {
        Self { second: None }
    }

    /// As [`Record::parse`].
    ///
    /// # Errors
    /// The same.
    #[inline]
    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Result<Record<'a>> {
        self.parse_fast(line).map_or_else(|| self.parse_slow(line), Ok)
    }

    /// The fast path. Nearly every record is in the same second as the one before, in UTC, and has
    /// a plain `F` or `P` tag.
    #[inline]
    fn parse_fast<'a>(&self, line: &'a [u8]) -> Option<Record<'a>> {
        let (known, start) = self.second.as_ref()?;
        let (second, rest) = line.split_first_chunk()?;
        let mut rest = rest.strip_prefix(b".").filter(|_| second == known)?;
        let mut nanos = 0;
        let mut digits = 0;
        while let [digit @ b'0'..=b'9', after @ ..] = rest
            && digits < 9
        {
            nanos = nanos * 10 + u32::from(digit - b'0');
            digits += 1;
            rest = after;
        }
        let (marks, content) = rest.split_first_chunk().filter(|_| digits > 0)?;
        let (stream, partial) = match marks {
            b"Z stdout F " => (Stream::Stdout, false),
            b"Z stderr F " => (Stream::Stderr, false),
            b"Z stdout P " => (Stream::Stdout, true),
            b"Z stderr P " => (Stream::Stderr, true),
            _ => return None,
        };
        let time = start.checked_add(Duration::new(0, nanos * 10u32.pow(9 - digits)))?;
        Some(Record { time, stream, partial, content })
    }

    fn parse_slow<'a>(&mut self, mut line: &'a [u8]) -> Result<Record<'a>> {
        let lacks = |part| Error::invalid_argument(format!("a log record lacks its {part}"));
        let time = word(&mut line).and_then(|text| self.time(text)).ok_or_else(|| lacks("time"))?;
        let stream = match word(&mut line) {
            Some(b"stdout") => Stream::Stdout,
            Some(b"stderr") => Stream::Stderr,
            _ => return Err(lacks("stream")),
        };
        let tags = word(&mut line).ok_or_else(|| lacks("tag"))?;
        let partial = matches!(tags, [b'P'] | [b'P', b':', ..]);
        Ok(Record { time, stream, partial, content: line })
    }

    fn time(&mut self, text: &[u8]) -> Option<SystemTime> {
        let Some((second, fraction)) = split_utc(text) else { return parse_rfc3339(text) };
        match self.second {
            Some((known, start)) if known == *second => start.checked_add(fraction),
            _ => {
                let time = parse_rfc3339(text)?;
                self.second = time.checked_sub(fraction).map(|start| (*second, start));
                Some(time)
            }
        }
    }
}

fn word<'a>(line: &mut &'a [u8]) -> Option<&'a [u8]> {
    let word = line.split_off(..line.iter().position(|&byte| byte == b' ')?);
    line.split_off_first();
    word
}

/// Splits a time of the usual shape, `<second>.<1 to 9 digits>Z`.
fn split_utc(text: &[u8]) -> Option<(&[u8; SECOND_LENGTH], Duration)> {
    let (second, rest) = text.split_first_chunk()?;
    let digits = rest.strip_prefix(b".")?.strip_suffix(b"Z")?;
    if !(1..=9).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let value = digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
    Some((second, Duration::new(0, value * 10u32.pow(9 - digits.len() as u32))))
}

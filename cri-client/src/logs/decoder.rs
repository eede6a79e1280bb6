//! From a file's chunks to its records.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use cri_api::log::Parser;

use super::cursor::Position;
use super::format::{self, MAX_RECORD_SIZE, Piece};
use super::lines::Lines;
use super::source::Source;

pub(super) struct Decoder {
    pub lines: Lines,
    parser: Parser,
    skipped: Arc<AtomicU64>,
    seen_record: bool,
    seen_damage: bool,
}

impl Decoder {
    /// `starts_midway` says that reading starts after some records, so the file is known to be a
    /// log.
    pub fn new(lines: Lines, skipped: Arc<AtomicU64>, starts_midway: bool) -> Self {
        Self {
            lines,
            parser: Parser::new(),
            skipped,
            seen_record: starts_midway,
            seen_damage: false,
        }
    }

    /// Whether every record so far was malformed, which means that the file is not a container log.
    pub fn saw_only_damage(&self) -> bool {
        self.seen_damage && !self.seen_record
    }

    /// Decodes the next chunk. Returns false at the end of the file.
    pub fn read(&mut self, source: &mut Source) -> io::Result<bool> {
        self.each_record(source, |lines, source, piece, chunk, [start, end]| {
            push(lines, source, piece, chunk, start, source.position(end));
        })
    }

    /// Like [`read`](Self::read), for records that the runtime wrote to the rotated file `previous`
    /// after the reader had moved on to `current`.
    pub fn read_late(&mut self, previous: &mut Source, current: &Source) -> io::Result<bool> {
        self.each_record(previous, |lines, previous, piece, chunk, [_, end]| {
            lines.leave_files_before(current);
            lines.push_late(piece, chunk, previous.position(end));
        })
    }

    #[inline]
    fn each_record(
        &mut self,
        source: &mut Source,
        mut visit: impl FnMut(&mut Lines, &Source, Piece<'_>, &Bytes, [u64; 2]),
    ) -> io::Result<bool> {
        let (chunk, more) = source.read()?;
        self.lines.reserve(memchr::memchr_iter(b'\n', &chunk).count());
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', &chunk) {
            match format::parse(&mut self.parser, &chunk[start..newline]) {
                Some(piece) => {
                    self.seen_record = true;
                    let span = [start, newline + 1].map(|index| source.offset + index as u64);
                    visit(&mut self.lines, source, piece, &chunk, span);
                }
                None => self.damaged(),
            }
            start = newline + 1;
        }
        source.offset += start as u64;
        // Copied, because a slice would keep the whole chunk in memory while the log is idle.
        source.torn = chunk[start..].to_vec();
        if source.torn.len() > MAX_RECORD_SIZE {
            return Err(io::Error::other(format::record_too_large()));
        }
        Ok(start > 0 || more)
    }

    /// Decodes a last record that lacks its newline.
    pub fn end_file(&mut self, source: &mut Source, end_of_log: bool) {
        let torn = Bytes::from(std::mem::take(&mut source.torn));
        let start = source.offset;
        source.offset += torn.len() as u64;
        match format::parse(&mut self.parser, &torn) {
            Some(mut piece) => {
                self.seen_record = true;
                piece.partial |= end_of_log;
                // The rest of the last record may yet be written, so the cursor stays at its start.
                let after = match end_of_log {
                    true => Position { skip: piece.content.len() as u64, ..source.position(start) },
                    false => source.position(source.offset),
                };
                push(&mut self.lines, source, piece, &torn, start, after);
            }
            None if torn.is_empty() => {}
            // This starts like a record, so it may be one that is still being written. It does not
            // count as a sign that the file is not a log.
            None if matches!(torn[0], b'{' | b'0'..=b'9') => {
                self.skipped.fetch_add(1, Ordering::Relaxed);
            }
            None => self.damaged(),
        }
    }

    #[cold]
    fn damaged(&mut self) {
        self.seen_damage = true;
        self.skipped.fetch_add(1, Ordering::Relaxed);
    }
}

#[inline]
fn push(
    lines: &mut Lines,
    source: &Source,
    piece: Piece<'_>,
    chunk: &Bytes,
    start: u64,
    after: Position,
) {
    for stream in 0..2 {
        if start >= source.starts[stream] {
            lines.reach(stream, source.position(start));
        }
    }
    if start >= source.starts[piece.stream as usize] {
        lines.push(piece, chunk, after);
    }
}

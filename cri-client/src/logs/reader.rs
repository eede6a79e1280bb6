//! Reading a log's files a chunk at a time. Everything here blocks.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use cri_api::log::Parser;
use cri_api::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::format::{self, MAX_RECORD_SIZE};
use super::lines::Lines;
use super::rotation::{self, FileId};
use super::{LogRecord, Options, tail};
use crate::host::file_error;

const CHUNK: usize = 256 << 10;
/// containerd creates the new file before its last write to the old one. Moving on waits this long.
pub(super) const SETTLE: Duration = Duration::from_millis(100);
/// A write later still is delivered out of order, for this long.
const LINGER: Duration = Duration::from_secs(10);
/// How many rotated files are held open for a slow consumer.
const MAX_WAITING: usize = 32;

struct Source {
    file: File,
    id: FileId,
    /// Just after the last newline read.
    offset: u64,
    /// What followed it. It is read again each time, since a writer that crashed may take it back.
    torn: Bytes,
    /// Each stream's records before this offset are passed over.
    starts: [u64; 2],
    /// When it was opened, or once it has been left, when that was.
    since: Instant,
}

impl Source {
    fn new(file: File, id: FileId, since: Instant) -> Self {
        Self { file, id, offset: 0, torn: Bytes::new(), starts: [0; 2], since }
    }
}

/// What a reader has after a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outlook {
    More,
    /// The next file is due within [`SETTLE`].
    Settling,
    CaughtUp,
    ReachedLimit,
}

pub(super) struct Reader {
    path: PathBuf,
    current: Source,
    previous: Option<Source>,
    waiting: VecDeque<Source>,
    fell_behind: bool,
    /// Why the next file did not open. The cause may pass, so it counts only at the end.
    cannot_rotate: Option<io::Error>,
    /// Where a reader that does not follow stops, however fast the file grows.
    end: Option<u64>,
    decoder: Decoder,
}

impl Reader {
    /// Returns `None` if there is no file.
    pub fn open(
        path: PathBuf,
        options: Options,
        skipped: Arc<AtomicU64>,
        now: Instant,
    ) -> Result<Option<Self>> {
        let failed = |error| read_error(&path, error);
        let Some((file, metadata)) = rotation::open(&path).map_err(failed)? else {
            return Ok(None);
        };
        let mut current = Source::new(file, rotation::id(&metadata), now);
        if let Some(lines) = options.tail {
            current.starts =
                tail::starts(&current.file, metadata.len(), lines, &options).map_err(failed)?;
            current.offset = current.starts[0].min(current.starts[1]);
        }
        let decoder = Decoder {
            parser: Parser::new(),
            lines: Lines::new(options),
            skipped,
            seen_record: current.offset > 0,
            seen_damage: false,
        };
        let end = (!options.follow).then_some(metadata.len());
        Ok(Some(Self {
            path,
            current,
            previous: None,
            waiting: VecDeque::new(),
            fell_behind: false,
            cannot_rotate: None,
            end,
            decoder,
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The lines that the steps so far have completed.
    pub fn take(&mut self) -> Vec<LogRecord> {
        self.decoder.lines.take()
    }

    /// Reads the next chunk, or moves on to the next file.
    pub fn step(&mut self, now: Instant) -> Result<Outlook> {
        let outlook = self.try_step(now).map_err(|error| read_error(&self.path, error))?;
        Ok(if self.decoder.lines.reached_limit() { Outlook::ReachedLimit } else { outlook })
    }

    fn try_step(&mut self, now: Instant) -> io::Result<Outlook> {
        self.note_rotations(now);
        if let Some(previous) = &mut self.previous {
            if self.decoder.read(previous, None)? {
                return Ok(Outlook::More);
            }
            if now >= previous.since + LINGER {
                self.previous = None;
            }
        }
        if self.decoder.read(&mut self.current, self.end)? {
            return Ok(Outlook::More);
        }
        match self.waiting.pop_front_if(|next| now >= next.since + SETTLE) {
            Some(next) => {
                let mut left = std::mem::replace(&mut self.current, next);
                self.decoder.end_file(&mut left, false);
                self.previous = Some(Source { since: now, ..left });
                Ok(Outlook::More)
            }
            None if !self.waiting.is_empty() => Ok(Outlook::Settling),
            None if self.fell_behind => {
                let problem = format!("the reader fell more than {MAX_WAITING} rotations behind");
                Err(io::Error::other(Error::new(ErrorKind::DataLoss, problem)))
            }
            None => Ok(Outlook::CaughtUp),
        }
    }

    /// Opens the files that have appeared, so that compressing or deleting them loses nothing.
    pub fn note_rotations(&mut self, now: Instant) {
        if self.end.is_some() || self.fell_behind {
            return;
        }
        let held: Vec<_> = self
            .previous
            .iter()
            .chain([&self.current])
            .chain(&self.waiting)
            .map(|s| s.id)
            .collect();
        let newest = self.waiting.back().unwrap_or(&self.current);
        self.cannot_rotate = rotation::successors(&self.path, &newest.file, &held)
            .map(|files| self.waiting.extend(files.into_iter().map(|(file, id)| Source::new(file, id, now))))
            .inspect_err(|error| tracing::warn!(path = %self.path.display(), %error, "cannot open the rotated log"))
            .err();
        self.fell_behind = self.waiting.len() > MAX_WAITING;
        self.waiting.truncate(MAX_WAITING);
    }

    /// Completes the lines that will now never end.
    pub fn finish(&mut self) -> Result<()> {
        self.decoder.end_file(&mut self.current, true);
        self.decoder.lines.finish();
        if self.decoder.seen_damage && !self.decoder.seen_record {
            let problem = "the file is neither in CRI's log format nor in Docker's";
            return Err(Error::new(ErrorKind::DataLoss, problem).context(self.path.display()));
        }
        self.cannot_rotate.take().map_or(Ok(()), |error| Err(read_error(&self.path, error)))
    }
}

fn read_error(path: &Path, error: io::Error) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) => ours.context(path.display()),
        Err(error) => file_error(path, error),
    }
}

struct Decoder {
    parser: Parser,
    lines: Lines,
    skipped: Arc<AtomicU64>,
    /// A file with damage and not one good record is no log at all.
    seen_record: bool,
    seen_damage: bool,
}

impl Decoder {
    /// Decodes the next chunk. Returns false at the end of the file.
    fn read(&mut self, source: &mut Source, end: Option<u64>) -> io::Result<bool> {
        let size = source.file.metadata()?.len();
        if size < source.offset && end.is_none() {
            // Truncated in place, as by logrotate's `copytruncate`.
            (source.offset, source.starts) = (0, [0; 2]);
        }
        let available = end.unwrap_or(size).min(size).saturating_sub(source.offset);
        let wanted = available.min(CHUNK.max(2 * source.torn.len()) as u64);
        let mut buffer = vec![0; wanted as usize];
        let count =
            if wanted == 0 { 0 } else { source.file.read_at(&mut buffer, source.offset)? };
        buffer.truncate(count);

        let chunk = Bytes::from(buffer);
        self.lines.reserve(memchr::memchr_iter(b'\n', &chunk).count());
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', &chunk) {
            let offset = source.offset + start as u64;
            let piece = format::parse(&mut self.parser, &chunk[start..newline]);
            self.seen_record |= piece.is_some();
            match piece {
                Some(piece) if offset < source.starts[piece.stream as usize] => {}
                Some(piece) => self.lines.push(piece, &chunk),
                None => self.damaged(),
            }
            start = newline + 1;
        }
        source.offset += start as u64;
        source.torn = chunk.slice(start..);
        if source.torn.len() > MAX_RECORD_SIZE {
            return Err(io::Error::other(format::record_too_large()));
        }
        Ok(start > 0 || (count > 0 && (count as u64) < available))
    }

    /// Decodes a last record that lacks its newline.
    fn end_file(&mut self, source: &mut Source, end_of_log: bool) {
        let torn = std::mem::take(&mut source.torn);
        let piece = format::parse(&mut self.parser, &torn);
        self.seen_record |= piece.is_some();
        match piece {
            Some(piece) if source.offset < source.starts[piece.stream as usize] => {}
            Some(mut piece) => {
                piece.partial |= end_of_log;
                self.lines.push(piece, &torn);
            }
            None if torn.is_empty() => {}
            // It could be a first record that is still being written.
            None if matches!(torn[0], b'{' | b'0'..=b'9') => {
                self.skipped.fetch_add(1, Ordering::Relaxed);
            }
            None => self.damaged(),
        }
        source.offset += torn.len() as u64;
    }

    #[cold]
    fn damaged(&mut self) {
        self.seen_damage = true;
        self.skipped.fetch_add(1, Ordering::Relaxed);
    }
}

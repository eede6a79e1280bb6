//! Reading a log's files one after another, a chunk at a time. Everything here blocks.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cri_api::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::cursor::{Cursor, END, Fingerprint, Gap};
use super::decoder::Decoder;
use super::files::{self, FileId, Kind};
use super::gzip;
use super::lines::Lines;
use super::options::Options;
use super::record::LogRecord;
use super::source::Source;
use super::start::{self, LAST_WRITE_DELAY, LATE_WRITE_WINDOW, Start};
use crate::host::file_error;

/// How many rotated files are held open for a slow consumer.
const MAX_WAITING: usize = 32;

/// What the caller should do after a step.
pub(super) enum StepOutcome {
    /// Step again at once.
    More,
    /// Deliver the lines that are ready, and then report this gap. The reader can go on afterwards.
    Gap(Box<Gap>),
    /// The log was rotated. Step again soon: the reader moves to the new file within [`LAST_WRITE_DELAY`].
    Rotated,
    /// Everything written so far has been read.
    CaughtUp,
    /// `limit_bytes` is used up.
    ReachedLimit,
}

pub(super) struct Reader {
    path: PathBuf,
    follow: bool,
    current: Source,
    /// The rotated file before `current`, which is still checked for late writes.
    previous: Option<Source>,
    /// The files after `current`, oldest first.
    waiting: VecDeque<Source>,
    /// Whether there were more files than `waiting` holds.
    fell_behind: bool,
    /// Why the next file could not be opened. The next step tries again, so this is reported only
    /// if it is still set when the log ends.
    open_error: Option<io::Error>,
    gap_at_start: Option<Box<Gap>>,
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
        let Start { mut sources, cursor, gap } =
            start::find(&path, &options, now).map_err(|error| read_error(&path, error))?;
        // Without `follow`, stop at the live file's present size, or a fast writer could keep the
        // read going for ever.
        if let Some(live) = sources.back_mut().filter(|last| last.log.kind == Kind::Live) {
            live.end = (!options.follow).then_some(live.log.size);
        }
        let Some(current) = sources.pop_front() else { return Ok(None) };
        Ok(Some(Self {
            path,
            follow: options.follow,
            decoder: Decoder::new(Lines::new(options, cursor), skipped, current.offset > 0),
            current,
            previous: None,
            waiting: sources,
            fell_behind: false,
            open_error: None,
            gap_at_start: gap.map(Box::new),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cursor at which a new reader starts, or `None` if it starts with a gap. A consumer that
    /// stored the cursor and crashed before it got the gap would never hear of the loss.
    pub fn first_cursor(&self) -> Option<Cursor> {
        self.gap_at_start.is_none().then_some(self.decoder.lines.cursor)
    }

    /// The lines that the steps so far have completed.
    pub fn take(&mut self) -> Vec<LogRecord> {
        self.decoder.lines.take()
    }

    /// Reads the next chunk, or moves on to the next file.
    pub fn step(&mut self, now: Instant) -> Result<StepOutcome> {
        let step = self.try_step(now).map_err(|error| read_error(&self.path, error))?;
        Ok(if self.decoder.lines.reached_limit() { StepOutcome::ReachedLimit } else { step })
    }

    fn try_step(&mut self, now: Instant) -> io::Result<StepOutcome> {
        if let Some(gap) = self.gap_at_start.take() {
            return Ok(StepOutcome::Gap(gap));
        }
        self.check_rotations(now);
        if let Some(previous) = &mut self.previous {
            match self.decoder.read_late(previous, &self.current) {
                Ok(true) => return Ok(StepOutcome::More),
                Ok(false) if now < previous.due => {}
                Err(error) if !gzip::is_damage(&error) => return Err(error),
                _ => self.close_previous(),
            }
        }
        match self.decoder.read(&mut self.current) {
            Ok(true) => return Ok(StepOutcome::More),
            Ok(false) => {}
            Err(error) if self.current.log.kind == Kind::Compressed && gzip::is_damage(&error) => {
                self.current.torn.clear();
                self.current.offset = END;
                return Ok(self.gap(self.waiting.front().and_then(|next| next.log.fingerprint)));
            }
            Err(error) => return Err(error),
        }
        Ok(match self.waiting.pop_front_if(|next| now >= next.due) {
            Some(next) => self.advance_to(next, now),
            None if self.waiting.is_empty() => StepOutcome::CaughtUp,
            None => StepOutcome::Rotated,
        })
    }

    fn advance_to(&mut self, mut next: Source, now: Instant) -> StepOutcome {
        self.decoder.end_file(&mut self.current, false);
        next.preceded_by = self.current.position(END);
        let mut left = std::mem::replace(&mut self.current, next);
        if self.current.follows_gap {
            return self.gap(self.current.log.fingerprint);
        }
        let late_is_ahead = self.current.is_late || self.waiting.iter().any(|next| next.is_late);
        if let Some(fingerprint) = left.log.fingerprint.filter(|_| !late_is_ahead) {
            self.decoder.lines.cursor.late = (fingerprint, left.offset);
            left.end = None;
            left.due = now + LATE_WRITE_WINDOW;
            self.previous = Some(left);
        }
        StepOutcome::More
    }

    fn close_previous(&mut self) {
        if self.previous.take().is_some() {
            self.decoder.lines.cursor.late = Cursor::START.late;
        }
    }

    /// Reports that what came before the present place is gone.
    fn gap(&mut self, next_file: Option<Fingerprint>) -> StepOutcome {
        self.decoder.lines.leave_files_before(&self.current);
        self.close_previous();
        StepOutcome::Gap(Box::new(Gap::new(self.decoder.lines.cursor, next_file)))
    }

    /// Opens the files that rotations have created since the last call. An open file stays readable
    /// after the kubelet deletes it.
    pub fn check_rotations(&mut self, now: Instant) {
        if self.follow && (!self.fell_behind || self.waiting.is_empty()) {
            self.open_error = self
                .open_successors(now)
                .inspect_err(|error| tracing::warn!(path = %self.path.display(), %error, "cannot open the rotated log"))
                .err();
        }
    }

    fn open_successors(&mut self, now: Instant) -> io::Result<()> {
        let held = self.previous.iter().chain([&self.current]).chain(&self.waiting);
        let held: Vec<_> = held.map(|source| source.log.id).collect();
        if files::live_id(&self.path)?.is_some_and(|live| held.contains(&live)) {
            return Ok(());
        }
        let mut files = files::list(&self.path)?;
        files.retain(|file| gzip::ENABLED || file.kind != Kind::Compressed);
        // This must come after the listing. A file that was empty before it may have been filled,
        // rotated and compressed since, and only its fingerprint identifies it then.
        let (id, fingerprint) = self.newest()?;
        let found = (files.iter().position(|file| Some(file.id) == id)).or_else(|| {
            files
                .iter()
                .rposition(|file| file.fingerprint == Some(fingerprint) && file.kind != Kind::Live)
        });
        files.drain(
            ..found.map_or_else(|| files::count_older(&files, fingerprint), |index| index + 1),
        );
        files.retain(|file| !held.contains(&file.id));

        // Rotation deletes the oldest files first. If our newest file is still listed, no later one
        // is missing. If it is not, there may be a gap, unless the live file was simply replaced.
        let was_replaced = !self.fell_behind && files.iter().all(|file| file.kind == Kind::Live);
        let mut follows_gap = found.is_none() && fingerprint != Fingerprint::NONE && !was_replaced;
        for file in files {
            self.fell_behind = self.waiting.len() >= MAX_WAITING;
            if self.fell_behind {
                break;
            }
            let mut source = Source::new(file, now + LAST_WRITE_DELAY);
            source.follows_gap = std::mem::take(&mut follows_gap);
            self.waiting.push_back(source);
        }
        Ok(())
    }

    /// The newest file taken so far that has a fingerprint. It has an id if it is still open.
    fn newest(&mut self) -> io::Result<(Option<FileId>, Fingerprint)> {
        for source in self.waiting.iter_mut().rev().chain([&mut self.current]) {
            if let Some(fingerprint) = source.fingerprint()? {
                return Ok((Some(source.log.id), fingerprint));
            }
        }
        Ok((None, self.current.preceded_by.file))
    }

    /// Completes the lines that will now never end.
    pub fn finish(&mut self) -> Result<()> {
        self.decoder.end_file(&mut self.current, true);
        self.decoder.lines.finish();
        if self.decoder.saw_only_damage() {
            let problem = "the file is neither in CRI's log format nor in Docker's";
            return Err(Error::new(ErrorKind::DataLoss, problem).context(self.path.display()));
        }
        match self.open_error.take() {
            Some(error) => Err(read_error(&self.path, error)),
            // The files that there was no room for have all been deleted since.
            None if self.fell_behind => {
                let gap = Gap::new(self.decoder.lines.cursor, None);
                Err(Error::from(gap).context(self.path.display()))
            }
            None => Ok(()),
        }
    }
}

fn read_error(path: &Path, error: io::Error) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) => ours.context(path.display()),
        Err(error) => file_error(path, error),
    }
}

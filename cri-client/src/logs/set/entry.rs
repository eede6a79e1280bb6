//! One log of a set, from waiting for its file to its end. Blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::{Error, Result};
use tokio::time::Instant;

use super::message::LogEvent;
use crate::host::Host;
use crate::logs::cursor::{Cursor, Gap};
use crate::logs::driver::{MISSING_FILE_GRACE, missing_log};
use crate::logs::options::Options;
use crate::logs::reader::{Reader, StepOutcome};
use crate::logs::start::LAST_WRITE_DELAY;
use crate::logs::watch::{POLL_UNWATCHED, POLL_WATCHED, belongs_to};

/// How long a log is still read after its container has exited, because containerd can report the
/// exit before its last write. The wait delays no line, so it can be long.
const EXIT_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub now: Instant,
    pub began: Instant,
}

impl Clock {
    /// The next multiple of `period`, so that all idle logs are looked at in one wake-up.
    fn next(self, period: Duration) -> Instant {
        let into_period = (self.now - self.began).as_nanos() % period.as_nanos();
        self.now + (period - Duration::from_nanos(into_period as u64))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// The file of a followed log is open now, and needs a watch.
    Opened,
    /// The log should be stepped again before any other.
    KeepsTurn,
    /// The next log may be stepped.
    Yields,
    Ended,
}

type Events<T> = Vec<(T, LogEvent)>;

pub(super) struct Entry<T> {
    tag: T,
    host: Host,
    path: PathBuf,
    options: Options,
    reader: Option<Reader>,
    pub watch: Option<i32>,
    /// When it next wants a turn.
    pub due: Instant,
    added: Instant,
    /// After this time, reaching the end of the file ends the log.
    ends: Option<Instant>,
    is_stalled: bool,
}

impl<T: Clone> Entry<T> {
    pub fn new(tag: T, host: Host, path: PathBuf, options: Options, now: Instant) -> Self {
        Self {
            tag,
            host,
            path,
            options,
            reader: None,
            watch: None,
            due: now,
            added: now,
            ends: (!options.follow).then_some(now),
            is_stalled: false,
        }
    }

    pub fn open_path(&self) -> Option<&Path> {
        self.reader.as_ref().map(Reader::path)
    }

    pub fn owns(&self, name: &[u8]) -> bool {
        self.open_path().is_some_and(|path| belongs_to(name, path))
    }

    pub fn wake(&mut self, now: Instant) {
        if !self.is_stalled {
            self.due = self.due.min(now);
        }
    }

    pub fn finish(&mut self, now: Instant) {
        self.ends.get_or_insert(now + EXIT_GRACE);
    }

    /// Opens a followed log's files before its turn to be read, so that they stay readable if they
    /// are deleted. Logs that are not followed are skipped, or a node's thousands of old logs would
    /// all be open at once.
    pub fn open_new_files(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        match &mut self.reader {
            _ if !self.options.follow => {}
            Some(reader) => reader.check_rotations(clock.now),
            None => return self.open(clock, events),
        }
        Progress::Yields
    }

    pub fn step(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        let has_ended = self.has_ended(clock);
        let Some(reader) = &mut self.reader else { return self.open(clock, events) };
        let outcome = reader.step(clock.now);
        let end = match outcome {
            Ok(StepOutcome::CaughtUp) if has_ended => Some(reader.finish()),
            Ok(StepOutcome::ReachedLimit) => Some(Ok(())),
            _ => None,
        };
        let lines = reader.take();
        if !lines.is_empty() {
            events.push((self.tag.clone(), LogEvent::Lines(lines)));
        }
        if let Some(end) = end {
            return self.end(end, events);
        }
        self.is_stalled &= outcome.is_err();
        match outcome {
            Err(error) => return self.fail(error, clock, events),
            Ok(StepOutcome::Gap(gap)) => events.push((self.tag.clone(), LogEvent::Gap(*gap))),
            Ok(StepOutcome::More) => {}
            Ok(StepOutcome::Rotated) => return self.sleep_until(clock.now + LAST_WRITE_DELAY / 4),
            Ok(StepOutcome::CaughtUp | StepOutcome::ReachedLimit) => {
                let period = if self.watch.is_some() { POLL_WATCHED } else { POLL_UNWATCHED };
                return self.sleep_until(clock.next(period));
            }
        }
        if self.options.follow { Progress::Yields } else { Progress::KeepsTurn }
    }

    fn open(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        let path = self.host.resolve(&self.path);
        match Reader::open(path, self.options, Default::default(), clock.now) {
            Ok(Some(reader)) => {
                if let Some(cursor) = reader.first_cursor() {
                    events.push((self.tag.clone(), LogEvent::Opened(cursor)));
                }
                self.reader = Some(reader);
                self.is_stalled = false;
                if self.options.follow { Progress::Opened } else { Progress::KeepsTurn }
            }
            Ok(None) => self.handle_missing_file(clock, events),
            Err(error) => self.fail(error, clock, events),
        }
    }

    fn handle_missing_file(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        // If the file appears later, all its lines will be new, so `tail` no longer applies.
        self.options.tail = None;
        let has_ended = self.has_ended(clock);
        match self.options.after.filter(|cursor| *cursor != Cursor::START) {
            Some(cursor) if has_ended => {
                events.push((self.tag.clone(), LogEvent::Gap(Gap::new(cursor, None))));
                self.end(Ok(()), events)
            }
            // Do not report `Stalled` yet if the log is about to end, which reports the missing
            // file itself, or if the file may only be in the middle of a rotation.
            _ if !has_ended
                && (self.ends.is_some() || clock.now < self.added + MISSING_FILE_GRACE) =>
            {
                self.sleep_until(clock.next(POLL_UNWATCHED))
            }
            _ => self.fail(missing_log(&self.path), clock, events),
        }
    }

    fn fail(&mut self, error: Error, clock: Clock, events: &mut Events<T>) -> Progress {
        if self.has_ended(clock) {
            return self.end(Err(error), events);
        }
        if !std::mem::replace(&mut self.is_stalled, true) {
            events.push((self.tag.clone(), LogEvent::Stalled(error)));
        }
        self.sleep_until(clock.next(POLL_WATCHED))
    }

    fn has_ended(&self, clock: Clock) -> bool {
        self.ends.is_some_and(|ends| clock.now >= ends)
    }

    fn sleep_until(&mut self, due: Instant) -> Progress {
        self.due = due;
        Progress::Yields
    }

    fn end(&self, outcome: Result<()>, events: &mut Events<T>) -> Progress {
        events.push((self.tag.clone(), LogEvent::Ended(outcome)));
        Progress::Ended
    }
}

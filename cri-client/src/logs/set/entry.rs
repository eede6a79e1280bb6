//! One log of a set, from waiting for its file to its end. Blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::{Error, Result};
use tokio::time::Instant;

use super::message::LogEvent;
use crate::host::Host;
use crate::logs::driver::{ROTATION_GAP, missing_log};
use crate::logs::reader::{Outlook, Reader};
use crate::logs::start::SETTLE;
use crate::logs::watch::{POLL_UNWATCHED, POLL_WATCHED, belongs_to};
use crate::logs::{Cursor, Gap, Options};

/// containerd can report an exit before its last write. Nobody waits on this, so it is generous.
const LAST_WRITE: Duration = Duration::from_secs(2);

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
    KeepsTurn,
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
    /// From when on reaching the end of the file is the end of the log.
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
        self.ends.get_or_insert(now + LAST_WRITE);
    }

    /// Opens a followed log's files ahead of its turn, so that deleting them loses nothing. The
    /// others wait, or a node's thousands of old logs would all be open at once.
    pub fn tend(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        match &mut self.reader {
            _ if !self.options.follow => {}
            Some(reader) => reader.note_rotations(clock.now),
            None => return self.open(clock, events),
        }
        Progress::Yields
    }

    pub fn step(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        let has_ended = self.has_ended(clock);
        let Some(reader) = &mut self.reader else { return self.open(clock, events) };
        let outlook = reader.step(clock.now);
        let end = match outlook {
            Ok(Outlook::CaughtUp) if has_ended => Some(reader.finish()),
            Ok(Outlook::ReachedLimit) => Some(Ok(())),
            _ => None,
        };
        let lines = reader.take();
        if !lines.is_empty() {
            events.push((self.tag.clone(), LogEvent::Lines(lines)));
        }
        if let Some(end) = end {
            return self.end(end, events);
        }
        self.is_stalled &= outlook.is_err();
        match outlook {
            Err(error) => return self.fail(error, clock, events),
            Ok(Outlook::Gap(gap)) => events.push((self.tag.clone(), LogEvent::Gap(*gap))),
            Ok(Outlook::More) => {}
            Ok(Outlook::Settling) => return self.sleep_until(clock.now + SETTLE / 4),
            Ok(Outlook::CaughtUp | Outlook::ReachedLimit) => {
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
            Ok(None) => self.lack_file(clock, events),
            Err(error) => self.fail(error, clock, events),
        }
    }

    fn lack_file(&mut self, clock: Clock, events: &mut Events<T>) -> Progress {
        // A file that appears later is new from its first line.
        self.options.tail = None;
        let has_ended = self.has_ended(clock);
        match self.options.after.filter(|cursor| *cursor != Cursor::START) {
            Some(cursor) if has_ended => {
                events.push((self.tag.clone(), LogEvent::Gap(Gap::new(cursor, None))));
                self.end(Ok(()), events)
            }
            // A log that is about to end says then what it lacks.
            _ if !has_ended && (self.ends.is_some() || clock.now < self.added + ROTATION_GAP) => {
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

//! Whose turn it is among the logs of a set.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cri_api::Error;
use tokio::time::Instant;

use super::entry::{Clock, Entry, Progress};
use super::message::{Command, LogEvent};
use crate::logs::inotify::{Inotify, InotifyEvent};
use crate::logs::options::Origin;
use crate::logs::record::LogRecord;

/// A turn ends once its events take this much.
const BATCH_BYTES: usize = 128 << 10;
/// A turn also ends after this many chunks of one log. If all its lines are filtered out, the byte
/// limit is never reached.
const MAX_STEPS: usize = 16;
/// How often the logs that wait for their turn are checked for new files to hold open.
const OPEN_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Table<T> {
    entries: BTreeMap<u64, Entry<T>>,
    /// The id at which the next turn begins.
    next: u64,
    events: Vec<(T, LogEvent)>,
    /// Made for the first log that is followed.
    inotify: Option<Arc<Inotify>>,
    /// The logs in each watched directory.
    watches: HashMap<i32, Vec<u64>>,
    began: Instant,
    open_at: Instant,
}

impl<T: Clone> Table<T> {
    pub fn new(now: Instant) -> Self {
        Self {
            entries: BTreeMap::new(),
            next: 0,
            events: Vec::new(),
            inotify: None,
            watches: HashMap::new(),
            began: now,
            open_at: now,
        }
    }

    pub fn apply(&mut self, command: Command<T>, now: Instant) {
        match command {
            Command::Add(id, tag, logs) => match logs.origin {
                Origin::File(host, path) => {
                    self.entries.insert(id, Entry::new(tag, host, path, logs.options, now));
                    self.open_at = now;
                }
                Origin::Container(..) => {
                    let problem =
                        "a log set reads files: use `Client::log_file`, not `Client::logs`";
                    self.events.push((tag, LogEvent::Ended(Err(Error::invalid_argument(problem)))));
                }
            },
            Command::Finish(id) => {
                if let Some(entry) = self.entries.get_mut(&id) {
                    entry.finish(now);
                }
            }
        }
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<(T, LogEvent)> {
        std::mem::take(&mut self.events)
    }

    pub fn is_done(&self) -> bool {
        self.entries.is_empty() && self.events.is_empty()
    }

    pub fn inotify(&self) -> Option<Arc<Inotify>> {
        self.inotify.clone()
    }

    /// When the next turn is due, if nothing else happens.
    pub fn due(&self) -> Option<Instant> {
        match self.has_events() {
            true => Some(self.open_at),
            false => self.entries.values().map(|entry| entry.due).min(),
        }
    }

    /// Opens the followed logs' new files. Then reads, unless the consumer has not taken the last
    /// events yet. Blocks.
    pub fn turn(&mut self, now: Instant) {
        let clock = Clock { now, began: self.began };
        let may_read = !self.has_events();
        self.drain_inotify(now);
        if now >= self.open_at {
            self.open_at = now + OPEN_PERIOD;
            for id in self.due_ids(now) {
                self.visit(id, |entry, events| entry.open_new_files(clock, events), now);
            }
        }
        if may_read {
            self.read(clock);
        }
    }

    fn due_ids(&self, now: Instant) -> Vec<u64> {
        let in_turn = self.entries.range(self.next..).chain(self.entries.range(..self.next));
        in_turn.filter(|(_, entry)| entry.due <= now).map(|(&id, _)| id).collect()
    }

    fn read(&mut self, clock: Clock) {
        let mut bytes = 0;
        for id in self.due_ids(clock.now) {
            for step in 1.. {
                let known = self.events.len();
                let progress = self.visit(id, |entry, events| entry.step(clock, events), clock.now);
                bytes += self.events[known..].iter().map(|(_, event)| size(event)).sum::<usize>();
                let keeps_turn = progress == Progress::KeepsTurn;
                if bytes >= BATCH_BYTES || step == MAX_STEPS {
                    self.next = if keeps_turn { id } else { id + 1 };
                    return;
                }
                if !keeps_turn {
                    break;
                }
            }
        }
        self.next = 0;
    }

    /// Lets one log do some work, and brings its watch up to date.
    fn visit(
        &mut self,
        id: u64,
        work: impl FnOnce(&mut Entry<T>, &mut Vec<(T, LogEvent)>) -> Progress,
        now: Instant,
    ) -> Progress {
        let Some(entry) = self.entries.get_mut(&id) else { return Progress::Ended };
        let progress = work(entry, &mut self.events);
        match progress {
            Progress::Opened => self.watch(id, now),
            Progress::Ended => self.remove(id),
            Progress::KeepsTurn | Progress::Yields => {}
        }
        progress
    }

    /// A log that gets no watch, as when the user's limit is reached, is polled.
    fn watch(&mut self, id: u64, now: Instant) {
        let polling = |error: &std::io::Error| tracing::debug!(%error, "polling a log for changes");
        if self.inotify.is_none() {
            self.inotify = Inotify::new().inspect_err(polling).ok().map(Arc::new);
        }
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.due = now;
        let Some((inotify, path)) = self.inotify.as_ref().zip(entry.open_path()) else { return };
        entry.watch = inotify.watch(path).inspect_err(polling).ok();
        if let Some(watch) = entry.watch {
            self.watches.entry(watch).or_default().push(id);
        }
    }

    fn remove(&mut self, id: u64) {
        let Some(watch) = self.entries.remove(&id).and_then(|entry| entry.watch) else { return };
        let ids = self.watches.entry(watch).or_default();
        ids.retain(|&other| other != id);
        if ids.is_empty() {
            self.watches.remove(&watch);
            self.inotify.iter().for_each(|inotify| inotify.unwatch(watch));
        }
    }

    fn drain_inotify(&mut self, now: Instant) {
        let Some(inotify) = &self.inotify else { return };
        let mut unknown = false;
        inotify.drain(|event| match event {
            InotifyEvent::File { watch, name, .. } => {
                for id in self.watches.get(&watch).into_iter().flatten() {
                    if let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.owns(name)) {
                        entry.wake(now);
                    }
                }
            }
            InotifyEvent::Unknown => unknown = true,
        });
        if unknown {
            self.entries.values_mut().for_each(|entry| entry.wake(now));
        }
    }
}

/// Roughly how much memory an event holds. Lines are slices of a chunk of the file, so each
/// record's time and stream prefix counts too.
fn size(event: &LogEvent) -> usize {
    const PREFIX: usize = 40;
    let LogEvent::Lines(lines) = event else { return size_of::<LogEvent>() };
    let content: usize = lines.iter().map(|line| line.content.len()).sum();
    content + lines.capacity() * (size_of::<LogRecord>() + PREFIX)
}

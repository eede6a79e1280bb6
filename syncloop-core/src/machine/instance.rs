//! What is known about each instance, and where it is kept.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use tokio::time::Instant;

use crate::desired::Desired;
use crate::outcome::Cause;
use crate::status::{Phase, Worker};

/// An instance's place in the table. It is used again only after the instance's last step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(u32);

impl Id {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What the sources say about an instance's key.
pub(super) enum Listing<S> {
    Wanted,
    /// Still listed, with a spec that asks for its deletion.
    Deleting,
    Gone,
    /// Removed, and then listed again with this spec. A new instance starts with it once this one
    /// has finished.
    Readded(Arc<Desired<S>>),
    /// As `Readded`, but the spec asked for deletion before the new instance could start.
    ReaddedAndDeleting,
}

pub(super) struct Instance<K, S> {
    /// In an `Arc`, so that a step does not have to clone the key.
    pub key: Arc<K>,
    pub desired: Option<Arc<Desired<S>>>,
    pub listing: Listing<S>,
    pub phase: Phase,
    pub name: Option<Arc<str>>,
    pub waits_for_name: bool,
    pub was_admitted: bool,
    /// The phase that the running step belongs to, and when it began.
    pub running: Option<(Phase, Instant)>,
    /// A trigger or an update arrived during the running step, so another step must follow.
    pub dirty: bool,
    /// Nothing but the resync period has asked for the next step.
    pub only_resync: bool,
    pub failures: u32,
    pub last_error: Option<Arc<str>>,
    pub due: Option<Instant>,
    /// When its entry in `Machine::timers` fires, which is never after `due`.
    pub timer: Option<Instant>,
    pub end: Option<(Arc<Cause>, Instant)>,
}

impl<K: Clone, S> Instance<K, S> {
    pub fn new(key: K, desired: Option<Arc<Desired<S>>>) -> Self {
        Self {
            key: Arc::new(key),
            listing: if desired.is_some() { Listing::Wanted } else { Listing::Gone },
            name: desired.as_ref().and_then(|desired| desired.name.clone()),
            desired,
            phase: Phase::Waiting,
            waits_for_name: false,
            was_admitted: false,
            running: None,
            dirty: false,
            only_resync: false,
            failures: 0,
            last_error: None,
            due: None,
            timer: None,
            end: None,
        }
    }

    pub fn snapshot(&self, now: Instant) -> Worker<K, S> {
        Worker {
            key: K::clone(&self.key),
            desired: self.desired.clone(),
            phase: self.phase,
            cause: self.end.as_ref().map(|(cause, _)| cause.clone()),
            failures: self.failures,
            last_error: self.last_error.clone(),
            running_for: self.running.map(|(_, since)| now.saturating_duration_since(since)),
        }
    }
}

pub(super) struct Table<T> {
    slots: Vec<Option<T>>,
    free: Vec<Id>,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }

    pub fn insert(&mut self, value: T) -> Id {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Id(u32::try_from(self.slots.len() - 1).expect("fewer than 2^32 keys"))
        });
        self.slots[id.index()] = Some(value);
        id
    }

    pub fn remove(&mut self, id: Id) -> T {
        self.free.push(id);
        self.slots[id.index()].take().expect("a live id")
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| Some((Id(index), slot.as_ref()?)))
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        self.slots[id.index()].as_ref().expect("a live id")
    }
}

impl<T> IndexMut<Id> for Table<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.slots[id.index()].as_mut().expect("a live id")
    }
}

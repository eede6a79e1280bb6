//! When the next full relist is due, and who waits for one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use cri_api::PodUid;

use super::command::Unknown;
use super::item::{Listing, Seq};
use super::reply::{Reply, add_waiter};
use crate::limits;
use crate::status::PodStatus;

pub(super) type Snapshot = Vec<Arc<PodStatus>>;

pub(super) struct Relists {
    pub(super) due: Option<Instant>,
    /// Those who wait for a relist that has not begun.
    pub(super) callers: Callers,
    pub(super) current: Option<Relist>,
    pub(super) pending_snapshots: Vec<PendingSnapshot>,
    pub(super) last_attempt: Option<Instant>,
    /// When the last relist that succeeded began.
    pub(super) last_start: Option<Instant>,
    pub(super) last_end: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Callers {
    pub(super) pods: BTreeMap<PodUid, Vec<Reply<Arc<PodStatus>>>>,
    pub(super) snapshots: Vec<Reply<Snapshot>>,
}

pub(super) struct Relist {
    pub(super) as_of: Seq,
    pub(super) started: Instant,
    pub(super) callers: Callers,
    /// Held while its new sandboxes are identified.
    pub(super) listing: Listing,
    pub(super) changed: Vec<PodUid>,
    pub(super) unknown: Option<Unknown>,
}

/// Callers of `fresh_snapshot`, waiting for the inspections that their relist caused.
pub(super) struct PendingSnapshot {
    pub(super) as_of: Seq,
    pub(super) pending: HashSet<PodUid>,
    pub(super) replies: Vec<Reply<Snapshot>>,
}

impl Relists {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            due: Some(now),
            callers: Callers::default(),
            current: None,
            pending_snapshots: Vec::new(),
            last_attempt: None,
            last_start: None,
            last_end: None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due.filter(|_| self.current.is_none())
    }

    pub(super) fn no_later_than(&mut self, at: Instant) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    /// Asks for a relist at once, unless one has only just begun.
    pub(super) fn soon(&mut self, now: Instant) {
        let rested = self.last_attempt.map_or(now, |began| began + limits::MIN_RELIST_GAP);
        self.no_later_than(rested.max(now));
    }

    pub(super) fn add_caller(&mut self, now: Instant, uid: PodUid, reply: Reply<Arc<PodStatus>>) {
        add_waiter(self.callers.pods.entry(uid).or_default(), reply);
        self.no_later_than(now);
    }

    pub(super) fn abandon(&mut self) {
        self.callers = Callers::default();
        self.current = None;
        self.pending_snapshots.clear();
    }
}

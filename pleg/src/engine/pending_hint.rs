//! Hints that no list has confirmed yet.

use std::time::{Duration, Instant};

use super::item::{Phase, Seq};
use crate::event::Subject;

/// What hints have said of one sandbox or container that the cache does not show yet. If it is
/// removed before its status can be read, this still gives its start and its exit code.
pub(super) struct PendingHint {
    /// The furthest status that a hint carried.
    pub(super) subject: Option<Subject>,
    /// The furthest phase that a hint claimed.
    pub(super) phase: Phase,
    /// Whether any hint said that it was running.
    pub(super) ran: bool,
    pub(super) first_heard: Seq,
    /// When a list first disagreed with it.
    pub(super) unconfirmed_since: Option<Instant>,
}

impl PendingHint {
    /// Whether to keep waiting for a list to confirm the hint. `present` says whether the list that
    /// began at `as_of` has the subject, and `phase` is the subject's phase as last read.
    pub(super) fn is_still_pending(
        &mut self,
        present: bool,
        phase: Option<Phase>,
        as_of: Seq,
        now: Instant,
        max_wait: Duration,
    ) -> bool {
        let settled = match phase {
            Some(phase) => !present || phase >= self.phase,
            None => false,
        };
        if settled {
            return false;
        }
        if self.first_heard >= as_of {
            return true;
        }
        if !present && self.phase >= Phase::Exited {
            return false;
        }
        // A runtime may announce a change a moment before its lists show it.
        now < *self.unconfirmed_since.get_or_insert(now) + max_wait
    }
}

//! Which pod is inspected next.

use std::collections::BTreeMap;

use cri_api::PodUid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// Asked for by a hint or a caller.
    Urgent,
    /// Found by a relist.
    Background,
    /// Failed last time, and so likely to occupy a slot until it times out.
    Stale,
}

pub(super) type Place = (Priority, u64);

#[derive(Default)]
pub(super) struct Queue {
    waiting: BTreeMap<Place, PodUid>,
    pushed: u64,
    popped: u64,
    running: usize,
    running_stale: usize,
}

impl Queue {
    pub(super) fn backlog(&self) -> usize {
        self.waiting.len() + self.running
    }

    pub(super) fn push(&mut self, priority: Priority, uid: PodUid) -> Place {
        self.pushed += 1;
        self.waiting.insert((priority, self.pushed), uid);
        (priority, self.pushed)
    }

    pub(super) fn remove(&mut self, place: Place) {
        self.waiting.remove(&place);
    }

    /// Takes a pod if there is room for it. [`finish`](Self::finish) gives the room back.
    pub(super) fn pop(&mut self, concurrency: usize) -> Option<(Priority, PodUid)> {
        use Priority::{Background, Stale, Urgent};
        if self.running >= concurrency {
            return None;
        }
        // Each lower priority goes first on one turn in eight, so that a flood of hints cannot
        // starve it.
        let order = match self.popped % 8 {
            3 => [Background, Urgent, Stale],
            7 => [Stale, Background, Urgent],
            _ => [Urgent, Background, Stale],
        };
        let stale_has_room = self.running_stale < (concurrency / 2).max(1);
        let place = (order.into_iter().filter(|priority| *priority != Stale || stale_has_room))
            .find_map(|priority| {
                Some(*self.waiting.range((priority, 0)..=(priority, u64::MAX)).next()?.0)
            })?;
        self.popped += 1;
        self.running += 1;
        self.running_stale += usize::from(place.0 == Stale);
        Some((place.0, self.waiting.remove(&place)?))
    }

    pub(super) fn finish(&mut self, priority: Priority) {
        self.running -= 1;
        self.running_stale -= usize::from(priority == Priority::Stale);
    }
}

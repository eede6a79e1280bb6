//! Which pod is inspected next.

use std::collections::BTreeMap;

use cri_api::PodUid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// Asked for by a hint or a caller.
    Urgent,
    /// Found by a relist.
    Background,
    /// Failed last time, and so likely to hold its place until the deadline.
    Stale,
}

pub(super) type Place = (Lane, u64);

#[derive(Default)]
pub(super) struct Queue {
    waiting: BTreeMap<Place, PodUid>,
    arrivals: u64,
    departures: u64,
    running: usize,
    running_stale: usize,
}

impl Queue {
    pub(super) fn backlog(&self) -> usize {
        self.waiting.len() + self.running
    }

    pub(super) fn push(&mut self, lane: Lane, uid: PodUid) -> Place {
        self.arrivals += 1;
        self.waiting.insert((lane, self.arrivals), uid);
        (lane, self.arrivals)
    }

    pub(super) fn remove(&mut self, place: Place) {
        self.waiting.remove(&place);
    }

    /// Takes a pod if there is room for it. [`finish`](Self::finish) gives the room back.
    pub(super) fn pop(&mut self, concurrency: usize) -> Option<(Lane, PodUid)> {
        use Lane::{Background, Stale, Urgent};
        if self.running >= concurrency {
            return None;
        }
        // The lower lanes get a turn now and then, so that no flood can starve them.
        let order = match self.departures % 8 {
            3 => [Background, Urgent, Stale],
            7 => [Stale, Background, Urgent],
            _ => [Urgent, Background, Stale],
        };
        let stale_has_room = self.running_stale < (concurrency / 2).max(1);
        let place = (order.into_iter().filter(|lane| *lane != Stale || stale_has_room))
            .find_map(|lane| Some(*self.waiting.range((lane, 0)..=(lane, u64::MAX)).next()?.0))?;
        self.departures += 1;
        self.running += 1;
        self.running_stale += usize::from(place.0 == Stale);
        Some((place.0, self.waiting.remove(&place)?))
    }

    pub(super) fn finish(&mut self, lane: Lane) {
        self.running -= 1;
        self.running_stale -= usize::from(lane == Lane::Stale);
    }
}

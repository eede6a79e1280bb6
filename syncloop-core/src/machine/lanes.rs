//! The queues of instances that are due a step.

use super::instance::Id;
use crate::status::Phase;

/// Each lane has its own capacity. An earlier lane is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Ending,
    Admission,
    Sync,
}

#[derive(Clone, Copy)]
struct Link {
    lane: Lane,
    previous: Option<Id>,
    next: Option<Id>,
}

/// One FIFO queue for each lane, with each instance queued at most once. They are linked lists so
/// that an instance can be removed from the middle. Otherwise entries for ended instances would
/// pile up while a gate is closed.
#[derive(Default)]
pub(super) struct Lanes {
    links: Vec<Option<Link>>,
    heads: [Option<Id>; 3],
    tails: [Option<Id>; 3],
    len: usize,
}

impl Lanes {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn front(&self, lane: Lane) -> Option<Id> {
        self.heads[lane as usize]
    }

    /// Does nothing if the instance is queued already.
    pub(super) fn push(&mut self, lane: Lane, id: Id) {
        if self.links.len() <= id.index() {
            self.links.resize(id.index() + 1, None);
        }
        if self.links[id.index()].is_some() {
            return;
        }
        let previous = self.tails[lane as usize].replace(id);
        *self.pointer_after(lane, previous) = Some(id);
        self.links[id.index()] = Some(Link { lane, previous, next: None });
        self.len += 1;
    }

    pub(super) fn remove(&mut self, id: Id) {
        let Some(link) = self.links.get_mut(id.index()).and_then(Option::take) else { return };
        *self.pointer_after(link.lane, link.previous) = link.next;
        match link.next.and_then(|next| self.links[next.index()].as_mut()) {
            Some(next) => next.previous = link.previous,
            None => self.tails[link.lane as usize] = link.previous,
        }
        self.len -= 1;
    }

    fn pointer_after(&mut self, lane: Lane, id: Option<Id>) -> &mut Option<Id> {
        match id.and_then(|id| self.links[id.index()].as_mut()) {
            Some(link) => &mut link.next,
            None => &mut self.heads[lane as usize],
        }
    }
}

pub(super) fn lane_of(phase: Phase) -> Lane {
    match phase {
        Phase::Waiting => Lane::Admission,
        Phase::Syncing => Lane::Sync,
        Phase::Terminating | Phase::CleaningUp | Phase::Finished => Lane::Ending,
    }
}

//! How instances begin, end and succeed each other.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::instance::{Instance, Listing};
use super::{Effect, Id, Machine};
use crate::backoff::later;
use crate::desired::{Desired, Key};
use crate::outcome::{Cause, Reason};
use crate::status::Phase;

impl<K: Key, S: PartialEq> Machine<K, S> {
    /// Applies the news that some source lists `key` with this spec.
    pub(super) fn list(&mut self, key: &K, desired: Arc<Desired<S>>, now: Instant) {
        let Some(id) = self.find(key) else { return self.begin(key.clone(), desired, now) };
        let instance = &mut self.instances[id];
        match (&instance.listing, desired.deletion) {
            (Listing::Wanted | Listing::Deleting, Some(grace)) => {
                instance.listing = Listing::Deleting;
                instance.desired = Some(desired);
                self.end(id, Cause::Deleted, Some(grace), now);
            }
            (_, Some(grace)) => {
                instance.listing = Listing::ReaddedAndDeleting;
                self.end(id, Cause::Deleted, Some(grace), now);
            }
            (Listing::Wanted, None) => {
                if instance.desired.as_ref().is_none_or(|old| old.spec != desired.spec) {
                    instance.desired = Some(desired);
                    self.wake(id);
                }
            }
            (_, None) => {
                instance.listing = Listing::Readded(desired);
                self.forget_if_removed(id, now);
            }
        }
    }
}

impl<K: Key, S> Machine<K, S> {
    /// Applies the news that no source lists `key` any more.
    pub(super) fn unlist(&mut self, key: &K, grace: Option<Duration>, now: Instant) {
        let Some(id) = self.find(key) else { return };
        self.instances[id].listing = Listing::Gone;
        if self.instances[id].phase == Phase::Finished {
            return self.forget_if_removed(id, now);
        }
        self.end(id, if grace.is_some() { Cause::Deleted } else { Cause::Removed }, grace, now);
    }

    pub fn handle_eviction(
        &mut self,
        id: Id,
        reason: Reason,
        grace: Option<Duration>,
        now: Instant,
    ) {
        self.end(id, Cause::Evicted(reason), grace, now);
    }

    pub fn handle_orphan(&mut self, key: K, grace: Duration, now: Instant) -> bool {
        self.sources_ready() && self.handle_superseded(key, grace, now)
    }

    pub fn handle_superseded(&mut self, key: K, grace: Duration, now: Instant) -> bool {
        let is_orphan = self.started && !self.stopping && self.find(&key).is_none();
        if is_orphan {
            let id = self.insert(key, None);
            self.end(id, Cause::Orphaned, Some(grace), now);
        }
        is_orphan
    }

    /// Stops syncing for good. With `terminate_within`, also ends every instance.
    pub fn handle_shutdown(&mut self, terminate_within: Option<Duration>, now: Instant) {
        self.stopping = true;
        for id in self.ids() {
            let instance = &self.instances[id];
            if let Some(limit) = terminate_within {
                self.end(id, Cause::Shutdown, Some(self.own_grace(id).min(limit)), now);
            } else if instance.phase == Phase::Syncing && instance.running.is_some() {
                self.effects.push(Effect::Cancel(id));
            }
        }
    }

    fn insert(&mut self, key: K, desired: Option<Arc<Desired<S>>>) -> Id {
        let id = self.instances.insert(Instance::new(key.clone(), desired));
        self.index.insert(key, id);
        self.by_phase[Phase::Waiting as usize] += 1;
        id
    }

    fn begin(&mut self, key: K, desired: Arc<Desired<S>>, now: Instant) {
        let deletion = desired.deletion;
        let id = self.insert(key, Some(desired));
        let instance = &mut self.instances[id];
        if let Some(name) = &instance.name {
            let queue = self.names.entry(name.clone()).or_default();
            instance.waits_for_name = !queue.is_empty();
            queue.push_back(id);
        }
        if deletion.is_some() {
            instance.listing = Listing::Deleting;
            self.end(id, Cause::Deleted, deletion, now);
        } else {
            self.wake(id);
        }
    }

    fn own_grace(&self, id: Id) -> Duration {
        let desired = self.instances[id].desired.as_ref();
        desired.and_then(|desired| desired.deletion.or(desired.grace)).unwrap_or(self.config.grace)
    }

    /// Starts termination, or brings its deadline closer.
    pub(super) fn end(&mut self, id: Id, cause: Cause, grace: Option<Duration>, now: Instant) {
        let deadline = later(now, grace.unwrap_or_else(|| self.own_grace(id)));
        let instance = &mut self.instances[id];
        if let Some((_, current)) = &mut instance.end {
            if instance.phase == Phase::Terminating && deadline < *current {
                *current = deadline;
                self.effects.push(Effect::Deadline(id, deadline));
                self.wake(id);
            }
            return;
        }
        instance.end = Some((Arc::new(cause), deadline));
        if instance.waits_for_name {
            return self.finish(id, now);
        }
        if matches!(instance.running, Some((Phase::Syncing, _))) {
            self.effects.push(Effect::Cancel(id));
        }
        self.advance(id, Phase::Terminating);
    }

    pub(super) fn advance(&mut self, id: Id, phase: Phase) {
        let instance = &mut self.instances[id];
        self.by_phase[instance.phase as usize] -= 1;
        self.by_phase[phase as usize] += 1;
        instance.phase = phase;
        instance.failures = 0;
        self.lanes.remove(id);
        self.wake(id);
    }

    pub(super) fn finish(&mut self, id: Id, now: Instant) {
        self.advance(id, Phase::Finished);
        if let Some(timer) = self.instances[id].timer.take() {
            self.timers.remove(&(timer, id));
        }
        self.effects.push(Effect::Finished(id));
        self.release_name(id);
        self.forget_if_removed(id, now);
    }

    fn release_name(&mut self, id: Id) {
        let Some(name) = self.instances[id].name.take() else { return };
        let Some(queue) = self.names.get_mut(&name) else { return };
        if let Some(position) = queue.iter().position(|&other| other == id) {
            queue.remove(position);
        }
        match queue.front() {
            Some(&holder) if self.instances[holder].waits_for_name => {
                self.instances[holder].waits_for_name = false;
                self.wake(holder);
            }
            Some(_) => {}
            None => drop(self.names.remove(&name)),
        }
    }

    /// Forgets a finished instance that is no longer listed, and starts its successor if it has
    /// one.
    fn forget_if_removed(&mut self, id: Id, now: Instant) {
        let instance = &self.instances[id];
        let was_removed = matches!(instance.listing, Listing::Gone | Listing::Readded(_));
        if instance.phase != Phase::Finished || !was_removed {
            return;
        }
        let instance = self.instances.remove(id);
        self.index.remove(&*instance.key);
        self.by_phase[Phase::Finished as usize] -= 1;
        if let Listing::Readded(desired) = instance.listing
            && !self.stopping
        {
            self.begin(Arc::unwrap_or_clone(instance.key), desired, now);
        }
    }
}

//! The life of an inspection: queued, running, then done or backing off.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use cri_api::{Error, PodUid};

use super::Engine;
use super::command::{Batch, Inspection, Observation, Ownership};
use super::item::Seq;
use super::queue::Priority;
use super::reply::{Reply, add_waiter, answer};
use super::tracked::{Claim, Running, Tracked};
use crate::health::{Reachability, StalePod};
use crate::limits;
use crate::status::{Pod, PodStatus};

impl Engine {
    pub(crate) fn request_fresh(
        &mut self,
        now: Instant,
        uid: PodUid,
        reply: Reply<Arc<PodStatus>>,
    ) {
        match self.pods.get_mut(&uid) {
            Some(pod) if pod.sandboxes.values().map(|claim| claim.labelled).min() == Some(true) => {
                pod.not_before = self.seq;
                self.await_inspection(now, &uid, vec![reply]);
            }
            // Only a full relist is sure to find its sandboxes.
            _ => self.relists.add_caller(now, uid, reply),
        }
    }

    /// As [`request_fresh`](Self::request_fresh), but a pod that no relist has shown is sought by
    /// its uid label alone.
    pub(crate) fn request_fresh_by_label(
        &mut self,
        now: Instant,
        uid: PodUid,
        reply: Reply<Arc<PodStatus>>,
    ) {
        if self.relists.last_end.is_none() || self.pods.contains_key(&uid) {
            return self.request_fresh(now, uid, reply);
        }
        let unseen = Tracked::new(Pod::new(uid.clone()));
        self.pods.insert(uid.clone(), Tracked { labelled: true, not_before: self.seq, ..unseen });
        self.await_inspection(now, &uid, vec![reply]);
    }

    pub(super) fn await_inspection(
        &mut self,
        since: Instant,
        uid: &PodUid,
        replies: Vec<Reply<Arc<PodStatus>>>,
    ) {
        let Some(pod) = self.pods.get_mut(uid) else {
            let last = self.store.get(uid).cloned();
            return answer(replies, &Ok(last.unwrap_or_else(|| Arc::new(PodStatus::new(uid)))));
        };
        replies.into_iter().for_each(|reply| add_waiter(&mut pod.callers, reply));
        pod.reread = true;
        self.schedule(uid, Priority::Urgent, since);
    }

    /// Records which pod a sandbox belongs to, and returns its uid. A sandbox never changes its
    /// pod.
    pub(super) fn adopt(&mut self, owner: Ownership) -> PodUid {
        let Ownership { sandbox, pod, labelled } = owner;
        let uid = self.owners.entry(sandbox.clone()).or_insert_with(|| pod.uid.clone()).clone();
        let claim = Claim { at: self.seq, labelled: labelled && pod.uid == uid };
        let unseen = || Tracked::new(Pod::new(uid.clone()));
        let tracked = self.pods.entry(uid.clone()).or_insert_with(unseen);
        // The first sandbox gives the pod its name and labels.
        if *tracked.pod == Pod::new(uid.clone()) {
            tracked.pod = Arc::new(pod);
        }
        tracked.labelled |= claim.labelled;
        tracked.sandboxes.insert(sandbox, claim);
        uid
    }

    /// Asks for an inspection. A pod that is backing off is inspected early only if a caller of
    /// `Cache::fresh` is waiting.
    pub(super) fn schedule(&mut self, uid: &PodUid, priority: Priority, since: Instant) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        let wanted =
            pod.wanted.map_or((priority, since), |old| (old.0.min(priority), old.1.min(since)));
        pod.wanted = Some(wanted);
        let backing_off = pod.failures > 0 && pod.timer.is_some() && pod.callers.is_empty();
        if pod.running.is_some() || backing_off {
            return;
        }
        let priority = if pod.failures > 0 { Priority::Stale } else { wanted.0 };
        if let Some(place) = pod.place.take_if(|place| place.0 != priority) {
            self.queue.remove(place);
        }
        pod.place.get_or_insert_with(|| self.queue.push(priority, uid.clone()));
    }

    pub(super) fn set_timer(&mut self, uid: &PodUid, at: Option<Instant>) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        if let Some(old) = mem::replace(&mut pod.timer, at) {
            self.timers.remove(&(old, uid.clone()));
        }
        self.timers.extend(at.map(|at| (at, uid.clone())));
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            let Some((_, uid)) = self.timers.pop_first() else { break };
            self.set_timer(&uid, None);
            self.schedule(&uid, Priority::Background, now);
        }
    }

    pub(super) fn poll_inspection(&mut self, now: Instant) -> Option<Inspection> {
        let (priority, uid) = self.queue.pop(self.config.concurrency)?;
        let next = self.tick();
        let known = self.known(&uid)?;
        let pod = self.pods.get_mut(&uid)?;
        let (as_of, listing) = pod.listing.take().filter(|(at, _)| *at > pod.not_before).unzip();
        let reread = mem::take(&mut pod.reread);
        pod.place = None;
        pod.running = Some(Running {
            as_of: as_of.unwrap_or(next),
            priority,
            wanted_at: pod.wanted.take().map_or(now, |(_, since)| since),
            started: now,
            reread,
            callers: mem::take(&mut pod.callers),
        });
        Some(Inspection {
            known,
            listing,
            sandboxes: pod.sandboxes.keys().cloned().collect(),
            by_label: pod.labelled,
            reread,
            failed_items: pod.failed_items.clone(),
        })
    }

    /// The published status of a tracked pod, or an empty one.
    pub(super) fn known(&self, uid: &PodUid) -> Option<Arc<PodStatus>> {
        let empty = || Some(Arc::new(PodStatus::empty(self.pods.get(uid)?.pod.clone())));
        self.store.get(uid).cloned().or_else(empty)
    }

    pub(crate) fn handle_observation(
        &mut self,
        now: Instant,
        uid: &PodUid,
        seen: Observation,
    ) -> Option<Batch> {
        let Observation { listed, read, owners, error, failed_item } = seen;
        let pod = self.pods.get_mut(uid)?;
        let running = pod.running.take()?;
        pod.not_before = self.seq;
        self.queue.finish(running.priority);
        self.stats.record_inspection(now - running.started, error.is_none());
        for owner in owners {
            self.adopt(owner);
        }

        let batch = listed.and_then(|listed| self.commit(now, uid, running.as_of, &listed, read));
        if let Some(batch) = &batch {
            self.stats.record_events(batch.events.len(), now - running.wanted_at);
        }
        let status = self.known(uid)?;
        let pod = self.pods.get_mut(uid)?;
        match &error {
            Some(error) => {
                // An inspection that timed out but produced events has made progress, so its
                // backoff does not grow.
                pod.failures = if batch.is_some() { 1 } else { pod.failures.saturating_add(1) };
                pod.reread |= running.reread;
                pod.failed_items.retain(|key| Some(key) != failed_item.as_ref());
                pod.failed_items.extend(failed_item);
                self.back_off(now, uid, error);
                self.schedule(uid, Priority::Background, running.wanted_at);
            }
            None => self.settle(now, &status, running.as_of),
        }
        answer(running.callers, &error.map_or(Ok(status), Err));
        self.advance_snapshots(uid, running.as_of);
        batch
    }

    fn back_off(&mut self, now: Instant, uid: &PodUid, error: &Error) {
        let Some(pod) = self.pods.get(uid) else { return };
        let stale = StalePod { pod: pod.pod.clone(), error: error.clone() };
        self.set_timer(uid, Some(now + limits::backoff(pod.failures, self.config.max_backoff)));
        let old = self.stale.insert(uid.clone(), stale);
        self.health_changed |= old.as_ref().is_none_or(|old| old.error.kind() != error.kind());
        if old.is_none() && matches!(self.reachability, Reachability::Reachable) {
            tracing::warn!(pod = ?uid.as_str(), %error, "cannot inspect a pod");
            // The whole runtime may be down, and the next relist far off.
            self.relists.soon(now);
        }
    }

    /// After a successful inspection: schedules the next one if it is needed, and forgets the
    /// sandboxes, or the whole pod, that the runtime no longer has.
    fn settle(&mut self, now: Instant, status: &PodStatus, as_of: Seq) {
        let uid = status.uid();
        self.health_changed |= self.stale.remove(uid).is_some();
        let has_pending_hints = self.pods.get(uid).is_some_and(|pod| !pod.pending_hints.is_empty());
        self.set_timer(uid, has_pending_hints.then(|| now + self.config.relist_period));

        let Some(pod) = self.pods.get_mut(uid) else { return };
        pod.failures = 0;
        pod.failed_items.clear();
        let finished = status.is_absent() && pod.is_idle();
        pod.sandboxes.retain(|id, claim| {
            let in_use = has_pending_hints
                || (!finished && claim.at >= as_of)
                || status.subjects().any(|subject| subject.sandbox_id() == id);
            if !in_use {
                self.owners.remove(id);
            }
            in_use
        });
        if finished {
            self.pods.remove(uid);
        } else if let Some((priority, since)) = pod.wanted {
            self.schedule(uid, priority, since);
        }
    }
}

//! The runtime's events, called hints here. They can be lost, repeated or late, so they only
//! trigger an inspection and are never taken for the present state.

use std::time::Instant;

use cri_api::v1::{ContainerEventResponse, ContainerEventType};
use cri_api::{Error, PodUid, SandboxId};

use super::Engine;
use super::command::Ownership;
use super::item::{Key, Phase};
use super::pending_hint::PendingHint;
use super::queue::Priority;
use crate::event::Subject;
use crate::limits;
use crate::status::{Container, Pod, Sandbox};

impl Engine {
    /// A hint that `predates` the engine triggers an inspection, but its content is not recorded.
    pub(crate) fn handle_hint(
        &mut self,
        now: Instant,
        hint: ContainerEventResponse,
        predates: bool,
    ) {
        self.stats.record_hint();
        self.settle_stream(now, true);
        let sandbox = hint.pod_sandbox_status.filter(|it| !it.id.is_empty()).map(Sandbox::new);
        let id = hint.container_id.as_str();
        let names_sandbox = match &sandbox {
            Some(sandbox) => *sandbox.id == *id,
            None => {
                self.owners.contains_key(id) || self.store.has_tombstone(&Key::Sandbox(id.into()))
            }
        };
        let key = if names_sandbox { Key::Sandbox(id.into()) } else { Key::Container(id.into()) };
        let claim = match hint.container_event_type {
            ContainerEventType::Created => Some(Phase::Created),
            ContainerEventType::Started => Some(Phase::Running),
            ContainerEventType::Stopped => Some(Phase::Exited),
            ContainerEventType::Deleted => Some(Phase::Deleted),
            _ => None,
        };
        let published = self.store.find(&key).map(|(_, phase)| phase);
        if self.store.has_tombstone(&key) || (claim.is_some() && claim == published) {
            return;
        }
        if self.pending_hints == 0 {
            self.pending_hint_bytes = 0;
        }
        let has_room = self.pending_hints < limits::PENDING_HINTS
            && self.pending_hint_bytes < limits::QUEUE_BYTES;
        let owner = has_room.then(|| self.owner(&key, sandbox.as_ref()));
        let Some(uid) = owner.flatten() else { return self.relists.soon(now) };

        if !predates {
            if let Some(sandbox) = sandbox {
                for status in hint.containers_statuses.into_iter().filter(|it| !it.id.is_empty()) {
                    self.record_status(
                        &uid,
                        Subject::Container(Container::new(&sandbox.id, status)),
                    );
                }
                self.record_status(&uid, Subject::Sandbox(sandbox));
            }
            if let Some(claim) = claim {
                self.record_phase(&uid, key, claim);
            }
        }
        if let Some(pod) = self.pods.get_mut(&uid) {
            pod.not_before = self.seq;
        }
        self.schedule(&uid, Priority::Urgent, now);
    }

    fn owner(&mut self, key: &Key, sandbox: Option<&Sandbox>) -> Option<PodUid> {
        let of_sandbox = |id: &SandboxId| self.owners.get(id).cloned();
        match (sandbox, key) {
            (Some(Sandbox { id, status }), _) if status.metadata.is_some() => {
                let pod = Pod::of_sandbox(id, status.metadata(), &status.labels);
                Some(self.adopt(Ownership::of_sandbox(id.clone(), pod)))
            }
            (Some(Sandbox { id, .. }), _) | (None, Key::Sandbox(id)) => of_sandbox(id),
            (None, Key::Container(_)) => self.store.find(key).map(|(uid, _)| uid.clone()),
        }
    }

    fn record_status(&mut self, uid: &PodUid, subject: Subject) {
        if !self.store.may_be_forgotten(&subject)
            && let Some(pending) = self.record_phase(uid, subject.key(), subject.phase())
            && pending.subject.as_ref().is_none_or(|old| old.phase() < subject.phase())
        {
            let size = subject.size();
            pending.subject = Some(subject);
            self.pending_hint_bytes += size;
        }
    }

    /// Records that a hint says `key` has reached `phase`, unless the cache already shows that.
    fn record_phase(&mut self, uid: &PodUid, key: Key, phase: Phase) -> Option<&mut PendingHint> {
        let is_published = self.store.find(&key).is_some_and(|(_, published)| published >= phase);
        if is_published || self.store.has_tombstone(&key) {
            return None;
        }
        let pending = self.pods.get_mut(uid)?.pending_hints.entry(key).or_insert_with(|| {
            self.pending_hints += 1;
            let first_heard = self.seq;
            PendingHint { subject: None, phase, ran: false, first_heard, unconfirmed_since: None }
        });
        pending.phase = pending.phase.max(phase);
        pending.ran |= phase == Phase::Running;
        Some(pending)
    }

    pub(super) fn settle_stream(&mut self, now: Instant, heard: bool) {
        if self.stream.settle(now, heard) {
            self.health_changed |= !self.is_unreachable();
            // Changes from before the subscription became active have no hint, and the runtime does
            // not say when that was. So relist now, and keep the short period once more.
            self.relists.soon(now);
            self.stream.distrust_until(now + self.config.relist_period);
        }
    }

    pub(crate) fn handle_stream_end(&mut self, now: Instant, error: &Error) {
        tracing::debug!(%error, "no event stream");
        if self.stream.end(now, error, self.config.relist_period) {
            self.health_changed |= !self.is_unreachable();
            self.relists.soon(now);
        }
    }
}

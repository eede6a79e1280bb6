//! The runtime's events, which say where to look and are never taken for the present state.

use std::time::Instant;

use cri_api::v1::{ContainerEventResponse, ContainerEventType};
use cri_api::{Error, PodUid, SandboxId};

use super::queue::Lane;
use super::{Engine, Key, Ownership, Phase, Seq};
use crate::{Container, Pod, Sandbox, Subject, limits};

/// What hints have said of one sandbox or container, beyond what is published. It is used to
/// describe the past of something that a list shows to have moved on.
pub(super) struct Sighting {
    /// The furthest status that a hint carried.
    pub(super) subject: Option<Subject>,
    /// The furthest phase that a hint claimed.
    pub(super) phase: Phase,
    pub(super) ran: bool,
    pub(super) first_heard: Seq,
    /// When a list first failed to bear it out.
    pub(super) doubted_since: Option<Instant>,
}

impl Engine {
    /// A hint that `predates` the engine only prompts a look.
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
            None => self.owners.contains_key(id) || self.store.is_buried(&Key::Sandbox(id.into())),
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
        if self.store.is_buried(&key) || (claim.is_some() && claim == published) {
            return;
        }
        if self.sightings == 0 {
            self.sighted_bytes = 0;
        }
        let has_room =
            self.sightings < limits::SIGHTINGS && self.sighted_bytes < limits::QUEUE_BYTES;
        let owner = has_room.then(|| self.owner(&key, sandbox.as_ref()));
        let Some(uid) = owner.flatten() else { return self.relists.soon(now) };

        if !predates {
            if let Some(sandbox) = sandbox {
                for status in hint.containers_statuses.into_iter().filter(|it| !it.id.is_empty()) {
                    self.sight(&uid, Subject::Container(Container::new(&sandbox.id, status)));
                }
                self.sight(&uid, Subject::Sandbox(sandbox));
            }
            if let Some(claim) = claim {
                self.claim(&uid, key, claim);
            }
        }
        if let Some(pod) = self.pods.get_mut(&uid) {
            pod.not_before = self.seq;
        }
        self.schedule(&uid, Lane::Urgent, now);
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

    fn sight(&mut self, uid: &PodUid, subject: Subject) {
        if !self.store.may_be_forgotten(&subject)
            && let Some(sighting) = self.claim(uid, subject.key(), subject.phase())
            && sighting.subject.as_ref().is_none_or(|old| old.phase() < subject.phase())
        {
            let size = subject.size();
            sighting.subject = Some(subject);
            self.sighted_bytes += size;
        }
    }

    /// Records that something has reached `phase`, unless that is old news.
    fn claim(&mut self, uid: &PodUid, key: Key, phase: Phase) -> Option<&mut Sighting> {
        let old_news = self.store.find(&key).is_some_and(|(_, published)| published >= phase);
        if old_news || self.store.is_buried(&key) {
            return None;
        }
        let sighting = self.pods.get_mut(uid)?.sightings.entry(key).or_insert_with(|| {
            self.sightings += 1;
            let first_heard = self.seq;
            Sighting { subject: None, phase, ran: false, first_heard, doubted_since: None }
        });
        sighting.phase = sighting.phase.max(phase);
        sighting.ran |= phase == Phase::Running;
        Some(sighting)
    }

    pub(super) fn settle_stream(&mut self, now: Instant, heard: bool) {
        if self.stream.settle(now, heard) {
            self.health_changed |= !self.is_unreachable();
            // Changes from before the subscription took hold have no hint, and a silent runtime
            // does not say when that was.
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

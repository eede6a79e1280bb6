//! Applying an inspection to the cache.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cri_api::PodUid;

use super::hints::Sighting;
use super::{Batch, Engine, Key, Phase, Seq, diff};
use crate::{Container, PodStatus, Sandbox, Subject};

impl Engine {
    /// `listed` alone says what exists. `read` and the sightings say what it looks like.
    pub(super) fn commit(
        &mut self,
        now: Instant,
        uid: &PodUid,
        as_of: Seq,
        listed: &HashSet<Key>,
        mut read: BTreeMap<Key, Subject>,
    ) -> Option<Batch> {
        let before = self.known(uid)?;
        let pod = self.pods.get_mut(uid)?;
        let mut status = PodStatus::empty(pod.pod.clone());
        status.removed.clone_from(&before.removed);
        status.ips.clone_from(&before.ips);
        let mut known: BTreeMap<_, _> = before.subjects().map(|it| (it.key(), it)).collect();
        let keys: BTreeSet<_> =
            known.keys().chain(read.keys()).chain(pod.sightings.keys()).cloned().collect();

        let patience = self.config.relist_period;
        let sighted = pod.sightings.len();
        let mut steps = Vec::new();
        for key in keys {
            let (old, new) = (known.remove(&key), read.remove(&key));
            let mut sighting = pod.sightings.remove(&key);
            let ran = sighting.as_ref().is_some_and(|sighting| sighting.ran);
            let mut latest = new.or_else(|| old.clone());
            let present = listed.contains(&key);

            let phase = latest.as_ref().map(Subject::phase);
            if let Some(open) =
                sighting.take_if(|it| it.stays_open(present, phase, as_of, now, patience))
            {
                pod.sightings.insert(key, open);
            } else if !present && let Some(hinted) = sighting.and_then(|it| it.subject) {
                latest = if phase < Some(hinted.phase()) { Some(hinted) } else { latest };
            }
            let Some(latest) = latest else { continue };

            let kinds = diff::transition(old.as_ref(), &latest, ran);
            steps.extend(kinds.iter().map(|kind| (*kind, latest.clone())));
            if present {
                match latest {
                    Subject::Sandbox(sandbox) => status.sandboxes.push(sandbox),
                    Subject::Container(container) => status.containers.push(container),
                }
            } else {
                self.store.bury(&latest);
                match diff::removal(latest, &mut steps) {
                    Subject::Container(container) => status.remember(container),
                    Subject::Sandbox(sandbox) if status.ips.is_empty() => {
                        status.ips = sandbox.ips()
                    }
                    Subject::Sandbox(_) => {}
                }
            }
        }
        self.sightings -= sighted - pod.sightings.len();
        if pod.sightings.is_empty() {
            // An emptied tree keeps its root, which takes a kilobyte.
            pod.sightings = BTreeMap::new();
        }

        status.sandboxes.sort_by_key(Sandbox::age);
        status.containers.sort_by_key(Container::age);
        status.update_ips();
        if steps.is_empty() && (status.is_absent() || status == *before) {
            return None;
        }
        let status = Arc::new(status);
        self.store.put(status.clone(), now + self.config.retention);
        let events = diff::events(steps, &status);
        (!events.is_empty()).then(|| Batch { status, was_absent: before.is_absent(), events })
    }
}

impl Sighting {
    /// Whether to keep it for another look, given that a list which began at `as_of` did or did
    /// not show its subject, and that inspections have found the subject in `phase`.
    fn stays_open(
        &mut self,
        present: bool,
        phase: Option<Phase>,
        as_of: Seq,
        now: Instant,
        patience: Duration,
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
        now < *self.doubted_since.get_or_insert(now) + patience
    }
}

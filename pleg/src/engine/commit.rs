//! Applying an inspection to the cache.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use cri_api::PodUid;

use super::command::Batch;
use super::item::{Key, Seq};
use super::{Engine, diff};
use crate::event::Subject;
use crate::status::{Container, PodStatus, Sandbox};

impl Engine {
    /// Updates the cached status of a pod, and returns the events. Only `listed` decides what
    /// exists. The statuses come from `read`, or from hints for what vanished before it could be
    /// read.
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
            known.keys().chain(read.keys()).chain(pod.pending_hints.keys()).cloned().collect();

        let max_wait = self.config.relist_period;
        let pending_before = pod.pending_hints.len();
        let mut steps = Vec::new();
        for key in keys {
            let old = known.remove(&key);
            let new = read.remove(&key);
            let mut pending = pod.pending_hints.remove(&key);
            let ran = pending.as_ref().is_some_and(|pending| pending.ran);
            let mut latest = new.or_else(|| old.clone());
            let present = listed.contains(&key);

            let phase = latest.as_ref().map(Subject::phase);
            if let Some(open) =
                pending.take_if(|it| it.is_still_pending(present, phase, as_of, now, max_wait))
            {
                pod.pending_hints.insert(key, open);
            } else if !present && let Some(hinted) = pending.and_then(|it| it.subject) {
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
                self.store.add_tombstone(&latest);
                match diff::removal(latest, &mut steps) {
                    Subject::Container(container) => status.add_removed(container),
                    Subject::Sandbox(sandbox) if status.ips.is_empty() => {
                        status.ips = sandbox.ips()
                    }
                    Subject::Sandbox(_) => {}
                }
            }
        }
        self.pending_hints -= pending_before - pod.pending_hints.len();
        if pod.pending_hints.is_empty() {
            // A `BTreeMap` that has been emptied keeps its root node, which is a kilobyte for each
            // pod.
            pod.pending_hints = BTreeMap::new();
        }

        status.sandboxes.sort_by_key(Sandbox::newest_first);
        status.containers.sort_by_key(Container::newest_first);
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

//! The PLEG's cache, narrowed to what this agent owns. The runtime may be shared with others.

use std::collections::BTreeMap;
use std::sync::Arc;

use cri_api::{PodUid, labels};
use futures::Stream;
use pleg::{Pleg, PodStatus};

use crate::host::{Host, OWNER_LABEL};

#[derive(Clone)]
pub(crate) struct Inspector {
    pleg: Pleg,
    owner: Arc<str>,
    replaces_kubelet: bool,
}

impl Inspector {
    pub(crate) fn new(pleg: Pleg, host: &Host) -> Self {
        Self { pleg, owner: host.owner.as_str().into(), replaces_kubelet: host.replaces_kubelet }
    }

    pub(crate) fn pleg(&self) -> &Pleg {
        &self.pleg
    }

    /// Whether these labels mark something as this agent's.
    pub(crate) fn owns(&self, labels: &BTreeMap<String, String>) -> bool {
        match labels.get(OWNER_LABEL) {
            Some(owner) => *owner == *self.owner,
            None => self.replaces_kubelet && labels.contains_key(labels::POD_UID),
        }
    }

    /// The UID of each of this agent's pods that changes.
    pub(crate) fn changes(&self) -> impl Stream<Item = PodUid> + Send + use<> {
        let mut options = pleg::Options::new();
        if !self.replaces_kubelet {
            options = options.label(OWNER_LABEL, &*self.owner);
        }
        self.pleg.subscribe(options).pod_uids()
    }

    /// This agent's pods, as last seen.
    pub(crate) fn cached(&self) -> Vec<Arc<PodStatus>> {
        let mut pods = self.pleg.cache().snapshot();
        pods.retain(|pod| self.owns(&pod.pod.labels));
        pods
    }

    /// This agent's part of a pod, as it is after everything done so far.
    pub(crate) async fn fresh(&self, uid: &PodUid) -> cri_api::Result<PodStatus> {
        Ok(self.own_part(self.pleg.cache().fresh_by_label(uid).await?))
    }

    /// This agent's part of a pod, as last seen. `None` if the PLEG cannot inspect it.
    pub(crate) fn last_seen(&self, uid: &PodUid) -> Option<PodStatus> {
        let is_current = self.pleg.health().stale.iter().all(|stale| stale.pod.uid != *uid);
        Some(self.own_part(self.pleg.cache().get(uid).filter(|_| is_current)?))
    }

    fn own_part(&self, pod: Arc<PodStatus>) -> PodStatus {
        let mut pod = Arc::unwrap_or_clone(pod);
        pod.sandboxes.retain(|sandbox| self.owns(&sandbox.status.labels));
        pod.containers.retain(|container| self.owns(&container.status.labels));
        pod.removed.retain(|container| self.owns(&container.status.labels));
        pod
    }
}

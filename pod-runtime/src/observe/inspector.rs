//! The PLEG's cache, narrowed to what this agent owns. The runtime may be shared with others.

use std::collections::BTreeMap;
use std::sync::Arc;

use cri_api::PodUid;
use futures::Stream;
use pleg::{Pleg, PodStatus};

use crate::host::OWNER_LABEL;

#[derive(Clone)]
pub(crate) struct Inspector {
    pleg: Pleg,
    owner: Arc<str>,
}

impl Inspector {
    pub(crate) fn new(pleg: Pleg, owner: &str) -> Self {
        Self { pleg, owner: owner.into() }
    }

    pub(crate) fn pleg(&self) -> &Pleg {
        &self.pleg
    }

    /// Whether these labels mark something as this agent's.
    pub(crate) fn owns(&self, labels: &BTreeMap<String, String>) -> bool {
        labels.get(OWNER_LABEL).is_some_and(|owner| *owner == *self.owner)
    }

    /// The UID of each of this agent's pods that changes.
    pub(crate) fn changes(&self) -> impl Stream<Item = PodUid> + Send + use<> {
        self.pleg.subscribe(pleg::Options::new().label(OWNER_LABEL, &*self.owner)).pod_uids()
    }

    /// This agent's pods, as last seen.
    pub(crate) fn cached(&self) -> Vec<Arc<PodStatus>> {
        let mut pods = self.pleg.cache().snapshot();
        pods.retain(|pod| self.owns(&pod.pod.labels));
        pods
    }

    /// This agent's part of a pod, as it is after everything done so far.
    pub(crate) async fn fresh(&self, uid: &PodUid) -> cri_api::Result<PodStatus> {
        let mut pod = Arc::unwrap_or_clone(self.pleg.cache().fresh(uid).await?);
        pod.sandboxes.retain(|sandbox| self.owns(&sandbox.status.labels));
        pod.containers.retain(|container| self.owns(&container.status.labels));
        pod.removed.retain(|container| self.owns(&container.status.labels));
        Ok(pod)
    }
}

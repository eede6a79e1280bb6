//! Where pods come from: the seam between the lifecycle and a control plane.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cri_api::{PodUid, async_trait};
use k8s_openapi::api::core::v1::{
    ConfigMap, Pod, PodStatus, Secret, ServiceAccountTokenProjection,
};

use crate::spec::{self, PodExt};

/// Supplies the objects that a pod refers to, and hears what becomes of the pod.
///
/// The two reporting methods are called from the lifecycle and must not block.
#[async_trait]
pub trait Origin: Send + Sync {
    /// Looks up a ConfigMap. `None` means that it does not exist.
    async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<ConfigMap>>;

    /// Looks up a Secret. `None` means that it does not exist.
    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>>;

    /// Returns a valid service account token. Asked at every volume refresh, so cache it.
    async fn token(&self, pod: &Pod, projection: &ServiceAccountTokenProjection) -> Result<String>;

    /// Returns the runtime handler that a RuntimeClass names.
    async fn runtime_handler(&self, class: &str) -> Result<String>;

    /// Returns the variables that announce Services to the pod's containers.
    async fn service_env(&self, pod: &Pod) -> Result<Vec<(String, String)>>;

    /// The pod's status has changed.
    fn status(&self, pod: &Pod, status: &PodStatus);

    /// Something happened that the pod's owner may want to know.
    fn event(&self, pod: &Pod, event: &PodEvent);
}

/// One line of `kubectl describe pod`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodEvent {
    /// Whether something went wrong.
    pub warning: bool,
    /// One word in the kubelet's vocabulary, such as `Pulled` or `BackOff`.
    pub reason: &'static str,
    /// The detail, for people.
    pub message: String,
    /// The container concerned, if the event is not about the whole pod.
    pub container: Option<String>,
}

impl PodEvent {
    /// An event in the ordinary course of things.
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { warning: false, reason, message: message.into(), container: None }
    }

    /// An event that reports a fault.
    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    /// Names the container concerned.
    pub fn with_container(mut self, name: &str) -> Self {
        self.container = Some(name.to_owned());
        self
    }
}

/// A pod that should run, with the origin that asked for it: the sync loop's spec type.
#[derive(Clone)]
pub struct DesiredPod {
    /// The pod as its origin last gave it.
    pub pod: Arc<Pod>,
    /// Who asked for it.
    pub origin: Arc<dyn Origin>,
}

impl DesiredPod {
    /// Pairs a pod with its origin.
    pub fn new(pod: Pod, origin: Arc<dyn Origin>) -> Self {
        Self { pod: Arc::new(pod), origin }
    }

    /// The key under which the sync loop knows the pod.
    pub fn uid(&self) -> PodUid {
        self.pod.uid().into()
    }

    /// Whether the pod comes from a manifest: only an API server sets a creation time.
    pub fn is_static(&self) -> bool {
        self.pod.metadata.creation_timestamp.is_none()
    }

    /// The time that the pod has to stop, if it is marked for deletion.
    pub fn deletion_grace(&self) -> Option<Duration> {
        self.pod.metadata.deletion_timestamp.as_ref()?;
        let given = self.pod.metadata.deletion_grace_period_seconds;
        Some(given.map_or_else(|| self.pod.grace(), spec::seconds))
    }
}

/// Equal unless the difference calls for a sync. The agent's own status updates come back
/// through the watch, and must not count.
impl PartialEq for DesiredPod {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.pod, &other.pod);
        ours.spec == theirs.spec
            && ours.metadata.labels == theirs.metadata.labels
            && ours.metadata.annotations == theirs.metadata.annotations
            && self.deletion_grace() == other.deletion_grace()
            && ours.closed_gates().eq(theirs.closed_gates())
    }
}

/// Shows the name alone, because a spec holds environment values.
impl fmt::Debug for DesiredPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DesiredPod({})", self.pod.full_name())
    }
}

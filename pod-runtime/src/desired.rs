//! What a source of pods hands to the loop.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cri_api::PodUid;
use k8s_openapi::api::core::v1::Pod;

use crate::sink::StatusSink;
use crate::source::{NoObjects, ObjectSource};
use crate::spec::{self, ParsedPod, PodExt};

/// A pod that should run: the sync loop's spec type.
#[derive(Clone)]
#[non_exhaustive]
pub struct DesiredPod {
    /// The pod as its source last gave it.
    pub pod: Arc<ParsedPod>,
    /// Where its ConfigMaps and the like come from.
    pub objects: Arc<dyn ObjectSource>,
    /// A sink for this pod alone. The builder's sinks are told of it too.
    pub sink: Option<Arc<dyn StatusSink>>,
}

impl DesiredPod {
    /// A pod that refers to no object. It needs a name and a UID.
    pub fn new(pod: impl Into<Arc<Pod>>) -> Self {
        Self { pod: Arc::new(ParsedPod::new(pod)), objects: Arc::new(NoObjects), sink: None }
    }

    /// Sets where the objects that it refers to come from.
    #[must_use]
    pub fn with_objects(self, objects: Arc<dyn ObjectSource>) -> Self {
        Self { objects, ..self }
    }

    /// Adds a sink for this pod's statuses and events.
    #[must_use]
    pub fn with_sink(self, sink: Arc<dyn StatusSink>) -> Self {
        Self { sink: Some(sink), ..self }
    }

    /// A newer version of the pod, with the same objects and sink.
    #[must_use]
    pub fn with_pod(self, pod: impl Into<Arc<Pod>>) -> Self {
        Self { pod: Arc::new(ParsedPod::new(pod)), ..self }
    }

    /// The key under which the sync loop knows the pod.
    pub fn uid(&self) -> PodUid {
        self.pod.uid().into()
    }

    /// The time that the pod has to stop, if it is marked for deletion.
    pub fn deletion_grace(&self) -> Option<Duration> {
        self.pod.metadata.deletion_timestamp.as_ref()?;
        let seconds = self.pod.metadata.deletion_grace_period_seconds;
        Some(seconds.map_or_else(|| self.pod.termination_grace_period(), spec::seconds))
    }
}

/// Equal unless the difference calls for a sync. The agent's own status updates come back
/// through the watch, and must not count.
impl PartialEq for DesiredPod {
    fn eq(&self, other: &Self) -> bool {
        let ours = &self.pod;
        let theirs = &other.pod;
        ours.spec == theirs.spec
            && ours.metadata.labels == theirs.metadata.labels
            && ours.metadata.annotations == theirs.metadata.annotations
            && self.deletion_grace() == other.deletion_grace()
            && ours.unmet_readiness_gates().eq(theirs.unmet_readiness_gates())
    }
}

/// Shows the name alone, because a spec holds environment values.
impl fmt::Debug for DesiredPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DesiredPod({})", self.pod.full_name())
    }
}

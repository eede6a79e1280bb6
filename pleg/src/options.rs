//! Which events a subscriber gets.

use std::collections::BTreeMap;

use cri_api::PodUid;

use crate::event::EventKind;
use crate::status::Pod;

/// What a subscriber wants. By default, every event from now on. All filters must match.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) replay: bool,
    pub(crate) buffer: usize,
    uid: Option<PodUid>,
    namespace: Option<String>,
    labels: BTreeMap<String, String>,
    kinds: Option<Vec<EventKind>>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// Every event from now on.
    pub fn new() -> Self {
        let labels = BTreeMap::new();
        Self { replay: false, buffer: 4096, uid: None, namespace: None, labels, kinds: None }
    }

    /// Whether to begin with one event for each sandbox and container that is already known:
    /// `Started` if it runs, `Died` if it has ended, and otherwise `Changed`. Live events follow
    /// with no gap and no repeat. The replay does not count against the buffer.
    ///
    /// A new engine reports everything that it finds, so without a replay an early subscriber
    /// may still hear of some things that were there before.
    pub fn replay(mut self, replay: bool) -> Self {
        self.replay = replay;
        self
    }

    /// How many unread events are held before they give way to an
    /// [`Update::Lagged`](crate::Update::Lagged). The default is 4,096, and the least is 1. They
    /// also give way beyond 16 MiB.
    pub fn buffer(mut self, events: usize) -> Self {
        self.buffer = events.max(1);
        self
    }

    /// Only this pod.
    pub fn pod_uid(mut self, uid: impl Into<PodUid>) -> Self {
        self.uid = Some(uid.into());
        self
    }

    /// Only pods in this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Only pods that have this among their [labels](Pod::labels). Can be called for several.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Only events of these kinds.
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = EventKind>) -> Self {
        self.kinds = Some(kinds.into_iter().collect());
        self
    }

    pub(crate) fn wants_pod(&self, pod: &Pod) -> bool {
        self.uid.as_ref().is_none_or(|uid| *uid == pod.uid)
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && self.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    pub(crate) fn wants_kind(&self, kind: EventKind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }
}

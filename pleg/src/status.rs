//! What is known about one pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use cri_api::v1::{
    self, ContainerState, ContainerStatus, PodSandboxMetadata, PodSandboxState, PodSandboxStatus,
};
use cri_api::{ContainerId, PodUid, SandboxId, labels};

/// A pod's identity, taken from the first of its sandboxes that was seen.
///
/// `Display` gives `namespace/name`, with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Pod {
    /// The uid in the sandbox's metadata, or the sandbox's id if it has none.
    pub uid: PodUid,
    /// The pod's name.
    pub name: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The sandbox's labels.
    pub labels: BTreeMap<String, String>,
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.namespace.escape_debug(), self.name.escape_debug()))
    }
}

impl Pod {
    /// A pod of which only the uid is known.
    pub fn new(uid: impl Into<PodUid>) -> Self {
        Self {
            uid: uid.into(),
            name: String::new(),
            namespace: String::new(),
            labels: BTreeMap::new(),
        }
    }

    pub(crate) fn of_sandbox(
        id: &str,
        metadata: &PodSandboxMetadata,
        labels: &BTreeMap<String, String>,
    ) -> Self {
        Self {
            uid: if metadata.uid.is_empty() { id } else { &metadata.uid }.into(),
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            labels: labels.clone(),
        }
    }

    /// The pod of a container whose sandbox the runtime does not list.
    pub(crate) fn of_orphan(container: &v1::Container) -> Self {
        let label = |key| container.labels.get(key).filter(|value| !value.is_empty());
        let uid = label(labels::POD_UID).unwrap_or(&container.pod_sandbox_id);
        Self {
            uid: uid.into(),
            name: label(labels::POD_NAME).cloned().unwrap_or_default(),
            namespace: label(labels::POD_NAMESPACE).cloned().unwrap_or_default(),
            labels: container.labels.clone(),
        }
    }
}

/// A sandbox as it was last inspected.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Sandbox {
    /// The sandbox's id.
    pub id: SandboxId,
    /// The runtime's whole answer.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_with::arc"))]
    pub status: Arc<PodSandboxStatus>,
}

impl Sandbox {
    /// Wraps a runtime's answer.
    pub fn new(status: PodSandboxStatus) -> Self {
        Self { id: status.id.as_str().into(), status: Arc::new(status) }
    }

    /// Whether the sandbox can run containers.
    pub fn is_ready(&self) -> bool {
        self.status.state == PodSandboxState::Ready
    }

    /// How many sandboxes the pod had before this one.
    pub fn attempt(&self) -> u32 {
        self.status.metadata().attempt
    }

    /// The sandbox's addresses, the primary one first. Any that do not parse are left out.
    pub fn ips(&self) -> Vec<IpAddr> {
        let network = self.status.network();
        let additional = network.additional_ips.iter().map(|address| &address.ip);
        std::iter::once(&network.ip).chain(additional).filter_map(|ip| ip.parse().ok()).collect()
    }

    /// A sort key that puts the newest first. It compares attempts before creation times, because
    /// the runtime's clock can step backwards.
    pub(crate) fn newest_first(&self) -> impl Ord + use<> {
        Reverse((self.attempt(), self.status.created_at, self.id.clone()))
    }
}

/// A container as it was last inspected.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Container {
    /// The container's id.
    pub id: ContainerId,
    /// The sandbox that holds it.
    pub sandbox_id: SandboxId,
    /// The runtime's whole answer.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_with::arc"))]
    pub status: Arc<ContainerStatus>,
}

impl Container {
    /// Wraps a runtime's answer.
    pub fn new(sandbox_id: impl Into<SandboxId>, status: ContainerStatus) -> Self {
        Self {
            id: status.id.as_str().into(),
            sandbox_id: sandbox_id.into(),
            status: Arc::new(status),
        }
    }

    /// The container's name within its pod.
    pub fn name(&self) -> &str {
        &self.status.metadata().name
    }

    /// How many containers of this name the pod had before this one.
    pub fn attempt(&self) -> u32 {
        self.status.metadata().attempt
    }

    /// The container's state.
    pub fn state(&self) -> ContainerState {
        self.status.state
    }

    /// How the container ended, if it was seen to.
    pub fn exit(&self) -> Option<Exit> {
        (self.state() == ContainerState::Exited).then(|| Exit {
            code: self.status.exit_code,
            reason: self.status.reason.clone(),
            finished_at: cri_api::time::from_nanos(self.status.finished_at),
        })
    }

    /// Sorts like [`Sandbox::newest_first`].
    pub(crate) fn newest_first(&self) -> impl Ord + use<> {
        Reverse((self.attempt(), self.status.created_at, self.id.clone()))
    }
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Exit {
    /// The exit code, or 128 plus the number of the signal that ended it.
    pub code: i32,
    /// The runtime's word for it, such as those in [`cri_api::reasons`].
    pub reason: String,
    /// When it ended, by the runtime's clock.
    #[cfg_attr(feature = "serde", serde(default, with = "cri_api::time::rfc3339::option"))]
    pub finished_at: Option<SystemTime>,
}

/// Everything known about one pod.
///
/// Lists are sorted newest first: by attempt, then by creation time. The `with_` methods build
/// statuses for the tests of code that consumes them.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PodStatus {
    /// Which pod this is.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_with::arc"))]
    pub pod: Arc<Pod>,
    /// The sandboxes that the runtime has, ready or not.
    pub sandboxes: Vec<Sandbox>,
    /// The containers that the runtime has, in any state and any of the sandboxes.
    pub containers: Vec<Container>,
    /// For each name, the newest container that the runtime no longer has, as last seen.
    ///
    /// One that vanished before its exit was seen has the state `Unknown`.
    pub removed: Vec<Container>,
    /// The addresses of the newest sandbox if it is ready, or else the last that the pod had.
    pub ips: Vec<IpAddr>,
}

impl PodStatus {
    /// The status of a pod that has nothing in the runtime.
    pub fn new(uid: impl Into<PodUid>) -> Self {
        Self::empty(Arc::new(Pod::new(uid)))
    }

    pub(crate) fn empty(pod: Arc<Pod>) -> Self {
        Self { pod, sandboxes: vec![], containers: vec![], removed: vec![], ips: vec![] }
    }

    /// Adds a sandbox.
    #[must_use]
    pub fn with_sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandboxes.push(sandbox);
        self.sandboxes.sort_by_key(Sandbox::newest_first);
        self.update_ips();
        self
    }

    /// Adds a container.
    #[must_use]
    pub fn with_container(mut self, container: Container) -> Self {
        self.containers.push(container);
        self.containers.sort_by_key(Container::newest_first);
        self
    }

    /// Adds a container that the runtime no longer has, unless a newer one has its name.
    #[must_use]
    pub fn with_removed(mut self, container: Container) -> Self {
        self.add_removed(container);
        self
    }

    /// The pod's uid.
    pub fn uid(&self) -> &PodUid {
        &self.pod.uid
    }

    /// Whether the runtime has no sandbox and no container of this pod.
    pub fn is_absent(&self) -> bool {
        self.sandboxes.is_empty() && self.containers.is_empty()
    }

    /// The newest sandbox.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.first()
    }

    /// The newest container of this name that the runtime has.
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name() == name)
    }

    /// The newest container of this name, even if the runtime no longer has it.
    pub fn last_known(&self, name: &str) -> Option<&Container> {
        let known = self.containers.iter().chain(&self.removed);
        known
            .filter(|container| container.name() == name)
            .min_by_key(|container| container.newest_first())
    }

    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        use cri_api::Message;
        let sandboxes = self.sandboxes.iter().map(|sandbox| sandbox.status.encoded_len());
        let containers = self.containers.iter().chain(&self.removed);
        let labels = self.pod.labels.iter().map(|(key, value)| key.len() + value.len());
        sandboxes.chain(containers.map(|it| it.status.encoded_len())).chain(labels).sum()
    }

    pub(crate) fn add_removed(&mut self, container: Container) {
        match self.removed.iter_mut().find(|old| old.name() == container.name()) {
            Some(old) if container.newest_first() <= old.newest_first() => *old = container,
            Some(_) => return,
            None => self.removed.push(container),
        }
        self.removed.sort_by_key(Container::newest_first);
        self.removed.truncate(crate::limits::REMOVED_NAMES_PER_POD);
    }

    /// Like the kubelet's `getPodIPs`, this keeps the last addresses after the sandbox has stopped.
    pub(crate) fn update_ips(&mut self) {
        let Some(sandbox) = self.sandbox() else { return };
        if sandbox.is_ready() || self.ips.is_empty() {
            self.ips = sandbox.ips();
        }
    }
}

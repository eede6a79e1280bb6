//! Replies after checking: typed ids and times, and no `Option` around what must be there.
//!
//! Items of a list need only an id, so that one odd container cannot hide the others. A status has
//! to pass the kubelet's `verifyContainerStatus` or `verifySandboxStatus`, and be in a state that
//! this version knows.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use cri_api::time::from_nanos;
use cri_api::v1::{self, ContainerState, PodSandboxState};
use cri_api::{
    ContainerId, Error, ErrorKind, ImageId, PodUid, Result, SandboxId, conditions, labels,
};

pub(crate) fn missing(field: &str) -> Error {
    Error::new(ErrorKind::MalformedReply, format!("the reply lacks `{field}`"))
}

pub(crate) fn required(field: &str, text: String) -> Result<String> {
    if text.is_empty() { Err(missing(field)) } else { Ok(text) }
}

fn image_id(text: String) -> Option<ImageId> {
    (!text.is_empty()).then(|| text.into())
}

fn unknown_state(number: i32) -> Error {
    Error::new(
        ErrorKind::MalformedReply,
        format!("the reply has the unknown state number {number}"),
    )
}

/// Which pod something belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PodIdentity {
    /// The pod's name.
    pub name: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's UID.
    pub uid: PodUid,
}

impl PodIdentity {
    pub(crate) fn from_metadata(metadata: v1::PodSandboxMetadata) -> Self {
        Self { name: metadata.name, namespace: metadata.namespace, uid: metadata.uid.into() }
    }

    fn from_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        Some(Self {
            name: labels.get(labels::POD_NAME)?.clone(),
            namespace: labels.get(labels::POD_NAMESPACE)?.clone(),
            uid: labels.get(labels::POD_UID)?.into(),
        })
    }
}

/// Writes `namespace/name`.
impl std::fmt::Display for PodIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{}/{}", self.namespace, self.name))
    }
}

/// A container in a list. What the runtime left out is empty.
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Container {
    /// The full id.
    pub id: ContainerId,
    /// The sandbox that it is in.
    pub sandbox_id: SandboxId,
    /// Its name within the pod.
    pub name: String,
    /// How many containers of this name came before it.
    pub attempt: u32,
    /// The image as it was asked for.
    pub image: v1::ImageSpec,
    /// The image in use, by digest or id.
    pub image_ref: String,
    /// The image's id on this node. Older runtimes do not report it.
    pub image_id: Option<ImageId>,
    /// `Unrecognized` if the runtime is newer than this crate.
    pub state: ContainerState,
    /// When it was created.
    #[cfg_attr(feature = "serde", serde(with = "cri_api::time::rfc3339"))]
    pub created_at: SystemTime,
    /// The labels that it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations that it was created with.
    pub annotations: BTreeMap<String, String>,
}

impl Container {
    /// Its pod, from the labels that the kubelet sets. [`Client::container_pod`](crate::Client::container_pod)
    /// needs no labels.
    pub fn pod(&self) -> Option<PodIdentity> {
        PodIdentity::from_labels(&self.labels)
    }
}

impl TryFrom<v1::Container> for Container {
    type Error = Error;

    fn try_from(item: v1::Container) -> Result<Self> {
        let metadata = item.metadata.unwrap_or_default();
        Ok(Self {
            id: required("containers.id", item.id)?.into(),
            sandbox_id: item.pod_sandbox_id.into(),
            name: metadata.name,
            attempt: metadata.attempt,
            image: item.image.unwrap_or_default(),
            image_ref: item.image_ref,
            image_id: image_id(item.image_id),
            state: item.state,
            created_at: from_nanos(item.created_at).unwrap_or(UNIX_EPOCH),
            labels: item.labels,
            annotations: item.annotations,
        })
    }
}

/// All that the runtime reports about one container.
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ContainerStatus {
    /// The full id.
    pub id: ContainerId,
    /// Its name within the pod.
    pub name: String,
    /// How many containers of this name came before it.
    pub attempt: u32,
    /// Never `Unrecognized`.
    pub state: ContainerState,
    /// When it was created.
    #[cfg_attr(feature = "serde", serde(with = "cri_api::time::rfc3339"))]
    pub created_at: SystemTime,
    /// When it started, if it has.
    #[cfg_attr(feature = "serde", serde(default, with = "cri_api::time::rfc3339::option"))]
    pub started_at: Option<SystemTime>,
    /// When it exited, if it has.
    #[cfg_attr(feature = "serde", serde(default, with = "cri_api::time::rfc3339::option"))]
    pub finished_at: Option<SystemTime>,
    /// Present once it has exited.
    pub exit_code: Option<i32>,
    /// One word on why it is in this state; see [`cri_api::reasons`].
    pub reason: String,
    /// The same for people.
    pub message: String,
    /// The image as it was asked for.
    pub image: v1::ImageSpec,
    /// The image in use, by digest or id.
    pub image_ref: String,
    /// The image's id on this node. Older runtimes do not report it.
    pub image_id: Option<ImageId>,
    /// The labels that it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations that it was created with.
    pub annotations: BTreeMap<String, String>,
    /// What is mounted into it.
    pub mounts: Vec<v1::Mount>,
    /// Its log file on the host, if it has one.
    pub log_path: Option<PathBuf>,
    /// Its limits, if the runtime reports them.
    pub resources: Option<v1::ContainerResources>,
    /// The user that it started as, if the runtime reports it.
    pub user: Option<v1::ContainerUser>,
    /// The signal that asks it to stop.
    pub stop_signal: v1::Signal,
}

impl ContainerStatus {
    /// Its pod, from the labels that the kubelet sets.
    pub fn pod(&self) -> Option<PodIdentity> {
        PodIdentity::from_labels(&self.labels)
    }
}

impl TryFrom<v1::ContainerStatus> for ContainerStatus {
    type Error = Error;

    fn try_from(status: v1::ContainerStatus) -> Result<Self> {
        if let ContainerState::Unrecognized(_) = status.state {
            return Err(unknown_state(status.state.number()));
        }
        let metadata = status.metadata.unwrap_or_default();
        Ok(Self {
            id: required("status.id", status.id)?.into(),
            name: required("status.metadata.name", metadata.name)?,
            attempt: metadata.attempt,
            state: status.state,
            created_at: from_nanos(status.created_at)
                .ok_or_else(|| missing("status.created_at"))?,
            started_at: from_nanos(status.started_at),
            finished_at: from_nanos(status.finished_at),
            exit_code: (status.state == ContainerState::Exited).then_some(status.exit_code),
            reason: status.reason,
            message: status.message,
            image: status
                .image
                .filter(|spec| !spec.image.is_empty())
                .ok_or_else(|| missing("status.image.image"))?,
            image_ref: required("status.image_ref", status.image_ref)?,
            image_id: image_id(status.image_id),
            labels: status.labels,
            annotations: status.annotations,
            mounts: status.mounts,
            log_path: (!status.log_path.is_empty()).then(|| status.log_path.into()),
            resources: status.resources,
            user: status.user,
            stop_signal: status.stop_signal,
        })
    }
}

/// A pod sandbox in a list. What the runtime left out is empty.
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Sandbox {
    /// The full id.
    pub id: SandboxId,
    /// The pod that it is for.
    pub pod: PodIdentity,
    /// How many sandboxes the pod had before it.
    pub attempt: u32,
    /// `Unrecognized` if the runtime is newer than this crate.
    pub state: PodSandboxState,
    /// When it was created.
    #[cfg_attr(feature = "serde", serde(with = "cri_api::time::rfc3339"))]
    pub created_at: SystemTime,
    /// The labels that it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations that it was created with.
    pub annotations: BTreeMap<String, String>,
    /// Empty for the default handler.
    pub runtime_handler: String,
}

impl TryFrom<v1::PodSandbox> for Sandbox {
    type Error = Error;

    fn try_from(item: v1::PodSandbox) -> Result<Self> {
        let metadata = item.metadata.unwrap_or_default();
        Ok(Self {
            id: required("items.id", item.id)?.into(),
            attempt: metadata.attempt,
            pod: PodIdentity::from_metadata(metadata),
            state: item.state,
            created_at: from_nanos(item.created_at).unwrap_or(UNIX_EPOCH),
            labels: item.labels,
            annotations: item.annotations,
            runtime_handler: item.runtime_handler,
        })
    }
}

/// All that the runtime reports about one pod sandbox.
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SandboxStatus {
    /// The full id.
    pub id: SandboxId,
    /// The pod that it is for.
    pub pod: PodIdentity,
    /// How many sandboxes the pod had before it.
    pub attempt: u32,
    /// Never `Unrecognized`.
    pub state: PodSandboxState,
    /// When it was created.
    #[cfg_attr(feature = "serde", serde(with = "cri_api::time::rfc3339"))]
    pub created_at: SystemTime,
    /// Its addresses, the primary one first. Empty on the host's network and after a stop.
    pub ips: Vec<IpAddr>,
    /// Which Linux namespaces it shares with the node, if the runtime reports that.
    pub namespaces: Option<v1::NamespaceOption>,
    /// The labels that it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations that it was created with.
    pub annotations: BTreeMap<String, String>,
    /// Empty for the default handler.
    pub runtime_handler: String,
}

impl TryFrom<v1::PodSandboxStatus> for SandboxStatus {
    type Error = Error;

    fn try_from(status: v1::PodSandboxStatus) -> Result<Self> {
        if let PodSandboxState::Unrecognized(_) = status.state {
            return Err(unknown_state(status.state.number()));
        }
        let metadata = status.metadata.unwrap_or_default();
        let network = status.network.unwrap_or_default();
        let ips = std::iter::once(network.ip)
            .chain(network.additional_ips.into_iter().map(|extra| extra.ip));
        let parse = |ip: String| {
            ip.parse().map_err(|_| {
                Error::new(ErrorKind::MalformedReply, format!("{ip:?} is not an IP address"))
            })
        };
        Ok(Self {
            id: required("status.id", status.id)?.into(),
            pod: PodIdentity {
                name: required("status.metadata.name", metadata.name)?,
                namespace: required("status.metadata.namespace", metadata.namespace)?,
                uid: required("status.metadata.uid", metadata.uid)?.into(),
            },
            attempt: metadata.attempt,
            state: status.state,
            created_at: from_nanos(status.created_at)
                .ok_or_else(|| missing("status.created_at"))?,
            ips: ips.filter(|ip| !ip.is_empty()).map(parse).collect::<Result<_>>()?,
            namespaces: status.linux.and_then(|linux| linux.namespaces?.options),
            labels: status.labels,
            annotations: status.annotations,
            runtime_handler: status.runtime_handler,
        })
    }
}

/// An image on the node.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Image {
    /// Its id on this node.
    pub id: ImageId,
    /// Its names with tags.
    pub repo_tags: Vec<String>,
    /// Its names with digests.
    pub repo_digests: Vec<String>,
    /// Its size in bytes.
    pub size: u64,
    /// The user that it runs as, if that is a number.
    pub uid: Option<i64>,
    /// The user that it runs as, if that is a name.
    pub username: Option<String>,
    /// Its annotations and runtime handler.
    pub spec: v1::ImageSpec,
    /// Whether garbage collection should leave it alone.
    pub pinned: bool,
}

impl TryFrom<v1::Image> for Image {
    type Error = Error;

    fn try_from(image: v1::Image) -> Result<Self> {
        Ok(Self {
            id: required("image.id", image.id)?.into(),
            repo_tags: image.repo_tags,
            repo_digests: image.repo_digests,
            size: image.size,
            uid: image.uid.map(|uid| uid.value),
            username: Some(image.username).filter(|name| !name.is_empty()),
            spec: image.spec.unwrap_or_default(),
            pinned: image.pinned,
        })
    }
}

/// The runtime's health and abilities.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RuntimeStatus {
    /// At least two conditions.
    pub conditions: Vec<v1::RuntimeCondition>,
    /// The runtime handlers. Older runtimes list none.
    pub handlers: Vec<v1::RuntimeHandler>,
    /// What every handler supports.
    pub features: v1::RuntimeFeatures,
}

impl RuntimeStatus {
    /// The condition of this type; see [`cri_api::conditions`].
    pub fn condition(&self, name: &str) -> Option<&v1::RuntimeCondition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// Whether the runtime can run containers.
    pub fn is_runtime_ready(&self) -> bool {
        self.condition(conditions::RUNTIME_READY).is_some_and(|condition| condition.status)
    }

    /// Whether it can give pods a network.
    pub fn is_network_ready(&self) -> bool {
        self.condition(conditions::NETWORK_READY).is_some_and(|condition| condition.status)
    }
}

impl TryFrom<v1::StatusResponse> for RuntimeStatus {
    type Error = Error;

    fn try_from(reply: v1::StatusResponse) -> Result<Self> {
        let conditions = reply.status.unwrap_or_default().conditions;
        if conditions.len() < 2 {
            return Err(Error::new(
                ErrorKind::MalformedReply,
                "the reply has fewer than two `status.conditions`",
            ));
        }
        Ok(Self {
            conditions,
            handlers: reply.runtime_handlers,
            features: reply.features.unwrap_or_default(),
        })
    }
}

// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// Asks for a checkpoint of a running pod.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CheckpointPodRequest {
    /// The sandbox.
    pub pod_sandbox_id: String,
    /// Where the files go: an empty directory that the caller has made, by its absolute path. A
    /// failure leaves it empty.
    pub output_path: String,
    /// Which containers to save: one or more of the sandbox's running ones, each named once.
    pub container_ids: Vec<String>,
    /// Settings of the runtime's own, never secret. One that it does not know fails the call.
    pub options: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl CheckpointPodRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            output_path: <String>::new(),
            container_ids: Vec::new(),
            options: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`output_path`](#structfield.output_path).
    #[must_use]
    pub fn with_output_path(mut self, value: impl Into<String>) -> Self {
        self.output_path = value.into();
        self
    }

    /// Sets [`container_ids`](#structfield.container_ids).
    #[must_use]
    pub fn with_container_ids(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.container_ids = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`options`](#structfield.options).
    #[must_use]
    pub fn with_options(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.options = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(CheckpointPodRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 output_path "output_path" if_set,
    3 container_ids "container_ids" if_set,
    4 options "options" if_set,
});

/// The checkpoint is in the directory that the request named.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CheckpointPodResponse {
    unknown_fields: UnknownFields,
}

impl CheckpointPodResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(CheckpointPodResponse {
});

/// Asks for a pod to be rebuilt from a checkpoint.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RestorePodRequest {
    /// The directory that `CheckpointPod` filled, by its absolute path. It is only read.
    pub checkpoint_path: String,
    /// The new sandbox, which has its own uid, cgroup parent and log directory.
    pub config: Option<PodSandboxConfig>,
    /// Which handler runs the pod. Empty means the default, and an unknown one fails the call.
    pub runtime_handler: String,
    /// Settings of the runtime's own, never secret. One that it does not know fails the call.
    pub options: BTreeMap<String, String>,
    /// One config for each saved container, matched by name. Processes and files come from the
    /// checkpoint; what surrounds them, such as mounts, limits and logs, comes from here.
    pub container_configs: Vec<ContainerConfig>,
    unknown_fields: UnknownFields,
}

impl RestorePodRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            checkpoint_path: <String>::new(),
            config: None,
            runtime_handler: <String>::new(),
            options: BTreeMap::new(),
            container_configs: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`checkpoint_path`](#structfield.checkpoint_path).
    #[must_use]
    pub fn with_checkpoint_path(mut self, value: impl Into<String>) -> Self {
        self.checkpoint_path = value.into();
        self
    }

    /// Sets [`config`](#structfield.config).
    #[must_use]
    pub fn with_config(mut self, value: impl Into<PodSandboxConfig>) -> Self {
        self.config = Some(value.into());
        self
    }

    /// Reads [`config`](#structfield.config), or an empty message if it is absent.
    pub fn config(&self) -> &PodSandboxConfig {
        static EMPTY: PodSandboxConfig = PodSandboxConfig::new();
        self.config.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`runtime_handler`](#structfield.runtime_handler).
    #[must_use]
    pub fn with_runtime_handler(mut self, value: impl Into<String>) -> Self {
        self.runtime_handler = value.into();
        self
    }

    /// Sets [`options`](#structfield.options).
    #[must_use]
    pub fn with_options(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.options = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`container_configs`](#structfield.container_configs).
    #[must_use]
    pub fn with_container_configs(mut self, value: impl IntoIterator<Item = impl Into<ContainerConfig>>) -> Self {
        self.container_configs = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(RestorePodRequest {
    1 checkpoint_path "checkpoint_path" if_set,
    2 config "config" if_set,
    3 runtime_handler "runtime_handler" if_set,
    4 options "options" if_set,
    5 container_configs "container_configs" if_set,
});

/// A container that `RestorePod` has created.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RestoredContainer {
    /// The name in its config's metadata.
    pub name: String,
    /// Its new id.
    pub container_id: String,
    unknown_fields: UnknownFields,
}

impl RestoredContainer {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            container_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }
}

message!(RestoredContainer {
    1 name "name" if_set,
    2 container_id "container_id" if_set,
});

/// What `RestorePod` has created.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RestorePodResponse {
    /// The new sandbox.
    pub pod_sandbox_id: String,
    /// One entry for each config in the request. None has started.
    pub restored_containers: Vec<RestoredContainer>,
    unknown_fields: UnknownFields,
}

impl RestorePodResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            restored_containers: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`restored_containers`](#structfield.restored_containers).
    #[must_use]
    pub fn with_restored_containers(mut self, value: impl IntoIterator<Item = impl Into<RestoredContainer>>) -> Self {
        self.restored_containers = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(RestorePodResponse {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 restored_containers "restored_containers" if_set,
});

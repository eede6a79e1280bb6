// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// What happened to a container or sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContainerEventType {
    /// It was created.
    #[default]
    Created,
    /// It started.
    Started,
    /// It ended.
    Stopped,
    /// It was removed.
    Deleted,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(ContainerEventType "" {
    0 Created "CONTAINER_CREATED_EVENT",
    1 Started "CONTAINER_STARTED_EVENT",
    2 Stopped "CONTAINER_STOPPED_EVENT",
    3 Deleted "CONTAINER_DELETED_EVENT",
});

/// Asks about one sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStatusRequest {
    /// The sandbox's id, or a prefix that fits no other.
    pub pod_sandbox_id: String,
    /// Fill `info` in the reply too.
    pub verbose: bool,
    unknown_fields: UnknownFields,
}

impl PodSandboxStatusRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            verbose: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`verbose`](#structfield.verbose).
    #[must_use]
    pub fn with_verbose(mut self, value: bool) -> Self {
        self.verbose = value;
        self
    }
}

message!(PodSandboxStatusRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 verbose "verbose" if_set,
});

/// The present state of one sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStatusResponse {
    /// The sandbox.
    pub status: Option<PodSandboxStatus>,
    /// Debugging data, each value a JSON text. Empty unless `verbose` was set.
    pub info: BTreeMap<String, String>,
    /// All its containers if `timestamp` is set; otherwise meaningless.
    pub containers_statuses: Vec<ContainerStatus>,
    /// When `containers_statuses` was read, in Unix nanoseconds. Zero if it was not.
    pub timestamp: i64,
    unknown_fields: UnknownFields,
}

impl PodSandboxStatusResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            status: None,
            info: BTreeMap::new(),
            containers_statuses: Vec::new(),
            timestamp: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`status`](#structfield.status).
    #[must_use]
    pub fn with_status(mut self, value: impl Into<PodSandboxStatus>) -> Self {
        self.status = Some(value.into());
        self
    }

    /// Reads [`status`](#structfield.status), or an empty message if it is absent.
    pub fn status(&self) -> &PodSandboxStatus {
        static EMPTY: PodSandboxStatus = PodSandboxStatus::new();
        self.status.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`info`](#structfield.info).
    #[must_use]
    pub fn with_info(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.info = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`containers_statuses`](#structfield.containers_statuses).
    #[must_use]
    pub fn with_containers_statuses(mut self, value: impl IntoIterator<Item = impl Into<ContainerStatus>>) -> Self {
        self.containers_statuses = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }
}

message!(PodSandboxStatusResponse {
    1 status "status" if_set,
    2 info "info" keys,
    3 containers_statuses "containers_statuses" if_set,
    4 timestamp "timestamp" if_set,
});

/// Asks about one container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStatusRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    /// Fill `info` in the reply too.
    pub verbose: bool,
    unknown_fields: UnknownFields,
}

impl ContainerStatusRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            verbose: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`verbose`](#structfield.verbose).
    #[must_use]
    pub fn with_verbose(mut self, value: bool) -> Self {
        self.verbose = value;
        self
    }
}

message!(ContainerStatusRequest {
    1 container_id "container_id" if_set,
    2 verbose "verbose" if_set,
});

/// The present state of one container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStatusResponse {
    /// The container.
    pub status: Option<ContainerStatus>,
    /// Debugging data, each value a JSON text. Empty unless `verbose` was set. By custom the key
    /// `info` holds an object with the host `pid`.
    pub info: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl ContainerStatusResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            status: None,
            info: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`status`](#structfield.status).
    #[must_use]
    pub fn with_status(mut self, value: impl Into<ContainerStatus>) -> Self {
        self.status = Some(value.into());
        self
    }

    /// Reads [`status`](#structfield.status), or an empty message if it is absent.
    pub fn status(&self) -> &ContainerStatus {
        static EMPTY: ContainerStatus = ContainerStatus::new();
        self.status.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`info`](#structfield.info).
    #[must_use]
    pub fn with_info(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.info = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(ContainerStatusResponse {
    1 status "status" if_set,
    2 info "info" keys,
});

/// Subscribes to lifecycle changes from now on. Missed ones cannot be asked for.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct GetEventsRequest {
    unknown_fields: UnknownFields,
}

impl GetEventsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(GetEventsRequest {
});

/// One change, sent after it took effect.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerEventResponse {
    /// The container that changed, or the sandbox's id if the sandbox did.
    pub container_id: String,
    /// What happened.
    pub container_event_type: ContainerEventType,
    /// When the event was made, in Unix nanoseconds.
    pub created_at: i64,
    /// The sandbox concerned. A kubelet ignores an event without it.
    pub pod_sandbox_status: Option<PodSandboxStatus>,
    /// Every container now in that sandbox.
    pub containers_statuses: Vec<ContainerStatus>,
    unknown_fields: UnknownFields,
}

impl ContainerEventResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            container_event_type: ContainerEventType::from_number(0),
            created_at: 0,
            pod_sandbox_status: None,
            containers_statuses: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`container_event_type`](#structfield.container_event_type).
    #[must_use]
    pub fn with_container_event_type(mut self, value: ContainerEventType) -> Self {
        self.container_event_type = value;
        self
    }

    /// Sets [`created_at`](#structfield.created_at).
    #[must_use]
    pub fn with_created_at(mut self, value: i64) -> Self {
        self.created_at = value;
        self
    }

    /// Sets [`pod_sandbox_status`](#structfield.pod_sandbox_status).
    #[must_use]
    pub fn with_pod_sandbox_status(mut self, value: impl Into<PodSandboxStatus>) -> Self {
        self.pod_sandbox_status = Some(value.into());
        self
    }

    /// Reads [`pod_sandbox_status`](#structfield.pod_sandbox_status), or an empty message if it is absent.
    pub fn pod_sandbox_status(&self) -> &PodSandboxStatus {
        static EMPTY: PodSandboxStatus = PodSandboxStatus::new();
        self.pod_sandbox_status.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`containers_statuses`](#structfield.containers_statuses).
    #[must_use]
    pub fn with_containers_statuses(mut self, value: impl IntoIterator<Item = impl Into<ContainerStatus>>) -> Self {
        self.containers_statuses = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ContainerEventResponse {
    1 container_id "container_id" if_set,
    2 container_event_type "container_event_type" always,
    3 created_at "created_at" if_set,
    4 pod_sandbox_status "pod_sandbox_status" if_set,
    5 containers_statuses "containers_statuses" if_set,
});

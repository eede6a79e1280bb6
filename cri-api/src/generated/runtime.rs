// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// Who creates cgroups, and so how `cgroup_parent` is spelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CgroupDriver {
    /// systemd does; parents are slices.
    #[default]
    Systemd,
    /// The runtime writes to the cgroup filesystem; parents are paths.
    Cgroupfs,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(CgroupDriver "" {
    0 Systemd "SYSTEMD",
    1 Cgroupfs "CGROUPFS",
});

/// Asks who is behind the socket.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct VersionRequest {
    /// The caller's kubelet API version. Runtimes ignore it, and it may be empty.
    pub version: String,
    unknown_fields: UnknownFields,
}

impl VersionRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            version: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`version`](#structfield.version).
    #[must_use]
    pub fn with_version(mut self, value: impl Into<String>) -> Self {
        self.version = value.into();
        self
    }
}

message!(VersionRequest {
    1 version "version" if_set,
});

/// The identity of a runtime. Clients refuse a reply with any field empty.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct VersionResponse {
    /// The kubelet API version. A kubelet starts only on `0.1.0`.
    pub version: String,
    /// The product, such as `containerd`.
    pub runtime_name: String,
    /// The product's release, as a dotted version number.
    pub runtime_version: String,
    /// The CRI version spoken: `v1`.
    pub runtime_api_version: String,
    unknown_fields: UnknownFields,
}

impl VersionResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            version: <String>::new(),
            runtime_name: <String>::new(),
            runtime_version: <String>::new(),
            runtime_api_version: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`version`](#structfield.version).
    #[must_use]
    pub fn with_version(mut self, value: impl Into<String>) -> Self {
        self.version = value.into();
        self
    }

    /// Sets [`runtime_name`](#structfield.runtime_name).
    #[must_use]
    pub fn with_runtime_name(mut self, value: impl Into<String>) -> Self {
        self.runtime_name = value.into();
        self
    }

    /// Sets [`runtime_version`](#structfield.runtime_version).
    #[must_use]
    pub fn with_runtime_version(mut self, value: impl Into<String>) -> Self {
        self.runtime_version = value.into();
        self
    }

    /// Sets [`runtime_api_version`](#structfield.runtime_api_version).
    #[must_use]
    pub fn with_runtime_api_version(mut self, value: impl Into<String>) -> Self {
        self.runtime_api_version = value.into();
        self
    }
}

message!(VersionResponse {
    1 version "version" if_set,
    2 runtime_name "runtime_name" if_set,
    3 runtime_version "runtime_version" if_set,
    4 runtime_api_version "runtime_api_version" if_set,
});

/// Asks whether the runtime can run pods.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StatusRequest {
    /// Fill `info` in the reply too.
    pub verbose: bool,
    unknown_fields: UnknownFields,
}

impl StatusRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            verbose: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`verbose`](#structfield.verbose).
    #[must_use]
    pub fn with_verbose(mut self, value: bool) -> Self {
        self.verbose = value;
        self
    }
}

message!(StatusRequest {
    1 verbose "verbose" if_set,
});

/// The health and abilities of a runtime.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StatusResponse {
    /// The conditions that decide whether the node is ready.
    pub status: Option<RuntimeStatus>,
    /// Debugging data, each value a JSON text. Empty unless `verbose` was set.
    pub info: BTreeMap<String, String>,
    /// Every handler that a sandbox may name, each once.
    pub runtime_handlers: Vec<RuntimeHandler>,
    /// Abilities that hold for all handlers.
    pub features: Option<RuntimeFeatures>,
    unknown_fields: UnknownFields,
}

impl StatusResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            status: None,
            info: BTreeMap::new(),
            runtime_handlers: Vec::new(),
            features: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`status`](#structfield.status).
    #[must_use]
    pub fn with_status(mut self, value: impl Into<RuntimeStatus>) -> Self {
        self.status = Some(value.into());
        self
    }

    /// Reads [`status`](#structfield.status), or an empty message if it is absent.
    pub fn status(&self) -> &RuntimeStatus {
        static EMPTY: RuntimeStatus = RuntimeStatus::new();
        self.status.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`info`](#structfield.info).
    #[must_use]
    pub fn with_info(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.info = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`runtime_handlers`](#structfield.runtime_handlers).
    #[must_use]
    pub fn with_runtime_handlers(mut self, value: impl IntoIterator<Item = impl Into<RuntimeHandler>>) -> Self {
        self.runtime_handlers = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`features`](#structfield.features).
    #[must_use]
    pub fn with_features(mut self, value: impl Into<RuntimeFeatures>) -> Self {
        self.features = Some(value.into());
        self
    }

    /// Reads [`features`](#structfield.features), or an empty message if it is absent.
    pub fn features(&self) -> &RuntimeFeatures {
        static EMPTY: RuntimeFeatures = RuntimeFeatures::new();
        self.features.as_ref().unwrap_or(&EMPTY)
    }
}

message!(StatusResponse {
    1 status "status" if_set,
    2 info "info" keys,
    3 runtime_handlers "runtime_handlers" if_set,
    4 features "features" if_set,
});

/// The conditions of a runtime.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeStatus {
    /// Holds `RuntimeReady` and `NetworkReady` at least. A node is ready when both are true; any
    /// others only inform.
    pub conditions: Vec<RuntimeCondition>,
    unknown_fields: UnknownFields,
}

impl RuntimeStatus {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            conditions: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`conditions`](#structfield.conditions).
    #[must_use]
    pub fn with_conditions(mut self, value: impl IntoIterator<Item = impl Into<RuntimeCondition>>) -> Self {
        self.conditions = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(RuntimeStatus {
    1 conditions "conditions" if_set,
});

/// One aspect of a runtime's health.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeCondition {
    /// Which aspect, such as `RuntimeReady`.
    pub r#type: String,
    /// True when that aspect is in order.
    pub status: bool,
    /// One CamelCase word for why it is not.
    pub reason: String,
    /// The same for a person to read.
    pub message: String,
    unknown_fields: UnknownFields,
}

impl RuntimeCondition {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            r#type: <String>::new(),
            status: false,
            reason: <String>::new(),
            message: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`type`](#structfield.type).
    #[must_use]
    pub fn with_type(mut self, value: impl Into<String>) -> Self {
        self.r#type = value.into();
        self
    }

    /// Sets [`status`](#structfield.status).
    #[must_use]
    pub fn with_status(mut self, value: bool) -> Self {
        self.status = value;
        self
    }

    /// Sets [`reason`](#structfield.reason).
    #[must_use]
    pub fn with_reason(mut self, value: impl Into<String>) -> Self {
        self.reason = value.into();
        self
    }

    /// Sets [`message`](#structfield.message).
    #[must_use]
    pub fn with_message(mut self, value: impl Into<String>) -> Self {
        self.message = value.into();
        self
    }
}

message!(RuntimeCondition {
    1 r#type "type" if_set,
    2 status "status" if_set,
    3 reason "reason" if_set,
    4 message "message" if_set,
});

/// One way to run sandboxes, which a RuntimeClass selects.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeHandler {
    /// Unique within the runtime. The empty name stands for the default handler.
    pub name: String,
    /// What works under this handler.
    pub features: Option<RuntimeHandlerFeatures>,
    unknown_fields: UnknownFields,
}

impl RuntimeHandler {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            features: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`features`](#structfield.features).
    #[must_use]
    pub fn with_features(mut self, value: impl Into<RuntimeHandlerFeatures>) -> Self {
        self.features = Some(value.into());
        self
    }

    /// Reads [`features`](#structfield.features), or an empty message if it is absent.
    pub fn features(&self) -> &RuntimeHandlerFeatures {
        static EMPTY: RuntimeHandlerFeatures = RuntimeHandlerFeatures::new();
        self.features.as_ref().unwrap_or(&EMPTY)
    }
}

message!(RuntimeHandler {
    1 name "name" if_set,
    2 features "features" if_set,
});

/// Optional abilities of one handler.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeHandlerFeatures {
    /// `Mount.recursive_read_only` is honoured.
    pub recursive_read_only_mounts: bool,
    /// Pods can have a user namespace of their own.
    pub user_namespaces: bool,
    unknown_fields: UnknownFields,
}

impl RuntimeHandlerFeatures {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            recursive_read_only_mounts: false,
            user_namespaces: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`recursive_read_only_mounts`](#structfield.recursive_read_only_mounts).
    #[must_use]
    pub fn with_recursive_read_only_mounts(mut self, value: bool) -> Self {
        self.recursive_read_only_mounts = value;
        self
    }

    /// Sets [`user_namespaces`](#structfield.user_namespaces).
    #[must_use]
    pub fn with_user_namespaces(mut self, value: bool) -> Self {
        self.user_namespaces = value;
        self
    }
}

message!(RuntimeHandlerFeatures {
    1 recursive_read_only_mounts "recursive_read_only_mounts" if_set,
    2 user_namespaces "user_namespaces" if_set,
});

/// Optional abilities of a whole runtime.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeFeatures {
    /// `SupplementalGroupsPolicy` is honoured, and container statuses carry `user`.
    pub supplemental_groups_policy: bool,
    /// A pod can combine its own user namespace with the node's network.
    pub user_namespaces_host_network: bool,
    /// `Mount.mount_options` is honoured.
    pub mount_options: bool,
    unknown_fields: UnknownFields,
}

impl RuntimeFeatures {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            supplemental_groups_policy: false,
            user_namespaces_host_network: false,
            mount_options: false,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`supplemental_groups_policy`](#structfield.supplemental_groups_policy).
    #[must_use]
    pub fn with_supplemental_groups_policy(mut self, value: bool) -> Self {
        self.supplemental_groups_policy = value;
        self
    }

    /// Sets [`user_namespaces_host_network`](#structfield.user_namespaces_host_network).
    #[must_use]
    pub fn with_user_namespaces_host_network(mut self, value: bool) -> Self {
        self.user_namespaces_host_network = value;
        self
    }

    /// Sets [`mount_options`](#structfield.mount_options).
    #[must_use]
    pub fn with_mount_options(mut self, value: bool) -> Self {
        self.mount_options = value;
        self
    }
}

message!(RuntimeFeatures {
    1 supplemental_groups_policy "supplemental_groups_policy" if_set,
    2 user_namespaces_host_network "user_namespaces_host_network" if_set,
    3 mount_options "mount_options" if_set,
});

/// Asks for the settings that the kubelet has to share with the runtime.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeConfigRequest {
    unknown_fields: UnknownFields,
}

impl RuntimeConfigRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(RuntimeConfigRequest {
});

/// Settings that the kubelet adopts at its start, so they must never change.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeConfigResponse {
    /// When absent the kubelet keeps its own cgroup driver. When present but empty it means systemd.
    pub linux: Option<LinuxRuntimeConfiguration>,
    unknown_fields: UnknownFields,
}

impl RuntimeConfigResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            linux: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxRuntimeConfiguration>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxRuntimeConfiguration {
        static EMPTY: LinuxRuntimeConfiguration = LinuxRuntimeConfiguration::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }
}

message!(RuntimeConfigResponse {
    1 linux "linux" if_set,
});

/// The Linux settings of a runtime.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxRuntimeConfiguration {
    /// How the runtime manages cgroups.
    pub cgroup_driver: CgroupDriver,
    unknown_fields: UnknownFields,
}

impl LinuxRuntimeConfiguration {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cgroup_driver: CgroupDriver::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cgroup_driver`](#structfield.cgroup_driver).
    #[must_use]
    pub fn with_cgroup_driver(mut self, value: CgroupDriver) -> Self {
        self.cgroup_driver = value;
        self
    }
}

message!(LinuxRuntimeConfiguration {
    1 cgroup_driver "cgroup_driver" always,
});

/// Tells the runtime of settings that the cluster chose.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UpdateRuntimeConfigRequest {
    /// The new settings.
    pub runtime_config: Option<RuntimeConfig>,
    unknown_fields: UnknownFields,
}

impl UpdateRuntimeConfigRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            runtime_config: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`runtime_config`](#structfield.runtime_config).
    #[must_use]
    pub fn with_runtime_config(mut self, value: impl Into<RuntimeConfig>) -> Self {
        self.runtime_config = Some(value.into());
        self
    }

    /// Reads [`runtime_config`](#structfield.runtime_config), or an empty message if it is absent.
    pub fn runtime_config(&self) -> &RuntimeConfig {
        static EMPTY: RuntimeConfig = RuntimeConfig::new();
        self.runtime_config.as_ref().unwrap_or(&EMPTY)
    }
}

message!(UpdateRuntimeConfigRequest {
    1 runtime_config "runtime_config" if_set,
});

/// The settings were taken. A runtime is free to make no use of them.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UpdateRuntimeConfigResponse {
    unknown_fields: UnknownFields,
}

impl UpdateRuntimeConfigResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(UpdateRuntimeConfigResponse {
});

/// Settings that the cluster hands down to a runtime.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RuntimeConfig {
    /// The network settings.
    pub network_config: Option<NetworkConfig>,
    unknown_fields: UnknownFields,
}

impl RuntimeConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            network_config: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`network_config`](#structfield.network_config).
    #[must_use]
    pub fn with_network_config(mut self, value: impl Into<NetworkConfig>) -> Self {
        self.network_config = Some(value.into());
        self
    }

    /// Reads [`network_config`](#structfield.network_config), or an empty message if it is absent.
    pub fn network_config(&self) -> &NetworkConfig {
        static EMPTY: NetworkConfig = NetworkConfig::new();
        self.network_config.as_ref().unwrap_or(&EMPTY)
    }
}

message!(RuntimeConfig {
    1 network_config "network_config" if_set,
});

/// The node's share of the pod network.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NetworkConfig {
    /// The range for pod addresses; two with a comma between on a dual-stack node. Empty means no
    /// change.
    pub pod_cidr: String,
    unknown_fields: UnknownFields,
}

impl NetworkConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_cidr: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_cidr`](#structfield.pod_cidr).
    #[must_use]
    pub fn with_pod_cidr(mut self, value: impl Into<String>) -> Self {
        self.pod_cidr = value.into();
        self
    }
}

message!(NetworkConfig {
    1 pod_cidr "pod_cidr" if_set,
});

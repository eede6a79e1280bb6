// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// Whether mounts made later beneath a mount cross the container's boundary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MountPropagation {
    /// In neither direction (`rprivate`).
    #[default]
    Private,
    /// Inwards only (`rslave`).
    HostToContainer,
    /// In both directions (`rshared`).
    Bidirectional,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(MountPropagation "" {
    0 Private "PROPAGATION_PRIVATE",
    1 HostToContainer "PROPAGATION_HOST_TO_CONTAINER",
    2 Bidirectional "PROPAGATION_BIDIRECTIONAL",
});

/// The stage of a container's life. It never moves back: a restart is a new container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContainerState {
    /// Made but not started.
    #[default]
    Created,
    /// Its process runs.
    Running,
    /// Its process ended or could not start.
    Exited,
    /// The runtime has lost track of it.
    Unknown,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(ContainerState "" {
    0 Created "CONTAINER_CREATED",
    1 Running "CONTAINER_RUNNING",
    2 Exited "CONTAINER_EXITED",
    3 Unknown "CONTAINER_UNKNOWN",
});

/// The name of a container. No two containers of a pod agree in both fields.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerMetadata {
    /// The name from the pod's spec.
    pub name: String,
    /// How many containers of this name came before: the restart count.
    pub attempt: u32,
    unknown_fields: UnknownFields,
}

impl ContainerMetadata {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            attempt: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`attempt`](#structfield.attempt).
    #[must_use]
    pub fn with_attempt(mut self, value: u32) -> Self {
        self.attempt = value;
        self
    }
}

message!(ContainerMetadata {
    1 name "name" if_set,
    2 attempt "attempt" if_set,
});

/// Everything needed to make a container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerConfig {
    /// Its name. Required.
    pub metadata: Option<ContainerMetadata>,
    /// The image, which must be on the node already.
    pub image: Option<ImageSpec>,
    /// Replaces the image's entrypoint, and discards the image's arguments.
    pub command: Vec<String>,
    /// Replaces the image's arguments.
    pub args: Vec<String>,
    /// The directory to start in. Empty leaves it to the image.
    pub working_dir: String,
    /// Environment variables. They win over the image's.
    pub envs: Vec<KeyValue>,
    /// What to mount into the container.
    pub mounts: Vec<Mount>,
    /// Host devices to make available.
    pub devices: Vec<Device>,
    /// Pairs to filter by. They come back unchanged.
    pub labels: BTreeMap<String, String>,
    /// Pairs that the caller keeps with the container. They come back unchanged.
    pub annotations: BTreeMap<String, String>,
    /// The log file, relative to the sandbox's `log_directory`. Empty discards output.
    pub log_path: String,
    /// Keep standard input open for attaching.
    pub stdin: bool,
    /// Close standard input when the first attached client closes it.
    pub stdin_once: bool,
    /// Run on a terminal. All output then counts as stdout.
    pub tty: bool,
    /// Settings for Linux.
    pub linux: Option<LinuxContainerConfig>,
    /// Settings for Windows.
    pub windows: Option<WindowsContainerConfig>,
    /// Devices to inject through the Container Device Interface.
    pub cdi_devices: Vec<CdiDevice>,
    /// The signal that asks it to stop. By default the image's, or else SIGTERM.
    pub stop_signal: Signal,
    unknown_fields: UnknownFields,
}

impl ContainerConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            metadata: None,
            image: None,
            command: Vec::new(),
            args: Vec::new(),
            working_dir: <String>::new(),
            envs: Vec::new(),
            mounts: Vec::new(),
            devices: Vec::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            log_path: <String>::new(),
            stdin: false,
            stdin_once: false,
            tty: false,
            linux: None,
            windows: None,
            cdi_devices: Vec::new(),
            stop_signal: Signal::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`metadata`](#structfield.metadata).
    #[must_use]
    pub fn with_metadata(mut self, value: impl Into<ContainerMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &ContainerMetadata {
        static EMPTY: ContainerMetadata = ContainerMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`command`](#structfield.command).
    #[must_use]
    pub fn with_command(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`args`](#structfield.args).
    #[must_use]
    pub fn with_args(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`working_dir`](#structfield.working_dir).
    #[must_use]
    pub fn with_working_dir(mut self, value: impl Into<String>) -> Self {
        self.working_dir = value.into();
        self
    }

    /// Sets [`envs`](#structfield.envs).
    #[must_use]
    pub fn with_envs(mut self, value: impl IntoIterator<Item = impl Into<KeyValue>>) -> Self {
        self.envs = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`mounts`](#structfield.mounts).
    #[must_use]
    pub fn with_mounts(mut self, value: impl IntoIterator<Item = impl Into<Mount>>) -> Self {
        self.mounts = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`devices`](#structfield.devices).
    #[must_use]
    pub fn with_devices(mut self, value: impl IntoIterator<Item = impl Into<Device>>) -> Self {
        self.devices = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`labels`](#structfield.labels).
    #[must_use]
    pub fn with_labels(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.labels = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`log_path`](#structfield.log_path).
    #[must_use]
    pub fn with_log_path(mut self, value: impl Into<String>) -> Self {
        self.log_path = value.into();
        self
    }

    /// Sets [`stdin`](#structfield.stdin).
    #[must_use]
    pub fn with_stdin(mut self, value: bool) -> Self {
        self.stdin = value;
        self
    }

    /// Sets [`stdin_once`](#structfield.stdin_once).
    #[must_use]
    pub fn with_stdin_once(mut self, value: bool) -> Self {
        self.stdin_once = value;
        self
    }

    /// Sets [`tty`](#structfield.tty).
    #[must_use]
    pub fn with_tty(mut self, value: bool) -> Self {
        self.tty = value;
        self
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxContainerConfig>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxContainerConfig {
        static EMPTY: LinuxContainerConfig = LinuxContainerConfig::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`windows`](#structfield.windows).
    #[must_use]
    pub fn with_windows(mut self, value: impl Into<WindowsContainerConfig>) -> Self {
        self.windows = Some(value.into());
        self
    }

    /// Reads [`windows`](#structfield.windows), or an empty message if it is absent.
    pub fn windows(&self) -> &WindowsContainerConfig {
        static EMPTY: WindowsContainerConfig = WindowsContainerConfig::new();
        self.windows.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`cdi_devices`](#structfield.cdi_devices).
    #[must_use]
    pub fn with_cdi_devices(mut self, value: impl IntoIterator<Item = impl Into<CdiDevice>>) -> Self {
        self.cdi_devices = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`stop_signal`](#structfield.stop_signal).
    #[must_use]
    pub fn with_stop_signal(mut self, value: Signal) -> Self {
        self.stop_signal = value;
        self
    }
}

message!(ContainerConfig {
    1 metadata "metadata" if_set,
    2 image "image" if_set,
    3 command "command" if_set,
    4 args "args" if_set,
    5 working_dir "working_dir" if_set,
    6 envs "envs" if_set,
    7 mounts "mounts" if_set,
    8 devices "devices" if_set,
    9 labels "labels" if_set,
    10 annotations "annotations" annotations,
    11 log_path "log_path" if_set,
    12 stdin "stdin" if_set,
    13 stdin_once "stdin_once" if_set,
    14 tty "tty" if_set,
    15 linux "linux" if_set,
    16 windows "windows" if_set,
    17 cdi_devices "CDI_devices" if_set,
    18 stop_signal "stop_signal" always,
});

/// An environment variable.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct KeyValue {
    /// Its name.
    pub key: String,
    /// Its value, which need not be UTF-8.
    pub value: Vec<u8>,
    unknown_fields: UnknownFields,
}

impl KeyValue {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            key: <String>::new(),
            value: <Vec<u8>>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`key`](#structfield.key).
    #[must_use]
    pub fn with_key(mut self, value: impl Into<String>) -> Self {
        self.key = value.into();
        self
    }

    /// Sets [`value`](#structfield.value).
    #[must_use]
    pub fn with_value(mut self, value: impl Into<Vec<u8>>) -> Self {
        self.value = value.into();
        self
    }
}

message!(KeyValue {
    1 key "key" if_set,
    2 value "value" secret,
});

/// A host path or an image, shown inside a container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Mount {
    /// Where it appears.
    pub container_path: String,
    /// What to mount; symbolic links are followed. Empty when `image` is set.
    pub host_path: String,
    /// Forbid writing.
    pub readonly: bool,
    /// Relabel the source so that the container may use it.
    pub selinux_relabel: bool,
    /// How later mounts spread.
    pub propagation: MountPropagation,
    /// User id ranges for an id-mapped mount.
    pub uid_mappings: Vec<IdMapping>,
    /// Group id ranges for an id-mapped mount.
    pub gid_mappings: Vec<IdMapping>,
    /// Make mounts beneath it read-only too. Needs `readonly` and private propagation.
    pub recursive_read_only: bool,
    /// An image to mount, always read-only, in place of a host path.
    pub image: Option<ImageSpec>,
    /// The directory of `image` to mount. Empty means its root.
    pub image_sub_path: String,
    /// Restrictions that the runtime has to put on the mount: `noexec`, `nodev` or `nosuid`. Only
    /// for a runtime that reports `RuntimeFeatures.mount_options`.
    pub mount_options: Vec<String>,
    unknown_fields: UnknownFields,
}

impl Mount {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_path: <String>::new(),
            host_path: <String>::new(),
            readonly: false,
            selinux_relabel: false,
            propagation: MountPropagation::from_number(0),
            uid_mappings: Vec::new(),
            gid_mappings: Vec::new(),
            recursive_read_only: false,
            image: None,
            image_sub_path: <String>::new(),
            mount_options: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_path`](#structfield.container_path).
    #[must_use]
    pub fn with_container_path(mut self, value: impl Into<String>) -> Self {
        self.container_path = value.into();
        self
    }

    /// Sets [`host_path`](#structfield.host_path).
    #[must_use]
    pub fn with_host_path(mut self, value: impl Into<String>) -> Self {
        self.host_path = value.into();
        self
    }

    /// Sets [`readonly`](#structfield.readonly).
    #[must_use]
    pub fn with_readonly(mut self, value: bool) -> Self {
        self.readonly = value;
        self
    }

    /// Sets [`selinux_relabel`](#structfield.selinux_relabel).
    #[must_use]
    pub fn with_selinux_relabel(mut self, value: bool) -> Self {
        self.selinux_relabel = value;
        self
    }

    /// Sets [`propagation`](#structfield.propagation).
    #[must_use]
    pub fn with_propagation(mut self, value: MountPropagation) -> Self {
        self.propagation = value;
        self
    }

    /// Sets [`uid_mappings`](#structfield.uid_mappings).
    #[must_use]
    pub fn with_uid_mappings(mut self, value: impl IntoIterator<Item = impl Into<IdMapping>>) -> Self {
        self.uid_mappings = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`gid_mappings`](#structfield.gid_mappings).
    #[must_use]
    pub fn with_gid_mappings(mut self, value: impl IntoIterator<Item = impl Into<IdMapping>>) -> Self {
        self.gid_mappings = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`recursive_read_only`](#structfield.recursive_read_only).
    #[must_use]
    pub fn with_recursive_read_only(mut self, value: bool) -> Self {
        self.recursive_read_only = value;
        self
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`image_sub_path`](#structfield.image_sub_path).
    #[must_use]
    pub fn with_image_sub_path(mut self, value: impl Into<String>) -> Self {
        self.image_sub_path = value.into();
        self
    }

    /// Sets [`mount_options`](#structfield.mount_options).
    #[must_use]
    pub fn with_mount_options(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mount_options = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(Mount {
    1 container_path "container_path" if_set,
    2 host_path "host_path" if_set,
    3 readonly "readonly" if_set,
    4 selinux_relabel "selinux_relabel" if_set,
    5 propagation "propagation" always,
    6 uid_mappings "uidMappings" if_set,
    7 gid_mappings "gidMappings" if_set,
    8 recursive_read_only "recursive_read_only" if_set,
    9 image "image" if_set,
    10 image_sub_path "image_sub_path" if_set,
    11 mount_options "mount_options" if_set,
});

/// A host device, shown inside a container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Device {
    /// Where it appears.
    pub container_path: String,
    /// The device node on the host.
    pub host_path: String,
    /// Any of `r` (read), `w` (write) and `m` (make nodes).
    pub permissions: String,
    unknown_fields: UnknownFields,
}

impl Device {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_path: <String>::new(),
            host_path: <String>::new(),
            permissions: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_path`](#structfield.container_path).
    #[must_use]
    pub fn with_container_path(mut self, value: impl Into<String>) -> Self {
        self.container_path = value.into();
        self
    }

    /// Sets [`host_path`](#structfield.host_path).
    #[must_use]
    pub fn with_host_path(mut self, value: impl Into<String>) -> Self {
        self.host_path = value.into();
        self
    }

    /// Sets [`permissions`](#structfield.permissions).
    #[must_use]
    pub fn with_permissions(mut self, value: impl Into<String>) -> Self {
        self.permissions = value.into();
        self
    }
}

message!(Device {
    1 container_path "container_path" if_set,
    2 host_path "host_path" if_set,
    3 permissions "permissions" if_set,
});

/// A device that a CDI spec on the node describes.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CdiDevice {
    /// The qualified name, such as `vendor.example/gpu=0`.
    pub name: String,
    unknown_fields: UnknownFields,
}

impl CdiDevice {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }
}

message!(CdiDevice {
    1 name "name" if_set,
});

/// The Linux part of a container's configuration.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxContainerConfig {
    /// Its limits.
    pub resources: Option<LinuxContainerResources>,
    /// Its identity and confinement.
    pub security_context: Option<LinuxContainerSecurityContext>,
    unknown_fields: UnknownFields,
}

impl LinuxContainerConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            resources: None,
            security_context: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`resources`](#structfield.resources).
    #[must_use]
    pub fn with_resources(mut self, value: impl Into<LinuxContainerResources>) -> Self {
        self.resources = Some(value.into());
        self
    }

    /// Reads [`resources`](#structfield.resources), or an empty message if it is absent.
    pub fn resources(&self) -> &LinuxContainerResources {
        static EMPTY: LinuxContainerResources = LinuxContainerResources::new();
        self.resources.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`security_context`](#structfield.security_context).
    #[must_use]
    pub fn with_security_context(mut self, value: impl Into<LinuxContainerSecurityContext>) -> Self {
        self.security_context = Some(value.into());
        self
    }

    /// Reads [`security_context`](#structfield.security_context), or an empty message if it is absent.
    pub fn security_context(&self) -> &LinuxContainerSecurityContext {
        static EMPTY: LinuxContainerSecurityContext = LinuxContainerSecurityContext::new();
        self.security_context.as_ref().unwrap_or(&EMPTY)
    }
}

message!(LinuxContainerConfig {
    1 resources "resources" if_set,
    2 security_context "security_context" if_set,
});

/// Asks for a new container that is not yet running.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CreateContainerRequest {
    /// The ready sandbox to put it in.
    pub pod_sandbox_id: String,
    /// What to make.
    pub config: Option<ContainerConfig>,
    /// A copy of what that sandbox was created with.
    pub sandbox_config: Option<PodSandboxConfig>,
    unknown_fields: UnknownFields,
}

impl CreateContainerRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            config: None,
            sandbox_config: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`config`](#structfield.config).
    #[must_use]
    pub fn with_config(mut self, value: impl Into<ContainerConfig>) -> Self {
        self.config = Some(value.into());
        self
    }

    /// Reads [`config`](#structfield.config), or an empty message if it is absent.
    pub fn config(&self) -> &ContainerConfig {
        static EMPTY: ContainerConfig = ContainerConfig::new();
        self.config.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`sandbox_config`](#structfield.sandbox_config).
    #[must_use]
    pub fn with_sandbox_config(mut self, value: impl Into<PodSandboxConfig>) -> Self {
        self.sandbox_config = Some(value.into());
        self
    }

    /// Reads [`sandbox_config`](#structfield.sandbox_config), or an empty message if it is absent.
    pub fn sandbox_config(&self) -> &PodSandboxConfig {
        static EMPTY: PodSandboxConfig = PodSandboxConfig::new();
        self.sandbox_config.as_ref().unwrap_or(&EMPTY)
    }
}

message!(CreateContainerRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 config "config" if_set,
    3 sandbox_config "sandbox_config" if_set,
});

/// The container exists.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CreateContainerResponse {
    /// Its id, never empty.
    pub container_id: String,
    unknown_fields: UnknownFields,
}

impl CreateContainerResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }
}

message!(CreateContainerResponse {
    1 container_id "container_id" if_set,
});

/// Asks to start a created container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StartContainerRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    unknown_fields: UnknownFields,
}

impl StartContainerRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }
}

message!(StartContainerRequest {
    1 container_id "container_id" if_set,
});

/// The container's process was started.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StartContainerResponse {
    unknown_fields: UnknownFields,
}

impl StartContainerResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(StartContainerResponse {
});

/// Asks to stop a container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StopContainerRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    /// Seconds between the stop signal and SIGKILL. Zero kills at once.
    pub timeout: i64,
    unknown_fields: UnknownFields,
}

impl StopContainerRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            timeout: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`timeout`](#structfield.timeout).
    #[must_use]
    pub fn with_timeout(mut self, value: i64) -> Self {
        self.timeout = value;
        self
    }
}

message!(StopContainerRequest {
    1 container_id "container_id" if_set,
    2 timeout "timeout" if_set,
});

/// The container is not running.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StopContainerResponse {
    unknown_fields: UnknownFields,
}

impl StopContainerResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(StopContainerResponse {
});

/// Asks to remove a container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RemoveContainerRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    unknown_fields: UnknownFields,
}

impl RemoveContainerRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }
}

message!(RemoveContainerRequest {
    1 container_id "container_id" if_set,
});

/// The container is gone. Its log files remain.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RemoveContainerResponse {
    unknown_fields: UnknownFields,
}

impl RemoveContainerResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(RemoveContainerResponse {
});

/// A container as lists show it.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Container {
    /// Its full id.
    pub id: String,
    /// The full id of its sandbox.
    pub pod_sandbox_id: String,
    /// The name it was created with.
    pub metadata: Option<ContainerMetadata>,
    /// The image as it was named at creation.
    pub image: Option<ImageSpec>,
    /// A reference that pins the image's content.
    pub image_ref: String,
    /// The stage of its life.
    pub state: ContainerState,
    /// When it was created, in Unix nanoseconds; above zero.
    pub created_at: i64,
    /// The labels it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations it was created with.
    pub annotations: BTreeMap<String, String>,
    /// The image's id on this node, as `PullImage` gave it.
    pub image_id: String,
    unknown_fields: UnknownFields,
}

impl Container {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            pod_sandbox_id: <String>::new(),
            metadata: None,
            image: None,
            image_ref: <String>::new(),
            state: ContainerState::from_number(0),
            created_at: 0,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            image_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`metadata`](#structfield.metadata).
    #[must_use]
    pub fn with_metadata(mut self, value: impl Into<ContainerMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &ContainerMetadata {
        static EMPTY: ContainerMetadata = ContainerMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`image_ref`](#structfield.image_ref).
    #[must_use]
    pub fn with_image_ref(mut self, value: impl Into<String>) -> Self {
        self.image_ref = value.into();
        self
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: ContainerState) -> Self {
        self.state = value;
        self
    }

    /// Sets [`created_at`](#structfield.created_at).
    #[must_use]
    pub fn with_created_at(mut self, value: i64) -> Self {
        self.created_at = value;
        self
    }

    /// Sets [`labels`](#structfield.labels).
    #[must_use]
    pub fn with_labels(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.labels = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`image_id`](#structfield.image_id).
    #[must_use]
    pub fn with_image_id(mut self, value: impl Into<String>) -> Self {
        self.image_id = value.into();
        self
    }
}

message!(Container {
    1 id "id" if_set,
    2 pod_sandbox_id "pod_sandbox_id" if_set,
    3 metadata "metadata" if_set,
    4 image "image" if_set,
    5 image_ref "image_ref" if_set,
    6 state "state" always,
    7 created_at "created_at" if_set,
    8 labels "labels" if_set,
    9 annotations "annotations" annotations,
    10 image_id "image_id" if_set,
});

/// A container state that can be absent from a filter.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStateValue {
    /// The state to match.
    pub state: ContainerState,
    unknown_fields: UnknownFields,
}

impl ContainerStateValue {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            state: ContainerState::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: ContainerState) -> Self {
        self.state = value;
        self
    }
}

message!(ContainerStateValue {
    1 state "state" always,
});

/// Selects the containers that match every field that is set.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerFilter {
    /// The container's id, or a prefix that fits no other.
    pub id: String,
    /// Only containers in this state.
    pub state: Option<ContainerStateValue>,
    /// Only containers of this sandbox.
    pub pod_sandbox_id: String,
    /// Labels that must all be present with exactly these values.
    pub label_selector: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl ContainerFilter {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            state: None,
            pod_sandbox_id: <String>::new(),
            label_selector: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: impl Into<ContainerStateValue>) -> Self {
        self.state = Some(value.into());
        self
    }

    /// Reads [`state`](#structfield.state), or an empty message if it is absent.
    pub fn state(&self) -> &ContainerStateValue {
        static EMPTY: ContainerStateValue = ContainerStateValue::new();
        self.state.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`label_selector`](#structfield.label_selector).
    #[must_use]
    pub fn with_label_selector(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.label_selector = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(ContainerFilter {
    1 id "id" if_set,
    2 state "state" if_set,
    3 pod_sandbox_id "pod_sandbox_id" if_set,
    4 label_selector "label_selector" if_set,
});

/// Asks for containers in one reply.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListContainersRequest {
    /// Which ones. Absent means all.
    pub filter: Option<ContainerFilter>,
    unknown_fields: UnknownFields,
}

impl ListContainersRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<ContainerFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &ContainerFilter {
        static EMPTY: ContainerFilter = ContainerFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ListContainersRequest {
    1 filter "filter" if_set,
});

/// The containers that matched, exited ones included.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListContainersResponse {
    /// In no set order.
    pub containers: Vec<Container>,
    unknown_fields: UnknownFields,
}

impl ListContainersResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            containers: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`containers`](#structfield.containers).
    #[must_use]
    pub fn with_containers(mut self, value: impl IntoIterator<Item = impl Into<Container>>) -> Self {
        self.containers = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListContainersResponse {
    1 containers "containers" if_set,
});

/// Asks for containers in batches.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamContainersRequest {
    /// Which ones. Absent means all.
    pub filter: Option<ContainerFilter>,
    unknown_fields: UnknownFields,
}

impl StreamContainersRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<ContainerFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &ContainerFilter {
        static EMPTY: ContainerFilter = ContainerFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(StreamContainersRequest {
    1 filter "filter" if_set,
});

/// One batch of containers.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamContainersResponse {
    /// At least one, and none that another batch holds.
    pub containers: Vec<Container>,
    unknown_fields: UnknownFields,
}

impl StreamContainersResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            containers: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`containers`](#structfield.containers).
    #[must_use]
    pub fn with_containers(mut self, value: impl IntoIterator<Item = impl Into<Container>>) -> Self {
        self.containers = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(StreamContainersResponse {
    1 containers "containers" if_set,
});

/// A container in detail.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStatus {
    /// Its full id.
    pub id: String,
    /// The name it was created with.
    pub metadata: Option<ContainerMetadata>,
    /// The stage of its life.
    pub state: ContainerState,
    /// When it was created, in Unix nanoseconds; above zero.
    pub created_at: i64,
    /// When it started, in Unix nanoseconds. Zero until then.
    pub started_at: i64,
    /// When it ended, in Unix nanoseconds. Zero until then.
    pub finished_at: i64,
    /// Meaningful once it has exited. Death by signal n reads as 128 + n.
    pub exit_code: i32,
    /// The image as it was named at creation.
    pub image: Option<ImageSpec>,
    /// A reference that pins the image's content.
    pub image_ref: String,
    /// One CamelCase word for how it ended, such as `Completed` or `OOMKilled`.
    pub reason: String,
    /// The same for a person to read.
    pub message: String,
    /// The labels it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations it was created with.
    pub annotations: BTreeMap<String, String>,
    /// What is mounted into it.
    pub mounts: Vec<Mount>,
    /// The absolute path of its log. Never leave it empty: on removal a kubelet deletes every file
    /// whose path starts with it.
    pub log_path: String,
    /// The limits now in force.
    pub resources: Option<ContainerResources>,
    /// The image's id on this node, as `PullImage` gave it.
    pub image_id: String,
    /// The identity that its first process started with.
    pub user: Option<ContainerUser>,
    /// The signal that a stop will send.
    pub stop_signal: Signal,
    unknown_fields: UnknownFields,
}

impl ContainerStatus {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            metadata: None,
            state: ContainerState::from_number(0),
            created_at: 0,
            started_at: 0,
            finished_at: 0,
            exit_code: 0,
            image: None,
            image_ref: <String>::new(),
            reason: <String>::new(),
            message: <String>::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            mounts: Vec::new(),
            log_path: <String>::new(),
            resources: None,
            image_id: <String>::new(),
            user: None,
            stop_signal: Signal::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`metadata`](#structfield.metadata).
    #[must_use]
    pub fn with_metadata(mut self, value: impl Into<ContainerMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &ContainerMetadata {
        static EMPTY: ContainerMetadata = ContainerMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: ContainerState) -> Self {
        self.state = value;
        self
    }

    /// Sets [`created_at`](#structfield.created_at).
    #[must_use]
    pub fn with_created_at(mut self, value: i64) -> Self {
        self.created_at = value;
        self
    }

    /// Sets [`started_at`](#structfield.started_at).
    #[must_use]
    pub fn with_started_at(mut self, value: i64) -> Self {
        self.started_at = value;
        self
    }

    /// Sets [`finished_at`](#structfield.finished_at).
    #[must_use]
    pub fn with_finished_at(mut self, value: i64) -> Self {
        self.finished_at = value;
        self
    }

    /// Sets [`exit_code`](#structfield.exit_code).
    #[must_use]
    pub fn with_exit_code(mut self, value: i32) -> Self {
        self.exit_code = value;
        self
    }

    /// Sets [`image`](#structfield.image).
    #[must_use]
    pub fn with_image(mut self, value: impl Into<ImageSpec>) -> Self {
        self.image = Some(value.into());
        self
    }

    /// Reads [`image`](#structfield.image), or an empty message if it is absent.
    pub fn image(&self) -> &ImageSpec {
        static EMPTY: ImageSpec = ImageSpec::new();
        self.image.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`image_ref`](#structfield.image_ref).
    #[must_use]
    pub fn with_image_ref(mut self, value: impl Into<String>) -> Self {
        self.image_ref = value.into();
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

    /// Sets [`labels`](#structfield.labels).
    #[must_use]
    pub fn with_labels(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.labels = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`mounts`](#structfield.mounts).
    #[must_use]
    pub fn with_mounts(mut self, value: impl IntoIterator<Item = impl Into<Mount>>) -> Self {
        self.mounts = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`log_path`](#structfield.log_path).
    #[must_use]
    pub fn with_log_path(mut self, value: impl Into<String>) -> Self {
        self.log_path = value.into();
        self
    }

    /// Sets [`resources`](#structfield.resources).
    #[must_use]
    pub fn with_resources(mut self, value: impl Into<ContainerResources>) -> Self {
        self.resources = Some(value.into());
        self
    }

    /// Reads [`resources`](#structfield.resources), or an empty message if it is absent.
    pub fn resources(&self) -> &ContainerResources {
        static EMPTY: ContainerResources = ContainerResources::new();
        self.resources.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`image_id`](#structfield.image_id).
    #[must_use]
    pub fn with_image_id(mut self, value: impl Into<String>) -> Self {
        self.image_id = value.into();
        self
    }

    /// Sets [`user`](#structfield.user).
    #[must_use]
    pub fn with_user(mut self, value: impl Into<ContainerUser>) -> Self {
        self.user = Some(value.into());
        self
    }

    /// Reads [`user`](#structfield.user), or an empty message if it is absent.
    pub fn user(&self) -> &ContainerUser {
        static EMPTY: ContainerUser = ContainerUser::new();
        self.user.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`stop_signal`](#structfield.stop_signal).
    #[must_use]
    pub fn with_stop_signal(mut self, value: Signal) -> Self {
        self.stop_signal = value;
        self
    }
}

message!(ContainerStatus {
    1 id "id" if_set,
    2 metadata "metadata" if_set,
    3 state "state" always,
    4 created_at "created_at" if_set,
    5 started_at "started_at" if_set,
    6 finished_at "finished_at" if_set,
    7 exit_code "exit_code" if_set,
    8 image "image" if_set,
    9 image_ref "image_ref" if_set,
    10 reason "reason" if_set,
    11 message "message" if_set,
    12 labels "labels" if_set,
    13 annotations "annotations" annotations,
    14 mounts "mounts" if_set,
    15 log_path "log_path" if_set,
    16 resources "resources" if_set,
    17 image_id "image_id" if_set,
    18 user "user" if_set,
    19 stop_signal "stop_signal" always,
});

/// The identity of a container's first process.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerUser {
    /// The identity on Linux.
    pub linux: Option<LinuxContainerUser>,
    unknown_fields: UnknownFields,
}

impl ContainerUser {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            linux: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxContainerUser>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxContainerUser {
        static EMPTY: LinuxContainerUser = LinuxContainerUser::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ContainerUser {
    1 linux "linux" if_set,
});

/// The ids that a Linux process started with.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxContainerUser {
    /// The user.
    pub uid: i64,
    /// The primary group.
    pub gid: i64,
    /// The other groups.
    pub supplemental_groups: Vec<i64>,
    unknown_fields: UnknownFields,
}

impl LinuxContainerUser {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            uid: 0,
            gid: 0,
            supplemental_groups: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`uid`](#structfield.uid).
    #[must_use]
    pub fn with_uid(mut self, value: i64) -> Self {
        self.uid = value;
        self
    }

    /// Sets [`gid`](#structfield.gid).
    #[must_use]
    pub fn with_gid(mut self, value: i64) -> Self {
        self.gid = value;
        self
    }

    /// Sets [`supplemental_groups`](#structfield.supplemental_groups).
    #[must_use]
    pub fn with_supplemental_groups(mut self, value: impl IntoIterator<Item = i64>) -> Self {
        self.supplemental_groups = value.into_iter().collect();
        self
    }
}

message!(LinuxContainerUser {
    1 uid "uid" if_set,
    2 gid "gid" if_set,
    3 supplemental_groups "supplemental_groups" if_set,
});

/// Asks to change a container's limits.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UpdateContainerResourcesRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    /// The new limits on Linux.
    pub linux: Option<LinuxContainerResources>,
    /// The new limits on Windows.
    pub windows: Option<WindowsContainerResources>,
    /// Further hints for the runtime, free in form.
    pub annotations: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl UpdateContainerResourcesRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            linux: None,
            windows: None,
            annotations: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxContainerResources>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxContainerResources {
        static EMPTY: LinuxContainerResources = LinuxContainerResources::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`windows`](#structfield.windows).
    #[must_use]
    pub fn with_windows(mut self, value: impl Into<WindowsContainerResources>) -> Self {
        self.windows = Some(value.into());
        self
    }

    /// Reads [`windows`](#structfield.windows), or an empty message if it is absent.
    pub fn windows(&self) -> &WindowsContainerResources {
        static EMPTY: WindowsContainerResources = WindowsContainerResources::new();
        self.windows.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(UpdateContainerResourcesRequest {
    1 container_id "container_id" if_set,
    2 linux "linux" if_set,
    3 windows "windows" if_set,
    4 annotations "annotations" annotations,
});

/// All the new limits are in force.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UpdateContainerResourcesResponse {
    unknown_fields: UnknownFields,
}

impl UpdateContainerResourcesResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(UpdateContainerResourcesResponse {
});

/// Asks for a new log file, after the caller has renamed the old one.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ReopenContainerLogRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    unknown_fields: UnknownFields,
}

impl ReopenContainerLogRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }
}

message!(ReopenContainerLogRequest {
    1 container_id "container_id" if_set,
});

/// The new file exists, and the old one grows no more.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ReopenContainerLogResponse {
    unknown_fields: UnknownFields,
}

impl ReopenContainerLogResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(ReopenContainerLogResponse {
});

/// Asks to save a running container's state.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CheckpointContainerRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    /// The host path of the archive to write.
    pub location: String,
    /// Seconds to allow. Zero leaves it to the runtime.
    pub timeout: i64,
    unknown_fields: UnknownFields,
}

impl CheckpointContainerRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            location: <String>::new(),
            timeout: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`location`](#structfield.location).
    #[must_use]
    pub fn with_location(mut self, value: impl Into<String>) -> Self {
        self.location = value.into();
        self
    }

    /// Sets [`timeout`](#structfield.timeout).
    #[must_use]
    pub fn with_timeout(mut self, value: i64) -> Self {
        self.timeout = value;
        self
    }
}

message!(CheckpointContainerRequest {
    1 container_id "container_id" if_set,
    2 location "location" if_set,
    3 timeout "timeout" if_set,
});

/// The archive is written.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CheckpointContainerResponse {
    unknown_fields: UnknownFields,
}

impl CheckpointContainerResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(CheckpointContainerResponse {
});

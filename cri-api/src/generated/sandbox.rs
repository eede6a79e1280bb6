// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// A transport protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// TCP.
    #[default]
    Tcp,
    /// UDP.
    Udp,
    /// SCTP.
    Sctp,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(Protocol "" {
    0 Tcp "TCP",
    1 Udp "UDP",
    2 Sctp "SCTP",
});

/// Whether a sandbox can hold running containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PodSandboxState {
    /// It can.
    #[default]
    Ready,
    /// It was stopped or it broke, and will not be ready again.
    NotReady,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(PodSandboxState "" {
    0 Ready "SANDBOX_READY",
    1 NotReady "SANDBOX_NOTREADY",
});

/// The name of a sandbox. No two sandboxes agree in all four fields.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxMetadata {
    /// The pod's name.
    pub name: String,
    /// The pod's uid.
    pub uid: String,
    /// The pod's Kubernetes namespace.
    pub namespace: String,
    /// How many sandboxes the pod had before this one.
    pub attempt: u32,
    unknown_fields: UnknownFields,
}

impl PodSandboxMetadata {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            uid: <String>::new(),
            namespace: <String>::new(),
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

    /// Sets [`uid`](#structfield.uid).
    #[must_use]
    pub fn with_uid(mut self, value: impl Into<String>) -> Self {
        self.uid = value.into();
        self
    }

    /// Sets [`namespace`](#structfield.namespace).
    #[must_use]
    pub fn with_namespace(mut self, value: impl Into<String>) -> Self {
        self.namespace = value.into();
        self
    }

    /// Sets [`attempt`](#structfield.attempt).
    #[must_use]
    pub fn with_attempt(mut self, value: u32) -> Self {
        self.attempt = value;
        self
    }
}

message!(PodSandboxMetadata {
    1 name "name" if_set,
    2 uid "uid" if_set,
    3 namespace "namespace" if_set,
    4 attempt "attempt" if_set,
});

/// Everything needed to make a sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxConfig {
    /// Its name. Required.
    pub metadata: Option<PodSandboxMetadata>,
    /// The host name inside. May be empty only on the node's network.
    pub hostname: String,
    /// The absolute host directory that holds each container's `log_path`. Empty discards output.
    pub log_directory: String,
    /// What goes into `/etc/resolv.conf`.
    pub dns_config: Option<DnsConfig>,
    /// Host ports that lead into the sandbox.
    pub port_mappings: Vec<PortMapping>,
    /// Pairs to filter by. They come back unchanged.
    pub labels: BTreeMap<String, String>,
    /// Pairs that the caller keeps with the sandbox. They come back unchanged.
    pub annotations: BTreeMap<String, String>,
    /// Settings for Linux.
    pub linux: Option<LinuxPodSandboxConfig>,
    /// Settings for Windows.
    pub windows: Option<WindowsPodSandboxConfig>,
    unknown_fields: UnknownFields,
}

impl PodSandboxConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            metadata: None,
            hostname: <String>::new(),
            log_directory: <String>::new(),
            dns_config: None,
            port_mappings: Vec::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            linux: None,
            windows: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`metadata`](#structfield.metadata).
    #[must_use]
    pub fn with_metadata(mut self, value: impl Into<PodSandboxMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &PodSandboxMetadata {
        static EMPTY: PodSandboxMetadata = PodSandboxMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`hostname`](#structfield.hostname).
    #[must_use]
    pub fn with_hostname(mut self, value: impl Into<String>) -> Self {
        self.hostname = value.into();
        self
    }

    /// Sets [`log_directory`](#structfield.log_directory).
    #[must_use]
    pub fn with_log_directory(mut self, value: impl Into<String>) -> Self {
        self.log_directory = value.into();
        self
    }

    /// Sets [`dns_config`](#structfield.dns_config).
    #[must_use]
    pub fn with_dns_config(mut self, value: impl Into<DnsConfig>) -> Self {
        self.dns_config = Some(value.into());
        self
    }

    /// Reads [`dns_config`](#structfield.dns_config), or an empty message if it is absent.
    pub fn dns_config(&self) -> &DnsConfig {
        static EMPTY: DnsConfig = DnsConfig::new();
        self.dns_config.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`port_mappings`](#structfield.port_mappings).
    #[must_use]
    pub fn with_port_mappings(mut self, value: impl IntoIterator<Item = impl Into<PortMapping>>) -> Self {
        self.port_mappings = value.into_iter().map(Into::into).collect();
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

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxPodSandboxConfig>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxPodSandboxConfig {
        static EMPTY: LinuxPodSandboxConfig = LinuxPodSandboxConfig::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`windows`](#structfield.windows).
    #[must_use]
    pub fn with_windows(mut self, value: impl Into<WindowsPodSandboxConfig>) -> Self {
        self.windows = Some(value.into());
        self
    }

    /// Reads [`windows`](#structfield.windows), or an empty message if it is absent.
    pub fn windows(&self) -> &WindowsPodSandboxConfig {
        static EMPTY: WindowsPodSandboxConfig = WindowsPodSandboxConfig::new();
        self.windows.as_ref().unwrap_or(&EMPTY)
    }
}

message!(PodSandboxConfig {
    1 metadata "metadata" if_set,
    2 hostname "hostname" if_set,
    3 log_directory "log_directory" if_set,
    4 dns_config "dns_config" if_set,
    5 port_mappings "port_mappings" if_set,
    6 labels "labels" if_set,
    7 annotations "annotations" annotations,
    8 linux "linux" if_set,
    9 windows "windows" if_set,
});

/// The content of a resolver configuration.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct DnsConfig {
    /// Addresses of name servers.
    pub servers: Vec<String>,
    /// Domains to try after a short name.
    pub searches: Vec<String>,
    /// Resolver options, such as `ndots:5`.
    pub options: Vec<String>,
    unknown_fields: UnknownFields,
}

impl DnsConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            servers: Vec::new(),
            searches: Vec::new(),
            options: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`servers`](#structfield.servers).
    #[must_use]
    pub fn with_servers(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.servers = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`searches`](#structfield.searches).
    #[must_use]
    pub fn with_searches(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.searches = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`options`](#structfield.options).
    #[must_use]
    pub fn with_options(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(DnsConfig {
    1 servers "servers" if_set,
    2 searches "searches" if_set,
    3 options "options" if_set,
});

/// Leads a host port to a port of the sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PortMapping {
    /// The protocol of both ports.
    pub protocol: Protocol,
    /// The port inside.
    pub container_port: i32,
    /// The port on the host. Zero maps nothing; it does not ask for a free port.
    pub host_port: i32,
    /// The host address to listen on. Empty means all.
    pub host_ip: String,
    unknown_fields: UnknownFields,
}

impl PortMapping {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            protocol: Protocol::from_number(0),
            container_port: 0,
            host_port: 0,
            host_ip: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`protocol`](#structfield.protocol).
    #[must_use]
    pub fn with_protocol(mut self, value: Protocol) -> Self {
        self.protocol = value;
        self
    }

    /// Sets [`container_port`](#structfield.container_port).
    #[must_use]
    pub fn with_container_port(mut self, value: i32) -> Self {
        self.container_port = value;
        self
    }

    /// Sets [`host_port`](#structfield.host_port).
    #[must_use]
    pub fn with_host_port(mut self, value: i32) -> Self {
        self.host_port = value;
        self
    }

    /// Sets [`host_ip`](#structfield.host_ip).
    #[must_use]
    pub fn with_host_ip(mut self, value: impl Into<String>) -> Self {
        self.host_ip = value.into();
        self
    }
}

message!(PortMapping {
    1 protocol "protocol" always,
    2 container_port "container_port" if_set,
    3 host_port "host_port" if_set,
    4 host_ip "host_ip" if_set,
});

/// The Linux part of a sandbox's configuration.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxPodSandboxConfig {
    /// The cgroup that holds the pod: a path, or a slice under the systemd driver.
    pub cgroup_parent: String,
    /// Its namespaces and confinement.
    pub security_context: Option<LinuxSandboxSecurityContext>,
    /// Kernel settings to apply in its namespaces, by name.
    pub sysctls: BTreeMap<String, String>,
    /// What the sandbox itself costs, beyond its containers.
    pub overhead: Option<LinuxContainerResources>,
    /// The total over the pod's containers.
    pub resources: Option<LinuxContainerResources>,
    unknown_fields: UnknownFields,
}

impl LinuxPodSandboxConfig {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cgroup_parent: <String>::new(),
            security_context: None,
            sysctls: BTreeMap::new(),
            overhead: None,
            resources: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cgroup_parent`](#structfield.cgroup_parent).
    #[must_use]
    pub fn with_cgroup_parent(mut self, value: impl Into<String>) -> Self {
        self.cgroup_parent = value.into();
        self
    }

    /// Sets [`security_context`](#structfield.security_context).
    #[must_use]
    pub fn with_security_context(mut self, value: impl Into<LinuxSandboxSecurityContext>) -> Self {
        self.security_context = Some(value.into());
        self
    }

    /// Reads [`security_context`](#structfield.security_context), or an empty message if it is absent.
    pub fn security_context(&self) -> &LinuxSandboxSecurityContext {
        static EMPTY: LinuxSandboxSecurityContext = LinuxSandboxSecurityContext::new();
        self.security_context.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`sysctls`](#structfield.sysctls).
    #[must_use]
    pub fn with_sysctls(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.sysctls = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`overhead`](#structfield.overhead).
    #[must_use]
    pub fn with_overhead(mut self, value: impl Into<LinuxContainerResources>) -> Self {
        self.overhead = Some(value.into());
        self
    }

    /// Reads [`overhead`](#structfield.overhead), or an empty message if it is absent.
    pub fn overhead(&self) -> &LinuxContainerResources {
        static EMPTY: LinuxContainerResources = LinuxContainerResources::new();
        self.overhead.as_ref().unwrap_or(&EMPTY)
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
}

message!(LinuxPodSandboxConfig {
    1 cgroup_parent "cgroup_parent" if_set,
    2 security_context "security_context" if_set,
    3 sysctls "sysctls" if_set,
    4 overhead "overhead" if_set,
    5 resources "resources" if_set,
});

/// Asks for a new, ready sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RunPodSandboxRequest {
    /// What to make.
    pub config: Option<PodSandboxConfig>,
    /// The handler to run it with. Empty means the default; an unknown one is an error.
    pub runtime_handler: String,
    unknown_fields: UnknownFields,
}

impl RunPodSandboxRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            config: None,
            runtime_handler: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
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
}

message!(RunPodSandboxRequest {
    1 config "config" if_set,
    2 runtime_handler "runtime_handler" if_set,
});

/// The sandbox is ready.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RunPodSandboxResponse {
    /// Its id, never empty.
    pub pod_sandbox_id: String,
    unknown_fields: UnknownFields,
}

impl RunPodSandboxResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }
}

message!(RunPodSandboxResponse {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
});

/// Asks to stop a sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StopPodSandboxRequest {
    /// The sandbox's id, or a prefix that fits no other.
    pub pod_sandbox_id: String,
    unknown_fields: UnknownFields,
}

impl StopPodSandboxRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }
}

message!(StopPodSandboxRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
});

/// Nothing runs in the sandbox any more, and its network is released.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StopPodSandboxResponse {
    unknown_fields: UnknownFields,
}

impl StopPodSandboxResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(StopPodSandboxResponse {
});

/// Asks to remove a sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RemovePodSandboxRequest {
    /// The sandbox's id, or a prefix that fits no other.
    pub pod_sandbox_id: String,
    unknown_fields: UnknownFields,
}

impl RemovePodSandboxRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }
}

message!(RemovePodSandboxRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
});

/// The sandbox and its containers are gone.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RemovePodSandboxResponse {
    unknown_fields: UnknownFields,
}

impl RemovePodSandboxResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(RemovePodSandboxResponse {
});

/// A sandbox in detail.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStatus {
    /// Its full id.
    pub id: String,
    /// The name it was created with.
    pub metadata: Option<PodSandboxMetadata>,
    /// Whether it is ready.
    pub state: PodSandboxState,
    /// When it was created, in Unix nanoseconds; above zero.
    pub created_at: i64,
    /// Its addresses. None on the node's network or after a stop.
    pub network: Option<PodSandboxNetworkStatus>,
    /// Details for Linux.
    pub linux: Option<LinuxPodSandboxStatus>,
    /// The labels it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations it was created with.
    pub annotations: BTreeMap<String, String>,
    /// The handler it was created with.
    pub runtime_handler: String,
    unknown_fields: UnknownFields,
}

impl PodSandboxStatus {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            metadata: None,
            state: PodSandboxState::from_number(0),
            created_at: 0,
            network: None,
            linux: None,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            runtime_handler: <String>::new(),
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
    pub fn with_metadata(mut self, value: impl Into<PodSandboxMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &PodSandboxMetadata {
        static EMPTY: PodSandboxMetadata = PodSandboxMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: PodSandboxState) -> Self {
        self.state = value;
        self
    }

    /// Sets [`created_at`](#structfield.created_at).
    #[must_use]
    pub fn with_created_at(mut self, value: i64) -> Self {
        self.created_at = value;
        self
    }

    /// Sets [`network`](#structfield.network).
    #[must_use]
    pub fn with_network(mut self, value: impl Into<PodSandboxNetworkStatus>) -> Self {
        self.network = Some(value.into());
        self
    }

    /// Reads [`network`](#structfield.network), or an empty message if it is absent.
    pub fn network(&self) -> &PodSandboxNetworkStatus {
        static EMPTY: PodSandboxNetworkStatus = PodSandboxNetworkStatus::new();
        self.network.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxPodSandboxStatus>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxPodSandboxStatus {
        static EMPTY: LinuxPodSandboxStatus = LinuxPodSandboxStatus::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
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

    /// Sets [`runtime_handler`](#structfield.runtime_handler).
    #[must_use]
    pub fn with_runtime_handler(mut self, value: impl Into<String>) -> Self {
        self.runtime_handler = value.into();
        self
    }
}

message!(PodSandboxStatus {
    1 id "id" if_set,
    2 metadata "metadata" if_set,
    3 state "state" always,
    4 created_at "created_at" if_set,
    5 network "network" if_set,
    6 linux "linux" if_set,
    7 labels "labels" if_set,
    8 annotations "annotations" annotations,
    9 runtime_handler "runtime_handler" if_set,
});

/// The addresses of a sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxNetworkStatus {
    /// The primary address, with no prefix length.
    pub ip: String,
    /// The others, without the primary.
    pub additional_ips: Vec<PodIp>,
    unknown_fields: UnknownFields,
}

impl PodSandboxNetworkStatus {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            ip: <String>::new(),
            additional_ips: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`ip`](#structfield.ip).
    #[must_use]
    pub fn with_ip(mut self, value: impl Into<String>) -> Self {
        self.ip = value.into();
        self
    }

    /// Sets [`additional_ips`](#structfield.additional_ips).
    #[must_use]
    pub fn with_additional_ips(mut self, value: impl IntoIterator<Item = impl Into<PodIp>>) -> Self {
        self.additional_ips = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(PodSandboxNetworkStatus {
    1 ip "ip" if_set,
    2 additional_ips "additional_ips" if_set,
});

/// One address of a sandbox.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodIp {
    /// IPv4 or IPv6, with no prefix length.
    pub ip: String,
    unknown_fields: UnknownFields,
}

impl PodIp {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            ip: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`ip`](#structfield.ip).
    #[must_use]
    pub fn with_ip(mut self, value: impl Into<String>) -> Self {
        self.ip = value.into();
        self
    }
}

message!(PodIp {
    1 ip "ip" if_set,
});

/// The Linux part of a sandbox's status.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxPodSandboxStatus {
    /// Its namespaces.
    pub namespaces: Option<Namespace>,
    unknown_fields: UnknownFields,
}

impl LinuxPodSandboxStatus {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            namespaces: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`namespaces`](#structfield.namespaces).
    #[must_use]
    pub fn with_namespaces(mut self, value: impl Into<Namespace>) -> Self {
        self.namespaces = Some(value.into());
        self
    }

    /// Reads [`namespaces`](#structfield.namespaces), or an empty message if it is absent.
    pub fn namespaces(&self) -> &Namespace {
        static EMPTY: Namespace = Namespace::new();
        self.namespaces.as_ref().unwrap_or(&EMPTY)
    }
}

message!(LinuxPodSandboxStatus {
    1 namespaces "namespaces" if_set,
});

/// The namespaces that a sandbox runs in.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Namespace {
    /// The options it was created with. A kubelet replaces the sandbox if the network mode differs.
    pub options: Option<NamespaceOption>,
    unknown_fields: UnknownFields,
}

impl Namespace {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            options: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`options`](#structfield.options).
    #[must_use]
    pub fn with_options(mut self, value: impl Into<NamespaceOption>) -> Self {
        self.options = Some(value.into());
        self
    }

    /// Reads [`options`](#structfield.options), or an empty message if it is absent.
    pub fn options(&self) -> &NamespaceOption {
        static EMPTY: NamespaceOption = NamespaceOption::new();
        self.options.as_ref().unwrap_or(&EMPTY)
    }
}

message!(Namespace {
    2 options "options" if_set,
});

/// A sandbox as lists show it.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandbox {
    /// Its full id.
    pub id: String,
    /// The name it was created with.
    pub metadata: Option<PodSandboxMetadata>,
    /// Whether it is ready.
    pub state: PodSandboxState,
    /// When it was created, in Unix nanoseconds; above zero.
    pub created_at: i64,
    /// The labels it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations it was created with.
    pub annotations: BTreeMap<String, String>,
    /// The handler it was created with.
    pub runtime_handler: String,
    unknown_fields: UnknownFields,
}

impl PodSandbox {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            metadata: None,
            state: PodSandboxState::from_number(0),
            created_at: 0,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            runtime_handler: <String>::new(),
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
    pub fn with_metadata(mut self, value: impl Into<PodSandboxMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &PodSandboxMetadata {
        static EMPTY: PodSandboxMetadata = PodSandboxMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: PodSandboxState) -> Self {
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

    /// Sets [`runtime_handler`](#structfield.runtime_handler).
    #[must_use]
    pub fn with_runtime_handler(mut self, value: impl Into<String>) -> Self {
        self.runtime_handler = value.into();
        self
    }
}

message!(PodSandbox {
    1 id "id" if_set,
    2 metadata "metadata" if_set,
    3 state "state" always,
    4 created_at "created_at" if_set,
    5 labels "labels" if_set,
    6 annotations "annotations" annotations,
    7 runtime_handler "runtime_handler" if_set,
});

/// A sandbox state that can be absent from a filter.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStateValue {
    /// The state to match.
    pub state: PodSandboxState,
    unknown_fields: UnknownFields,
}

impl PodSandboxStateValue {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            state: PodSandboxState::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`state`](#structfield.state).
    #[must_use]
    pub fn with_state(mut self, value: PodSandboxState) -> Self {
        self.state = value;
        self
    }
}

message!(PodSandboxStateValue {
    1 state "state" always,
});

/// Selects the sandboxes that match every field that is set.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxFilter {
    /// The sandbox's id, or a prefix that fits no other.
    pub id: String,
    /// Only sandboxes in this state.
    pub state: Option<PodSandboxStateValue>,
    /// Labels that must all be present with exactly these values.
    pub label_selector: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl PodSandboxFilter {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            state: None,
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
    pub fn with_state(mut self, value: impl Into<PodSandboxStateValue>) -> Self {
        self.state = Some(value.into());
        self
    }

    /// Reads [`state`](#structfield.state), or an empty message if it is absent.
    pub fn state(&self) -> &PodSandboxStateValue {
        static EMPTY: PodSandboxStateValue = PodSandboxStateValue::new();
        self.state.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`label_selector`](#structfield.label_selector).
    #[must_use]
    pub fn with_label_selector(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.label_selector = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(PodSandboxFilter {
    1 id "id" if_set,
    2 state "state" if_set,
    3 label_selector "label_selector" if_set,
});

/// Asks for sandboxes in one reply.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListPodSandboxRequest {
    /// Which ones. Absent means all.
    pub filter: Option<PodSandboxFilter>,
    unknown_fields: UnknownFields,
}

impl ListPodSandboxRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<PodSandboxFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &PodSandboxFilter {
        static EMPTY: PodSandboxFilter = PodSandboxFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ListPodSandboxRequest {
    1 filter "filter" if_set,
});

/// The sandboxes that matched.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListPodSandboxResponse {
    /// In no set order.
    pub items: Vec<PodSandbox>,
    unknown_fields: UnknownFields,
}

impl ListPodSandboxResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            items: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`items`](#structfield.items).
    #[must_use]
    pub fn with_items(mut self, value: impl IntoIterator<Item = impl Into<PodSandbox>>) -> Self {
        self.items = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListPodSandboxResponse {
    1 items "items" if_set,
});

/// Asks for sandboxes in batches.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamPodSandboxesRequest {
    /// Which ones. Absent means all.
    pub filter: Option<PodSandboxFilter>,
    unknown_fields: UnknownFields,
}

impl StreamPodSandboxesRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<PodSandboxFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &PodSandboxFilter {
        static EMPTY: PodSandboxFilter = PodSandboxFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(StreamPodSandboxesRequest {
    1 filter "filter" if_set,
});

/// One batch of sandboxes.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamPodSandboxesResponse {
    /// At least one, and none that another batch holds.
    pub pod_sandboxes: Vec<PodSandbox>,
    unknown_fields: UnknownFields,
}

impl StreamPodSandboxesResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandboxes: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandboxes`](#structfield.pod_sandboxes).
    #[must_use]
    pub fn with_pod_sandboxes(mut self, value: impl IntoIterator<Item = impl Into<PodSandbox>>) -> Self {
        self.pod_sandboxes = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(StreamPodSandboxesResponse {
    1 pod_sandboxes "pod_sandboxes" if_set,
});

/// Gives notice that the kubelet has resized a pod's cgroup.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UpdatePodSandboxResourcesRequest {
    /// The sandbox's id, or a prefix that fits no other.
    pub pod_sandbox_id: String,
    /// What the sandbox itself costs now.
    pub overhead: Option<LinuxContainerResources>,
    /// The new total over the pod's containers.
    pub resources: Option<LinuxContainerResources>,
    unknown_fields: UnknownFields,
}

impl UpdatePodSandboxResourcesRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            overhead: None,
            resources: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`overhead`](#structfield.overhead).
    #[must_use]
    pub fn with_overhead(mut self, value: impl Into<LinuxContainerResources>) -> Self {
        self.overhead = Some(value.into());
        self
    }

    /// Reads [`overhead`](#structfield.overhead), or an empty message if it is absent.
    pub fn overhead(&self) -> &LinuxContainerResources {
        static EMPTY: LinuxContainerResources = LinuxContainerResources::new();
        self.overhead.as_ref().unwrap_or(&EMPTY)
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
}

message!(UpdatePodSandboxResourcesRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 overhead "overhead" if_set,
    3 resources "resources" if_set,
});

/// The notice was taken.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UpdatePodSandboxResourcesResponse {
    unknown_fields: UnknownFields,
}

impl UpdatePodSandboxResourcesResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(UpdatePodSandboxResourcesResponse {
});

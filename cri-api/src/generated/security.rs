// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// Where a security profile comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProfileType {
    /// The runtime supplies it.
    #[default]
    RuntimeDefault,
    /// No profile applies.
    Unconfined,
    /// It is on the node, under `localhost_ref`.
    Localhost,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(ProfileType "" {
    0 RuntimeDefault "RuntimeDefault",
    1 Unconfined "Unconfined",
    2 Localhost "Localhost",
});

/// Whose Linux namespace a sandbox or container lives in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NamespaceMode {
    /// The sandbox's, shared by all its containers.
    #[default]
    Pod,
    /// One made for this container alone.
    Container,
    /// The host's.
    Node,
    /// That of the container named by `target_id`.
    Target,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(NamespaceMode "" {
    0 Pod "POD",
    1 Container "CONTAINER",
    2 Node "NODE",
    3 Target "TARGET",
});

/// Whether the image has a say in a process's extra groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SupplementalGroupsPolicy {
    /// The user's groups in the image's `/etc/group` are added to the requested ones.
    #[default]
    Merge,
    /// Only the requested groups apply.
    Strict,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(SupplementalGroupsPolicy "" {
    0 Merge "Merge",
    1 Strict "Strict",
});

/// The Linux namespaces of a sandbox or container. An unset mode is `POD`.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NamespaceOption {
    /// `POD` or `NODE`.
    pub network: NamespaceMode,
    /// Any mode. The kubelet sends `CONTAINER` unless the pod shares its processes.
    pub pid: NamespaceMode,
    /// `POD` or `NODE`.
    pub ipc: NamespaceMode,
    /// The container to join under `TARGET`. It must be in the same sandbox.
    pub target_id: String,
    /// The user namespace. Absent means the host's.
    pub userns_options: Option<UserNamespace>,
    unknown_fields: UnknownFields,
}

impl NamespaceOption {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            network: NamespaceMode::from_number(0),
            pid: NamespaceMode::from_number(0),
            ipc: NamespaceMode::from_number(0),
            target_id: <String>::new(),
            userns_options: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`network`](#structfield.network).
    #[must_use]
    pub fn with_network(mut self, value: NamespaceMode) -> Self {
        self.network = value;
        self
    }

    /// Sets [`pid`](#structfield.pid).
    #[must_use]
    pub fn with_pid(mut self, value: NamespaceMode) -> Self {
        self.pid = value;
        self
    }

    /// Sets [`ipc`](#structfield.ipc).
    #[must_use]
    pub fn with_ipc(mut self, value: NamespaceMode) -> Self {
        self.ipc = value;
        self
    }

    /// Sets [`target_id`](#structfield.target_id).
    #[must_use]
    pub fn with_target_id(mut self, value: impl Into<String>) -> Self {
        self.target_id = value.into();
        self
    }

    /// Sets [`userns_options`](#structfield.userns_options).
    #[must_use]
    pub fn with_userns_options(mut self, value: impl Into<UserNamespace>) -> Self {
        self.userns_options = Some(value.into());
        self
    }

    /// Reads [`userns_options`](#structfield.userns_options), or an empty message if it is absent.
    pub fn userns_options(&self) -> &UserNamespace {
        static EMPTY: UserNamespace = UserNamespace::new();
        self.userns_options.as_ref().unwrap_or(&EMPTY)
    }
}

message!(NamespaceOption {
    1 network "network" always,
    2 pid "pid" always,
    3 ipc "ipc" always,
    4 target_id "target_id" if_set,
    5 userns_options "userns_options" if_set,
});

/// A user namespace and its id ranges.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct UserNamespace {
    /// `POD` for a namespace with these mappings, or `NODE` for the host's with none.
    pub mode: NamespaceMode,
    /// The user id ranges.
    pub uids: Vec<IdMapping>,
    /// The group id ranges.
    pub gids: Vec<IdMapping>,
    unknown_fields: UnknownFields,
}

impl UserNamespace {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            mode: NamespaceMode::from_number(0),
            uids: Vec::new(),
            gids: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`mode`](#structfield.mode).
    #[must_use]
    pub fn with_mode(mut self, value: NamespaceMode) -> Self {
        self.mode = value;
        self
    }

    /// Sets [`uids`](#structfield.uids).
    #[must_use]
    pub fn with_uids(mut self, value: impl IntoIterator<Item = impl Into<IdMapping>>) -> Self {
        self.uids = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`gids`](#structfield.gids).
    #[must_use]
    pub fn with_gids(mut self, value: impl IntoIterator<Item = impl Into<IdMapping>>) -> Self {
        self.gids = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(UserNamespace {
    1 mode "mode" always,
    2 uids "uids" if_set,
    3 gids "gids" if_set,
});

/// A run of user or group ids, seen from outside and inside a user namespace.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct IdMapping {
    /// The first id on the host.
    pub host_id: u32,
    /// The first id in the container.
    pub container_id: u32,
    /// How many ids the run covers.
    pub length: u32,
    unknown_fields: UnknownFields,
}

impl IdMapping {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            host_id: 0,
            container_id: 0,
            length: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`host_id`](#structfield.host_id).
    #[must_use]
    pub fn with_host_id(mut self, value: u32) -> Self {
        self.host_id = value;
        self
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: u32) -> Self {
        self.container_id = value;
        self
    }

    /// Sets [`length`](#structfield.length).
    #[must_use]
    pub fn with_length(mut self, value: u32) -> Self {
        self.length = value;
        self
    }
}

message!(IdMapping {
    1 host_id "host_id" if_set,
    2 container_id "container_id" if_set,
    3 length "length" if_set,
});

/// The four parts of an SELinux label. The runtime picks any that is empty.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SeLinuxOption {
    /// The SELinux user.
    pub user: String,
    /// The role.
    pub role: String,
    /// The type, such as `container_t`.
    pub r#type: String,
    /// The MCS level, such as `s0:c1,c2`.
    pub level: String,
    unknown_fields: UnknownFields,
}

impl SeLinuxOption {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            user: <String>::new(),
            role: <String>::new(),
            r#type: <String>::new(),
            level: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`user`](#structfield.user).
    #[must_use]
    pub fn with_user(mut self, value: impl Into<String>) -> Self {
        self.user = value.into();
        self
    }

    /// Sets [`role`](#structfield.role).
    #[must_use]
    pub fn with_role(mut self, value: impl Into<String>) -> Self {
        self.role = value.into();
        self
    }

    /// Sets [`type`](#structfield.type).
    #[must_use]
    pub fn with_type(mut self, value: impl Into<String>) -> Self {
        self.r#type = value.into();
        self
    }

    /// Sets [`level`](#structfield.level).
    #[must_use]
    pub fn with_level(mut self, value: impl Into<String>) -> Self {
        self.level = value.into();
        self
    }
}

message!(SeLinuxOption {
    1 user "user" if_set,
    2 role "role" if_set,
    3 r#type "type" if_set,
    4 level "level" if_set,
});

/// Selects a seccomp or AppArmor profile.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SecurityProfile {
    /// Where the profile comes from.
    pub profile_type: ProfileType,
    /// Only for `Localhost`: the absolute path of a seccomp file, or the name of a loaded AppArmor
    /// profile.
    pub localhost_ref: String,
    unknown_fields: UnknownFields,
}

impl SecurityProfile {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            profile_type: ProfileType::from_number(0),
            localhost_ref: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`profile_type`](#structfield.profile_type).
    #[must_use]
    pub fn with_profile_type(mut self, value: ProfileType) -> Self {
        self.profile_type = value;
        self
    }

    /// Sets [`localhost_ref`](#structfield.localhost_ref).
    #[must_use]
    pub fn with_localhost_ref(mut self, value: impl Into<String>) -> Self {
        self.localhost_ref = value.into();
        self
    }
}

message!(SecurityProfile {
    1 profile_type "profile_type" always,
    2 localhost_ref "localhost_ref" if_set,
});

/// Changes to the runtime's default capabilities. Names have no `CAP_` prefix, and `ALL` means
/// every one.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Capability {
    /// Capabilities to grant.
    pub add_capabilities: Vec<String>,
    /// Capabilities to take away.
    pub drop_capabilities: Vec<String>,
    /// Capabilities to grant so that a process which is not root keeps them across exec.
    pub add_ambient_capabilities: Vec<String>,
    unknown_fields: UnknownFields,
}

impl Capability {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            add_capabilities: Vec::new(),
            drop_capabilities: Vec::new(),
            add_ambient_capabilities: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`add_capabilities`](#structfield.add_capabilities).
    #[must_use]
    pub fn with_add_capabilities(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.add_capabilities = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`drop_capabilities`](#structfield.drop_capabilities).
    #[must_use]
    pub fn with_drop_capabilities(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.drop_capabilities = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`add_ambient_capabilities`](#structfield.add_ambient_capabilities).
    #[must_use]
    pub fn with_add_ambient_capabilities(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.add_ambient_capabilities = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(Capability {
    1 add_capabilities "add_capabilities" if_set,
    2 drop_capabilities "drop_capabilities" if_set,
    3 add_ambient_capabilities "add_ambient_capabilities" if_set,
});

/// The confinement of a sandbox itself. Its containers each bring their own.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxSandboxSecurityContext {
    /// The namespaces to create or to take from the host.
    pub namespace_options: Option<NamespaceOption>,
    /// The SELinux label.
    pub selinux_options: Option<SeLinuxOption>,
    /// The uid of the sandbox's own process.
    pub run_as_user: Option<Int64Value>,
    /// Make the sandbox's root filesystem read-only.
    pub readonly_rootfs: bool,
    /// Extra gids for the sandbox's own process.
    pub supplemental_groups: Vec<i64>,
    /// Must be set if any container in the sandbox is to be privileged.
    pub privileged: bool,
    /// The older form of `seccomp`: `runtime/default`, `unconfined` or `localhost/<path>`.
    #[deprecated]
    pub seccomp_profile_path: String,
    /// The gid of the sandbox's own process. An error without `run_as_user`.
    pub run_as_group: Option<Int64Value>,
    /// The seccomp profile. Absent means unconfined.
    pub seccomp: Option<SecurityProfile>,
    /// The AppArmor profile.
    pub apparmor: Option<SecurityProfile>,
    /// Whether groups from the image are added.
    pub supplemental_groups_policy: SupplementalGroupsPolicy,
    unknown_fields: UnknownFields,
}

impl LinuxSandboxSecurityContext {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            namespace_options: None,
            selinux_options: None,
            run_as_user: None,
            readonly_rootfs: false,
            supplemental_groups: Vec::new(),
            privileged: false,
            seccomp_profile_path: <String>::new(),
            run_as_group: None,
            seccomp: None,
            apparmor: None,
            supplemental_groups_policy: SupplementalGroupsPolicy::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`namespace_options`](#structfield.namespace_options).
    #[must_use]
    pub fn with_namespace_options(mut self, value: impl Into<NamespaceOption>) -> Self {
        self.namespace_options = Some(value.into());
        self
    }

    /// Reads [`namespace_options`](#structfield.namespace_options), or an empty message if it is absent.
    pub fn namespace_options(&self) -> &NamespaceOption {
        static EMPTY: NamespaceOption = NamespaceOption::new();
        self.namespace_options.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`selinux_options`](#structfield.selinux_options).
    #[must_use]
    pub fn with_selinux_options(mut self, value: impl Into<SeLinuxOption>) -> Self {
        self.selinux_options = Some(value.into());
        self
    }

    /// Reads [`selinux_options`](#structfield.selinux_options), or an empty message if it is absent.
    pub fn selinux_options(&self) -> &SeLinuxOption {
        static EMPTY: SeLinuxOption = SeLinuxOption::new();
        self.selinux_options.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`run_as_user`](#structfield.run_as_user).
    #[must_use]
    pub fn with_run_as_user(mut self, value: impl Into<Int64Value>) -> Self {
        self.run_as_user = Some(value.into());
        self
    }

    /// Reads [`run_as_user`](#structfield.run_as_user), or an empty message if it is absent.
    pub fn run_as_user(&self) -> &Int64Value {
        static EMPTY: Int64Value = Int64Value::new();
        self.run_as_user.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`readonly_rootfs`](#structfield.readonly_rootfs).
    #[must_use]
    pub fn with_readonly_rootfs(mut self, value: bool) -> Self {
        self.readonly_rootfs = value;
        self
    }

    /// Sets [`supplemental_groups`](#structfield.supplemental_groups).
    #[must_use]
    pub fn with_supplemental_groups(mut self, value: impl IntoIterator<Item = i64>) -> Self {
        self.supplemental_groups = value.into_iter().collect();
        self
    }

    /// Sets [`privileged`](#structfield.privileged).
    #[must_use]
    pub fn with_privileged(mut self, value: bool) -> Self {
        self.privileged = value;
        self
    }

    /// Sets [`seccomp_profile_path`](#structfield.seccomp_profile_path).
    #[deprecated]
    #[must_use]
    pub fn with_seccomp_profile_path(mut self, value: impl Into<String>) -> Self {
        self.seccomp_profile_path = value.into();
        self
    }

    /// Sets [`run_as_group`](#structfield.run_as_group).
    #[must_use]
    pub fn with_run_as_group(mut self, value: impl Into<Int64Value>) -> Self {
        self.run_as_group = Some(value.into());
        self
    }

    /// Reads [`run_as_group`](#structfield.run_as_group), or an empty message if it is absent.
    pub fn run_as_group(&self) -> &Int64Value {
        static EMPTY: Int64Value = Int64Value::new();
        self.run_as_group.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`seccomp`](#structfield.seccomp).
    #[must_use]
    pub fn with_seccomp(mut self, value: impl Into<SecurityProfile>) -> Self {
        self.seccomp = Some(value.into());
        self
    }

    /// Reads [`seccomp`](#structfield.seccomp), or an empty message if it is absent.
    pub fn seccomp(&self) -> &SecurityProfile {
        static EMPTY: SecurityProfile = SecurityProfile::new();
        self.seccomp.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`apparmor`](#structfield.apparmor).
    #[must_use]
    pub fn with_apparmor(mut self, value: impl Into<SecurityProfile>) -> Self {
        self.apparmor = Some(value.into());
        self
    }

    /// Reads [`apparmor`](#structfield.apparmor), or an empty message if it is absent.
    pub fn apparmor(&self) -> &SecurityProfile {
        static EMPTY: SecurityProfile = SecurityProfile::new();
        self.apparmor.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`supplemental_groups_policy`](#structfield.supplemental_groups_policy).
    #[must_use]
    pub fn with_supplemental_groups_policy(mut self, value: SupplementalGroupsPolicy) -> Self {
        self.supplemental_groups_policy = value;
        self
    }
}

message!(LinuxSandboxSecurityContext {
    1 namespace_options "namespace_options" if_set,
    2 selinux_options "selinux_options" if_set,
    3 run_as_user "run_as_user" if_set,
    4 readonly_rootfs "readonly_rootfs" if_set,
    5 supplemental_groups "supplemental_groups" if_set,
    6 privileged "privileged" if_set,
    7 seccomp_profile_path "seccomp_profile_path" if_set,
    8 run_as_group "run_as_group" if_set,
    9 seccomp "seccomp" if_set,
    10 apparmor "apparmor" if_set,
    11 supplemental_groups_policy "supplemental_groups_policy" always,
});

/// The identity and confinement of a container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxContainerSecurityContext {
    /// Capabilities to add and drop.
    pub capabilities: Option<Capability>,
    /// Give all capabilities and host devices, and lift seccomp, AppArmor, SELinux and path masks.
    /// Needs a privileged sandbox.
    pub privileged: bool,
    /// The namespaces to run in.
    pub namespace_options: Option<NamespaceOption>,
    /// The SELinux label.
    pub selinux_options: Option<SeLinuxOption>,
    /// The uid. Set this or `run_as_username`, not both; with neither, the image decides.
    pub run_as_user: Option<Int64Value>,
    /// The user by name, which the image's `/etc/passwd` must hold.
    pub run_as_username: String,
    /// Make the root filesystem read-only.
    pub readonly_rootfs: bool,
    /// Extra gids for the first process.
    pub supplemental_groups: Vec<i64>,
    /// The older form of `apparmor`: `runtime/default`, `unconfined` or `localhost/<name>`.
    #[deprecated]
    pub apparmor_profile: String,
    /// The older form of `seccomp`: `runtime/default`, `unconfined` or `localhost/<path>`.
    #[deprecated]
    pub seccomp_profile_path: String,
    /// Stop setuid programs and file capabilities from raising privileges.
    pub no_new_privs: bool,
    /// The gid. An error unless a user is set too.
    pub run_as_group: Option<Int64Value>,
    /// Paths to hide from the container.
    pub masked_paths: Vec<String>,
    /// Paths that the container may read but not write.
    pub readonly_paths: Vec<String>,
    /// The seccomp profile. Absent means unconfined.
    pub seccomp: Option<SecurityProfile>,
    /// The AppArmor profile.
    pub apparmor: Option<SecurityProfile>,
    /// Whether groups from the image are added.
    pub supplemental_groups_policy: SupplementalGroupsPolicy,
    unknown_fields: UnknownFields,
}

impl LinuxContainerSecurityContext {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            capabilities: None,
            privileged: false,
            namespace_options: None,
            selinux_options: None,
            run_as_user: None,
            run_as_username: <String>::new(),
            readonly_rootfs: false,
            supplemental_groups: Vec::new(),
            apparmor_profile: <String>::new(),
            seccomp_profile_path: <String>::new(),
            no_new_privs: false,
            run_as_group: None,
            masked_paths: Vec::new(),
            readonly_paths: Vec::new(),
            seccomp: None,
            apparmor: None,
            supplemental_groups_policy: SupplementalGroupsPolicy::from_number(0),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`capabilities`](#structfield.capabilities).
    #[must_use]
    pub fn with_capabilities(mut self, value: impl Into<Capability>) -> Self {
        self.capabilities = Some(value.into());
        self
    }

    /// Reads [`capabilities`](#structfield.capabilities), or an empty message if it is absent.
    pub fn capabilities(&self) -> &Capability {
        static EMPTY: Capability = Capability::new();
        self.capabilities.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`privileged`](#structfield.privileged).
    #[must_use]
    pub fn with_privileged(mut self, value: bool) -> Self {
        self.privileged = value;
        self
    }

    /// Sets [`namespace_options`](#structfield.namespace_options).
    #[must_use]
    pub fn with_namespace_options(mut self, value: impl Into<NamespaceOption>) -> Self {
        self.namespace_options = Some(value.into());
        self
    }

    /// Reads [`namespace_options`](#structfield.namespace_options), or an empty message if it is absent.
    pub fn namespace_options(&self) -> &NamespaceOption {
        static EMPTY: NamespaceOption = NamespaceOption::new();
        self.namespace_options.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`selinux_options`](#structfield.selinux_options).
    #[must_use]
    pub fn with_selinux_options(mut self, value: impl Into<SeLinuxOption>) -> Self {
        self.selinux_options = Some(value.into());
        self
    }

    /// Reads [`selinux_options`](#structfield.selinux_options), or an empty message if it is absent.
    pub fn selinux_options(&self) -> &SeLinuxOption {
        static EMPTY: SeLinuxOption = SeLinuxOption::new();
        self.selinux_options.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`run_as_user`](#structfield.run_as_user).
    #[must_use]
    pub fn with_run_as_user(mut self, value: impl Into<Int64Value>) -> Self {
        self.run_as_user = Some(value.into());
        self
    }

    /// Reads [`run_as_user`](#structfield.run_as_user), or an empty message if it is absent.
    pub fn run_as_user(&self) -> &Int64Value {
        static EMPTY: Int64Value = Int64Value::new();
        self.run_as_user.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`run_as_username`](#structfield.run_as_username).
    #[must_use]
    pub fn with_run_as_username(mut self, value: impl Into<String>) -> Self {
        self.run_as_username = value.into();
        self
    }

    /// Sets [`readonly_rootfs`](#structfield.readonly_rootfs).
    #[must_use]
    pub fn with_readonly_rootfs(mut self, value: bool) -> Self {
        self.readonly_rootfs = value;
        self
    }

    /// Sets [`supplemental_groups`](#structfield.supplemental_groups).
    #[must_use]
    pub fn with_supplemental_groups(mut self, value: impl IntoIterator<Item = i64>) -> Self {
        self.supplemental_groups = value.into_iter().collect();
        self
    }

    /// Sets [`apparmor_profile`](#structfield.apparmor_profile).
    #[deprecated]
    #[must_use]
    pub fn with_apparmor_profile(mut self, value: impl Into<String>) -> Self {
        self.apparmor_profile = value.into();
        self
    }

    /// Sets [`seccomp_profile_path`](#structfield.seccomp_profile_path).
    #[deprecated]
    #[must_use]
    pub fn with_seccomp_profile_path(mut self, value: impl Into<String>) -> Self {
        self.seccomp_profile_path = value.into();
        self
    }

    /// Sets [`no_new_privs`](#structfield.no_new_privs).
    #[must_use]
    pub fn with_no_new_privs(mut self, value: bool) -> Self {
        self.no_new_privs = value;
        self
    }

    /// Sets [`run_as_group`](#structfield.run_as_group).
    #[must_use]
    pub fn with_run_as_group(mut self, value: impl Into<Int64Value>) -> Self {
        self.run_as_group = Some(value.into());
        self
    }

    /// Reads [`run_as_group`](#structfield.run_as_group), or an empty message if it is absent.
    pub fn run_as_group(&self) -> &Int64Value {
        static EMPTY: Int64Value = Int64Value::new();
        self.run_as_group.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`masked_paths`](#structfield.masked_paths).
    #[must_use]
    pub fn with_masked_paths(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.masked_paths = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`readonly_paths`](#structfield.readonly_paths).
    #[must_use]
    pub fn with_readonly_paths(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.readonly_paths = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`seccomp`](#structfield.seccomp).
    #[must_use]
    pub fn with_seccomp(mut self, value: impl Into<SecurityProfile>) -> Self {
        self.seccomp = Some(value.into());
        self
    }

    /// Reads [`seccomp`](#structfield.seccomp), or an empty message if it is absent.
    pub fn seccomp(&self) -> &SecurityProfile {
        static EMPTY: SecurityProfile = SecurityProfile::new();
        self.seccomp.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`apparmor`](#structfield.apparmor).
    #[must_use]
    pub fn with_apparmor(mut self, value: impl Into<SecurityProfile>) -> Self {
        self.apparmor = Some(value.into());
        self
    }

    /// Reads [`apparmor`](#structfield.apparmor), or an empty message if it is absent.
    pub fn apparmor(&self) -> &SecurityProfile {
        static EMPTY: SecurityProfile = SecurityProfile::new();
        self.apparmor.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`supplemental_groups_policy`](#structfield.supplemental_groups_policy).
    #[must_use]
    pub fn with_supplemental_groups_policy(mut self, value: SupplementalGroupsPolicy) -> Self {
        self.supplemental_groups_policy = value;
        self
    }
}

message!(LinuxContainerSecurityContext {
    1 capabilities "capabilities" if_set,
    2 privileged "privileged" if_set,
    3 namespace_options "namespace_options" if_set,
    4 selinux_options "selinux_options" if_set,
    5 run_as_user "run_as_user" if_set,
    6 run_as_username "run_as_username" if_set,
    7 readonly_rootfs "readonly_rootfs" if_set,
    8 supplemental_groups "supplemental_groups" if_set,
    9 apparmor_profile "apparmor_profile" if_set,
    10 seccomp_profile_path "seccomp_profile_path" if_set,
    11 no_new_privs "no_new_privs" if_set,
    12 run_as_group "run_as_group" if_set,
    13 masked_paths "masked_paths" if_set,
    14 readonly_paths "readonly_paths" if_set,
    15 seccomp "seccomp" if_set,
    16 apparmor "apparmor" if_set,
    17 supplemental_groups_policy "supplemental_groups_policy" always,
});

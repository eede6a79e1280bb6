//! The settings that a config may hold, for a backend that honours only some.

use cri_api::v1::{
    ContainerConfig, Mount, MountPropagation, NamespaceMode, NamespaceOption, PodSandboxConfig,
    ProfileType, SeLinuxOption, SecurityProfile, SupplementalGroupsPolicy,
};
use cri_api::{Error, Result};

/// Something that a sandbox's or a container's config can ask of a backend: see
/// [`Container::refuse_except`](super::Container::refuse_except).
///
/// The command, environment, working directory, stop signal, labels and log path are not listed,
/// since every backend honours them. A setting that a later release adds is refused until the
/// backend lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Setting {
    /// A pod's host name. The kubelet sends one for every pod that has its own network.
    Hostname,
    /// A pod's DNS settings. The kubelet always sends them.
    Dns,
    /// Ports of the node that lead to the pod.
    HostPorts,
    /// A pod's kernel parameters.
    Sysctls,
    /// The cgroup to put a pod's containers in. The kubelet always sends one.
    CgroupParent,
    /// The node's network namespace.
    HostNetwork,
    /// The node's PID namespace.
    HostPid,
    /// The node's IPC namespace.
    HostIpc,
    /// One PID namespace for the whole pod. This is the CRI's default, though not the kubelet's.
    SharedPid,
    /// The PID namespace of another container.
    TargetPid,
    /// A user namespace.
    UserNamespace,
    /// A user or group by number.
    RunAsUser,
    /// A user by name.
    RunAsUsername,
    /// Supplemental groups, or the `Strict` policy for them.
    SupplementalGroups,
    /// Privileged mode.
    Privileged,
    /// Capabilities to add or drop.
    Capabilities,
    /// `no_new_privs`.
    NoNewPrivileges,
    /// A read-only root file system.
    ReadOnlyRootfs,
    /// Masked or read-only paths in `/proc` and `/sys`. The kubelet nearly always sends them.
    MaskedPaths,
    /// A seccomp profile other than `Unconfined`. The kubelet sends one for every sandbox.
    Seccomp,
    /// An AppArmor profile other than `Unconfined`.
    AppArmor,
    /// SELinux options.
    Selinux,
    /// Mounts of host paths. The kubelet nearly always sends some, such as `/etc/hosts`.
    Mounts,
    /// A mount whose propagation is not private.
    MountPropagation,
    /// A recursively read-only mount.
    RecursiveReadOnlyMounts,
    /// A mount with `noexec`, `nodev` or `nosuid`.
    MountOptions,
    /// A mount with id mappings.
    IdMappedMounts,
    /// A mount of an image.
    ImageMounts,
    /// Devices of the node.
    Devices,
    /// CDI devices.
    CdiDevices,
    /// A CPU weight. The kubelet always sends one.
    CpuShares,
    /// A CPU limit.
    CpuQuota,
    /// Particular CPUs or memory nodes.
    Cpuset,
    /// A limit on memory or swap.
    MemoryLimit,
    /// An allowance of huge pages.
    HugePages,
    /// cgroup v2 files to write. On such a node the kubelet always sends some.
    Unified,
    /// An OOM score. The kubelet always sends one.
    OomScoreAdj,
    /// Standard input.
    Stdin,
    /// A terminal.
    Tty,
    /// Windows settings.
    Windows,
}

pub(super) fn refuse_except(asked: Vec<Setting>, honoured: &[Setting]) -> Result<()> {
    let refused = asked.iter().filter(|setting| !honoured.contains(setting));
    let refused: Vec<_> = refused.map(|setting| format!("{setting:?}")).collect();
    if refused.is_empty() {
        return Ok(());
    }
    Err(Error::unimplemented(format!("this runtime does not support {}", refused.join(", "))))
}

pub(super) fn of_sandbox(config: &PodSandboxConfig) -> Vec<Setting> {
    let security = config.linux().security_context();
    #[expect(deprecated, reason = "old clients still send it")]
    let seccomp = confines(&security.seccomp, &security.seccomp_profile_path);
    let dns = config.dns_config();
    let dns = [&dns.servers, &dns.searches, &dns.options];
    let all = [
        (Setting::Hostname, !config.hostname.is_empty()),
        (Setting::Dns, dns.iter().any(|list| !list.is_empty())),
        (Setting::HostPorts, config.port_mappings.iter().any(|port| port.host_port != 0)),
        (Setting::Sysctls, !config.linux().sysctls.is_empty()),
        (Setting::CgroupParent, !config.linux().cgroup_parent.is_empty()),
        (Setting::RunAsUser, security.run_as_user.is_some() || security.run_as_group.is_some()),
        (
            Setting::SupplementalGroups,
            has_groups(&security.supplemental_groups, security.supplemental_groups_policy),
        ),
        (Setting::Privileged, security.privileged),
        (Setting::ReadOnlyRootfs, security.readonly_rootfs),
        (Setting::Seccomp, seccomp),
        (Setting::AppArmor, confines(&security.apparmor, "")),
        (Setting::Selinux, has_label(security.selinux_options())),
        (Setting::Windows, config.windows.is_some()),
    ];
    asked(all.into_iter().chain(namespaces(security.namespace_options())))
}

pub(super) fn of_container(config: &ContainerConfig) -> Vec<Setting> {
    let security = config.linux().security_context();
    #[expect(deprecated, reason = "old clients still send it")]
    let seccomp = confines(&security.seccomp, &security.seccomp_profile_path);
    #[expect(deprecated, reason = "old clients still send it")]
    let apparmor = confines(&security.apparmor, &security.apparmor_profile);
    let named = security.capabilities();
    let named =
        [&named.add_capabilities, &named.drop_capabilities, &named.add_ambient_capabilities];
    let any_mount = |holds: fn(&Mount) -> bool| config.mounts.iter().any(holds);
    let limits = config.linux().resources();
    let all = [
        (Setting::RunAsUser, security.run_as_user.is_some() || security.run_as_group.is_some()),
        (Setting::RunAsUsername, !security.run_as_username.is_empty()),
        (
            Setting::SupplementalGroups,
            has_groups(&security.supplemental_groups, security.supplemental_groups_policy),
        ),
        (Setting::Privileged, security.privileged),
        (Setting::Capabilities, named.iter().any(|list| !list.is_empty())),
        (Setting::NoNewPrivileges, security.no_new_privs),
        (Setting::ReadOnlyRootfs, security.readonly_rootfs),
        (Setting::MaskedPaths, security.masked_paths.len() + security.readonly_paths.len() > 0),
        (Setting::Seccomp, seccomp),
        (Setting::AppArmor, apparmor),
        (Setting::Selinux, has_label(security.selinux_options())),
        (Setting::Mounts, any_mount(|it| it.image().image.is_empty())),
        (Setting::MountPropagation, any_mount(|it| it.propagation != MountPropagation::Private)),
        (Setting::RecursiveReadOnlyMounts, any_mount(|it| it.recursive_read_only)),
        (
            Setting::IdMappedMounts,
            any_mount(|it| it.uid_mappings.len() + it.gid_mappings.len() > 0),
        ),
        (Setting::MountOptions, any_mount(|it| !it.mount_options.is_empty())),
        (Setting::ImageMounts, any_mount(|it| !it.image().image.is_empty())),
        (Setting::Devices, !config.devices.is_empty()),
        (Setting::CdiDevices, !config.cdi_devices.is_empty()),
        (Setting::CpuShares, limits.cpu_shares > 0),
        (Setting::CpuQuota, limits.cpu_quota > 0),
        (Setting::Cpuset, !limits.cpuset_cpus.is_empty() || !limits.cpuset_mems.is_empty()),
        (
            Setting::MemoryLimit,
            limits.memory_limit_in_bytes > 0 || limits.memory_swap_limit_in_bytes > 0,
        ),
        // The kubelet sends a limit of zero for every page size.
        (Setting::HugePages, limits.hugepage_limits.iter().any(|pages| pages.limit > 0)),
        (Setting::Unified, !limits.unified.is_empty()),
        (Setting::OomScoreAdj, limits.oom_score_adj != 0),
        (Setting::Stdin, config.stdin),
        (Setting::Tty, config.tty),
        (Setting::Windows, config.windows.is_some()),
    ];
    // In a container's config, PID mode `Pod` only means "as the sandbox has it". `SharedPid` is
    // therefore checked for the sandbox and not here.
    let namespaces = namespaces(security.namespace_options()).into_iter();
    asked(all.into_iter().chain(namespaces.filter(|(it, _)| *it != Setting::SharedPid)))
}

fn asked(all: impl Iterator<Item = (Setting, bool)>) -> Vec<Setting> {
    all.filter_map(|(setting, asked)| asked.then_some(setting)).collect()
}

fn namespaces(options: &NamespaceOption) -> [(Setting, bool); 6] {
    let user = options.userns_options.as_ref();
    [
        (Setting::HostNetwork, options.network == NamespaceMode::Node),
        (Setting::HostPid, options.pid == NamespaceMode::Node),
        (Setting::HostIpc, options.ipc == NamespaceMode::Node),
        (Setting::SharedPid, options.pid == NamespaceMode::Pod),
        (Setting::TargetPid, options.pid == NamespaceMode::Target),
        (Setting::UserNamespace, user.is_some_and(|user| user.mode != NamespaceMode::Node)),
    ]
}

fn confines(profile: &Option<SecurityProfile>, legacy: &str) -> bool {
    match profile {
        Some(profile) => profile.profile_type != ProfileType::Unconfined,
        None => !["", "unconfined"].contains(&legacy),
    }
}

fn has_groups(groups: &[i64], policy: SupplementalGroupsPolicy) -> bool {
    !groups.is_empty() || policy != SupplementalGroupsPolicy::Merge
}

fn has_label(options: &SeLinuxOption) -> bool {
    [&options.user, &options.role, &options.r#type, &options.level].iter().any(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use cri_api::v1::{
        HugepageLimit, LinuxContainerConfig, LinuxContainerResources,
        LinuxContainerSecurityContext, PortMapping, UserNamespace,
    };

    use super::*;

    #[test]
    fn a_value_that_asks_for_nothing_is_no_setting() {
        let node_users = UserNamespace::new().with_mode(NamespaceMode::Node);
        let security = LinuxContainerSecurityContext::new()
            .with_seccomp(SecurityProfile::new().with_profile_type(ProfileType::Unconfined))
            .with_selinux_options(SeLinuxOption::new())
            .with_namespace_options(NamespaceOption::new().with_userns_options(node_users));
        let limits = LinuxContainerResources::new()
            .with_cpu_period(100_000)
            .with_cpu_quota(-1)
            .with_hugepage_limits([HugepageLimit::new().with_page_size("2MB")]);
        let linux = LinuxContainerConfig::new().with_security_context(security);
        let config = ContainerConfig::new().with_linux(linux.with_resources(limits));
        assert_eq!(of_container(&config), []);

        let exposed = PortMapping::new().with_container_port(80);
        let pod = PodSandboxConfig::new().with_port_mappings([exposed]);
        assert_eq!(of_sandbox(&pod), [Setting::SharedPid]);
    }

    #[test]
    fn all_that_is_not_honoured_is_named() {
        let security = LinuxContainerSecurityContext::new()
            .with_run_as_user(0)
            .with_seccomp(SecurityProfile::new());
        let config = ContainerConfig::new()
            .with_linux(LinuxContainerConfig::new().with_security_context(security))
            .with_mounts([Mount::new().with_image("data")])
            .with_tty(true);
        let error = refuse_except(of_container(&config), &[Setting::Tty, Setting::Mounts]);
        assert_eq!(
            error.unwrap_err().message(),
            "this runtime does not support RunAsUser, Seccomp, ImageMounts"
        );
        refuse_except(of_container(&config), &of_container(&config)).unwrap();
    }
}

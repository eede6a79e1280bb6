//! Which settings a machine honours, and the configs that its guest gets.

use cri_api::v1::{
    ContainerConfig, ContainerMetadata, KeyValue, LinuxContainerResources, LinuxPodSandboxConfig,
    LinuxSandboxSecurityContext, PodSandboxConfig,
};
use cri_api::{Result, time};
use cri_server_kit::backend::{Container, Sandbox, Setting};
use vm_shim::setup::{self, Interface};

/// The settings left out refer to the node: its namespaces, devices, mounts and security modules. A
/// privileged container is privileged in its machine only.
pub const HONOURED: &[Setting] = &[
    Setting::Hostname,
    Setting::Dns,
    Setting::HostPorts,
    Setting::Sysctls,
    Setting::CgroupParent,
    Setting::SharedPid,
    Setting::TargetPid,
    Setting::RunAsUser,
    Setting::RunAsUsername,
    Setting::SupplementalGroups,
    Setting::Privileged,
    Setting::Capabilities,
    Setting::NoNewPrivileges,
    Setting::ReadOnlyRootfs,
    Setting::MaskedPaths,
    Setting::Seccomp,
    Setting::Mounts,
    Setting::RecursiveReadOnlyMounts,
    Setting::MountOptions,
    Setting::ImageMounts,
    Setting::CpuShares,
    Setting::CpuQuota,
    Setting::Cpuset,
    Setting::MemoryLimit,
    Setting::Unified,
    Setting::OomScoreAdj,
    Setting::Stdin,
    Setting::Tty,
];

pub fn sandbox(sandbox: &Sandbox, interface: Interface) -> Result<PodSandboxConfig> {
    let pod = sandbox.config();
    // The kit on the host has checked which containers may be privileged.
    let security = LinuxSandboxSecurityContext::new()
        .with_namespace_options(sandbox.namespaces().clone())
        .with_privileged(true);
    let linux = LinuxPodSandboxConfig::new()
        .with_security_context(security)
        .with_sysctls(pod.linux().sysctls.clone());
    Ok(PodSandboxConfig::new()
        .with_metadata(pod.metadata().clone())
        .with_hostname(&pod.hostname)
        .with_annotations(setup::to_annotations(&setup::Pod { now: time::now_nanos(), interface })?)
        .with_linux(linux))
}

/// The guest has the image's files but not its config, so the image's defaults are merged in here.
/// The caller adds the fields that name a file or another container.
pub fn container(container: &Container) -> ContainerConfig {
    let asked = container.config();
    let env = container.env().into_iter();
    let linux = asked.linux().clone().with_resources(resources(container.resources()));
    ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name(container.id().as_str()))
        .with_command(container.command())
        .with_envs(env.map(|(key, value)| KeyValue::new().with_key(key).with_value(value)))
        .with_working_dir(container.working_dir().unwrap_or_default())
        .with_stop_signal(container.stop_signal())
        .with_stdin(asked.stdin)
        .with_stdin_once(asked.stdin_once)
        .with_tty(asked.tty)
        .with_linux(linux)
}

/// Drops the cpuset and the hugepage limits, which refer to the node's hardware, not the machine's.
pub fn resources(mut limits: LinuxContainerResources) -> LinuxContainerResources {
    limits.cpuset_cpus.clear();
    limits.cpuset_mems.clear();
    limits.hugepage_limits.clear();
    limits
}

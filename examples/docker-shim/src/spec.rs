//! CRI configs as Docker's create requests.

use std::collections::HashMap;
use std::sync::LazyLock;

use bollard::models::{
    ContainerCreateBody, ContainerUpdateBody, DeviceMapping, DeviceRequest, HealthConfig,
    HostConfig, HostConfigCgroupnsModeEnum as CgroupnsMode, HostConfigLogConfig, SystemInfo,
    SystemInfoCgroupDriverEnum,
};
use cri_api::v1::{ContainerConfig, LinuxContainerResources, NamespaceMode};
use cri_api::{Error, Result, labels};
use cri_server_kit::backend::{Container, Sandbox};
use cri_server_kit::cgroup::{Hierarchy, lowest_oom_score_adj};
use cri_server_kit::pod_files::PodFiles;

use crate::container::signal_number;
use crate::engine::docker_name;
use crate::error::unsupported;
use crate::{logs, mounts, security, unified};

/// containerd's `defaultSandboxOOMAdj`.
const PAUSE_OOM_SCORE: i64 = -998;
/// containerd's `DefaultSandboxCPUshares`.
const PAUSE_CPU_SHARES: i64 = 2;

/// The lowest score that the shim could set. Docker is assumed to have the same privileges.
static LOWEST_OOM_SCORE: LazyLock<i64> = LazyLock::new(lowest_oom_score_adj);

/// The pause container, all but its image.
pub fn sandbox(sandbox: &Sandbox, docker: &SystemInfo) -> Result<ContainerCreateBody> {
    let config = sandbox.config();
    let namespaces = sandbox.namespaces();
    security::check_user_namespace(namespaces)?;
    let host_or =
        |mode, other: &str| Some(if mode == NamespaceMode::Node { "host" } else { other }.into());
    let host_config = HostConfig {
        // Docker makes an empty namespace, and CNI fills it.
        network_mode: host_or(namespaces.network, "none"),
        ipc_mode: host_or(namespaces.ipc, "shareable"),
        pid_mode: host_or(namespaces.pid, ""),
        sysctls: Some(config.linux().sysctls.clone().into_iter().collect()),
        security_opt: Some(security::sandbox_options(config.linux().security_context(), docker)?),
        readonly_rootfs: Some(true),
        cpu_shares: Some(PAUSE_CPU_SHARES),
        oom_score_adj: Some(PAUSE_OOM_SCORE.max(*LOWEST_OOM_SCORE)),
        log_config: Some(log_driver("none", [])),
        ..in_pod(sandbox, docker)
    };
    Ok(ContainerCreateBody {
        hostname: (!sandbox.host_network()).then(|| config.hostname.clone()),
        labels: Some(pod_labels(sandbox)),
        healthcheck: Some(no_healthcheck()),
        host_config: Some(host_config),
        ..Default::default()
    })
}

pub async fn container(container: &Container, docker: &SystemInfo) -> Result<ContainerCreateBody> {
    let sandbox = container.sandbox();
    let config = container.config();
    let context = config.linux().security_context();
    let resources = container.resources();
    let limits = limits(&resources, &Hierarchy::detect())?;
    let joined = |id: &str| Some(format!("container:{}", docker_name(id)));
    let host_or_pod =
        |mode| if mode == NamespaceMode::Node { Some("host".into()) } else { joined(sandbox.id()) };
    let pid_mode = match context.namespace_options().pid {
        NamespaceMode::Container => None,
        NamespaceMode::Target => {
            let gone = || Error::failed_precondition("the PID namespace's container has exited");
            joined(container.pid_target().ok_or_else(gone)?.id())
        }
        mode @ (NamespaceMode::Pod | NamespaceMode::Node) => host_or_pod(mode),
        other => return Err(unsupported(format_args!("the PID namespace mode {other:?}"))),
    };
    let pod_files = PodFiles::new(sandbox.dir()).mounts(config);
    let cgroupns_mode = cgroup_namespace(context.privileged, &Hierarchy::detect());

    let mut host_config = HostConfig {
        network_mode: host_or_pod(sandbox.namespaces().network),
        ipc_mode: host_or_pod(sandbox.namespaces().ipc),
        pid_mode,
        cgroupns_mode: Some(cgroupns_mode),
        mounts: Some(mounts::binds(pod_files.iter().chain(&config.mounts)).await?),
        devices: Some(devices(config)),
        device_requests: cdi_devices(config),
        log_config: Some(log_driver("local", logs::driver_options(container))),
        oom_score_adj: Some(resources.oom_score_adj.max(*LOWEST_OOM_SCORE)),
        cpu_period: limits.cpu_period,
        cpu_quota: limits.cpu_quota,
        cpu_shares: limits.cpu_shares,
        cpuset_cpus: limits.cpuset_cpus,
        cpuset_mems: limits.cpuset_mems,
        memory: limits.memory,
        memory_swap: limits.memory_swap,
        ..in_pod(sandbox, docker)
    };
    security::confine(&mut host_config, context, docker).await?;
    let mut labels = pod_labels(sandbox);
    labels.insert(labels::CONTAINER_NAME.into(), config.metadata().name.clone());

    Ok(ContainerCreateBody {
        image: Some(container.image_id().to_string()),
        // With an entrypoint given, Docker leaves the image's arguments out.
        entrypoint: Some(container.command()),
        env: Some(environment(container.env())?),
        working_dir: container.working_dir().map(String::from),
        user: security::user(context),
        tty: Some(config.tty),
        open_stdin: Some(config.stdin),
        stdin_once: Some(config.stdin_once),
        stop_signal: Some(signal_number(container.stop_signal())?.to_string()),
        labels: Some(labels),
        healthcheck: Some(no_healthcheck()),
        host_config: Some(host_config),
        ..Default::default()
    })
}

/// A private cgroup namespace only on v2 and when not privileged, as in containerd. Docker's
/// default would give a privileged container one too, and a node agent in it would see only its own
/// cgroup.
fn cgroup_namespace(privileged: bool, cgroups: &Hierarchy) -> CgroupnsMode {
    if cgroups.is_unified() && !privileged { CgroupnsMode::PRIVATE } else { CgroupnsMode::HOST }
}

/// What a pod's pause container and its other containers have in common.
fn in_pod(sandbox: &Sandbox, docker: &SystemInfo) -> HostConfig {
    let mut parent = sandbox.config().linux().cgroup_parent.as_str();
    if docker.cgroup_driver == Some(SystemInfoCgroupDriverEnum::SYSTEMD) {
        // The kubelet gives the slice's whole path, and Docker wants its name.
        parent = parent.rsplit('/').next().unwrap_or(parent);
    }
    HostConfig {
        cgroup_parent: Some(parent.into()),
        runtime: Some(sandbox.runtime_handler().to_owned()).filter(|handler| !handler.is_empty()),
        uts_mode: sandbox.host_network().then(|| "host".into()),
        ..Default::default()
    }
}

/// Labels for people who run `docker ps`. The client's own labels are not passed to Docker, so none
/// of them can forge the owner label.
fn pod_labels(sandbox: &Sandbox) -> HashMap<String, String> {
    let pod = sandbox.config().metadata();
    let labels = [
        (labels::POD_NAME, &pod.name),
        (labels::POD_NAMESPACE, &pod.namespace),
        (labels::POD_UID, &pod.uid),
    ];
    labels.into_iter().map(|(key, value)| (key.into(), value.clone())).collect()
}

pub fn limits(
    resources: &LinuxContainerResources,
    cgroups: &Hierarchy,
) -> Result<ContainerUpdateBody> {
    // The kubelet lists every page size, with a limit of 0 unless the pod asks for some.
    if resources.hugepage_limits.iter().any(|pages| pages.limit > 0) {
        return Err(unsupported("hugepage limits"));
    }
    unified::check(&resources.unified, cgroups)?;
    let number = |value: i64| (value != 0).then_some(value);
    let text = |value: &String| (!value.is_empty()).then(|| value.clone());
    let memory = number(resources.memory_limit_in_bytes.max(0));
    Ok(ContainerUpdateBody {
        cpu_period: number(resources.cpu_period),
        cpu_quota: number(resources.cpu_quota),
        cpu_shares: number(resources.cpu_shares),
        cpuset_cpus: text(&resources.cpuset_cpus),
        cpuset_mems: text(&resources.cpuset_mems),
        memory,
        // In both the CRI and Docker this limits memory and swap together. If it were left out,
        // Docker would allow as much swap as memory.
        memory_swap: memory.map(|memory| match resources.memory_swap_limit_in_bytes {
            ..0 => -1,
            total => total.max(memory),
        }),
        ..Default::default()
    })
}

/// Docker's API is JSON, so a value that is not text is refused rather than changed.
fn environment(variables: Vec<(String, Vec<u8>)>) -> Result<Vec<String>> {
    let entry = |(name, value): (String, Vec<u8>)| match String::from_utf8(value) {
        _ if name.is_empty() || name.contains(['=', '\0']) => {
            Err(unsupported("an environment variable whose name is empty or holds = or NUL"))
        }
        Ok(value) if !value.contains('\0') => Ok(format!("{name}={value}")),
        _ => Err(unsupported(format_args!("the value of {name:?}: it is not UTF-8, or holds NUL"))),
    };
    variables.into_iter().map(entry).collect()
}

fn devices(config: &ContainerConfig) -> Vec<DeviceMapping> {
    let mappings = config.devices.iter().map(|device| DeviceMapping {
        path_on_host: Some(device.host_path.clone()),
        path_in_container: Some(device.container_path.clone()),
        cgroup_permissions: Some(device.permissions.clone()),
    });
    mappings.collect()
}

fn cdi_devices(config: &ContainerConfig) -> Option<Vec<DeviceRequest>> {
    let names: Vec<_> = config.cdi_devices.iter().map(|device| device.name.clone()).collect();
    let device_ids = Some(Some(names).filter(|names| !names.is_empty())?);
    Some(vec![DeviceRequest { driver: Some("cdi".into()), device_ids, ..Default::default() }])
}

fn log_driver<const N: usize>(name: &str, options: [(&str, &str); N]) -> HostConfigLogConfig {
    let options = options.into_iter().map(|(key, value)| (key.into(), value.into()));
    HostConfigLogConfig { typ: Some(name.into()), config: Some(options.collect()) }
}

/// Switches off the image's `HEALTHCHECK`, since Kubernetes has its own probes.
fn no_healthcheck() -> HealthConfig {
    HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use cri_api::v1::HugepageLimit;

    use super::*;

    #[test]
    fn a_binary_value_is_refused_by_name_only() {
        for value in [&b"hunter2\x80"[..], b"hunter2\0"] {
            let error = environment(vec![("KEY".into(), value.into())]).unwrap_err();
            assert!(error.message().contains("KEY") && !error.message().contains("hunter2"));
        }
        assert_eq!(environment(vec![("A".into(), b"b=c\n".into())]).unwrap(), ["A=b=c\n"]);
    }

    #[test]
    fn only_an_unprivileged_container_on_v2_has_a_cgroup_namespace() {
        let root = tempfile::tempdir().unwrap();
        let modes = || [false, true].map(|it| cgroup_namespace(it, &Hierarchy::at(root.path())));
        assert_eq!(modes(), [CgroupnsMode::HOST, CgroupnsMode::HOST]);
        std::fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        assert_eq!(modes(), [CgroupnsMode::PRIVATE, CgroupnsMode::HOST]);
    }

    #[test]
    fn a_memory_limit_allows_no_swap_unless_asked() {
        for (asked, expected) in [(0, 100), (50, 100), (300, 300), (-1, -1)] {
            let resources = LinuxContainerResources::new()
                .with_memory_limit_in_bytes(100)
                .with_memory_swap_limit_in_bytes(asked);
            assert_eq!(
                limits(&resources, &Hierarchy::detect()).unwrap().memory_swap,
                Some(expected)
            );
        }
    }

    #[test]
    fn only_the_kubelets_routine_hugepage_limit_is_let_through() {
        let accepts = |limit| {
            let pages = [HugepageLimit::new().with_page_size("2MB").with_limit(limit)];
            let resources = LinuxContainerResources::new().with_hugepage_limits(pages);
            limits(&resources, &Hierarchy::detect()).is_ok()
        };
        assert!(accepts(0) && !accepts(1 << 21));
    }
}

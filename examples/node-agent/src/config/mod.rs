//! Turns a Pod into the CRI's sandbox and container configs.

pub(crate) mod dns;
pub(crate) mod env;
pub(crate) mod fields;
mod security;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Result;
use cri_api::v1::{
    ContainerConfig, ContainerMetadata, DnsConfig, ImageSpec, KeyValue, LinuxContainerConfig,
    LinuxContainerResources, LinuxPodSandboxConfig, Mount, PodSandboxConfig, PodSandboxMetadata,
    PortMapping, Protocol,
};
use cri_api::{annotations, labels};
use cri_client::Image;
use k8s_openapi::api::core::v1::{Container, Pod};

use crate::host::{Host, OWNER_LABEL};
use crate::origin::Origin;
use crate::spec::{Member, PodExt, Role, given, list, quantity, text};
use env::Environment;

/// The annotation with the image that the spec named. The runtime reports a resolved one.
pub(crate) const IMAGE_ANNOTATION: &str = "node-agent.cri/image";
/// The annotation with [`Instance::crashes`](crate::observed::Instance::crashes).
pub(crate) const CRASHES_ANNOTATION: &str = "node-agent.cri/crashes";
/// The annotation with a sidecar's place in the start order, which stopping reverses.
pub(crate) const SIDECAR_ANNOTATION: &str = "node-agent.cri/sidecar";

const CPU_PERIOD_MICROS: i64 = 100_000;

/// A pod in its surroundings.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub host: &'a Host,
    pub pod: &'a Pod,
    pub origin: &'a dyn Origin,
    /// Empty until the pod has a sandbox, and on the node's network.
    pub ips: &'a [String],
}

impl Scope<'_> {
    /// The addresses at which the pod is reached.
    pub(crate) fn addresses(&self) -> Vec<String> {
        if self.pod.host_network() { vec![self.host.ip.to_string()] } else { self.ips.to_vec() }
    }
}

/// What has been settled for one run before its config is built.
pub(crate) struct Run<'a> {
    pub member: &'a Member<'a>,
    pub attempt: u32,
    pub crashes: u32,
    pub image: &'a Image,
    pub env: &'a Environment,
    pub mounts: Vec<Mount>,
    /// The id of the container whose process namespace it joins.
    pub target: Option<&'a str>,
}

pub(crate) fn sandbox(
    host: &Host,
    pod: &Pod,
    attempt: u32,
    dns: Option<DnsConfig>,
) -> Result<PodSandboxConfig> {
    let metadata = PodSandboxMetadata::new()
        .with_name(pod.name())
        .with_namespace(pod.namespace())
        .with_uid(pod.uid())
        .with_attempt(attempt);
    let mut labels = pod.metadata.labels.clone().unwrap_or_default();
    labels.extend(identity(host, pod));
    let sysctls = pod.spec().security_context.iter().flat_map(|context| list(&context.sysctls));
    let linux = LinuxPodSandboxConfig::new()
        .with_cgroup_parent(&host.cgroup_parent)
        .with_security_context(security::sandbox(pod))
        .with_sysctls(sysctls.map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone())));
    let mut config = PodSandboxConfig::new()
        .with_metadata(metadata)
        .with_hostname(if pod.host_network() { String::new() } else { dns::kernel_hostname(pod)? })
        .with_log_directory(host.log_dir(pod).to_string_lossy())
        .with_port_mappings(port_mappings(pod))
        .with_labels(labels)
        .with_annotations(pod.metadata.annotations.clone().unwrap_or_default())
        .with_linux(linux);
    config.dns_config = dns;
    Ok(config)
}

pub(crate) fn container(host: &Host, pod: &Pod, run: Run<'_>) -> Result<ContainerConfig> {
    let container = &*run.member.container;
    let expand = |words: &Option<Vec<String>>| -> Vec<String> {
        list(words).iter().map(|word| run.env.expand_text(word)).collect()
    };
    let envs = run.env.iter().map(|(key, value)| KeyValue::new().with_key(key).with_value(value));
    let mut labels = identity(host, pod);
    labels.insert(labels::CONTAINER_NAME.into(), container.name.clone());
    let image =
        ImageSpec::from(run.image.id.as_str()).with_user_specified_image(run.member.image());
    let mut config = ContainerConfig::new()
        .with_metadata(
            ContainerMetadata::new().with_name(&container.name).with_attempt(run.attempt),
        )
        .with_image(image)
        .with_command(expand(&container.command))
        .with_args(expand(&container.args))
        .with_working_dir(text(&container.working_dir))
        .with_envs(envs)
        .with_labels(labels)
        .with_annotations(container_annotations(pod, &run)?)
        .with_log_path(format!("{}/{}.log", container.name, run.attempt))
        .with_stdin(container.stdin == Some(true))
        .with_stdin_once(container.stdin_once == Some(true))
        .with_tty(container.tty == Some(true));
    if let Some(signal) = container.lifecycle.as_ref().and_then(|hooks| given(&hooks.stop_signal)) {
        config.stop_signal = signal.parse()?;
    }
    if host.isolates() {
        let linux = LinuxContainerConfig::new()
            .with_resources(resources(host, pod, container))
            .with_security_context(security::container(host, pod, &run)?);
        config = config.with_linux(linux);
    }
    Ok(config.with_mounts(run.mounts))
}

/// Every declared port. On the node's network, each is a host port.
pub(crate) fn port_mappings(pod: &Pod) -> Vec<PortMapping> {
    let members = pod.members();
    let lasting = members.iter().filter(|member| member.role != Role::Init);
    let mappings = lasting.flat_map(|member| list(&member.container.ports)).map(|port| {
        let protocol = match text(&port.protocol) {
            "UDP" => Protocol::Udp,
            "SCTP" => Protocol::Sctp,
            _ => Protocol::Tcp,
        };
        let host_port = if pod.host_network() { Some(port.container_port) } else { port.host_port };
        PortMapping::new()
            .with_protocol(protocol)
            .with_container_port(port.container_port)
            .with_host_port(host_port.unwrap_or(0))
            .with_host_ip(text(&port.host_ip))
    });
    mappings.collect()
}

fn identity(host: &Host, pod: &Pod) -> BTreeMap<String, String> {
    let labels = [
        (labels::POD_NAME, pod.name()),
        (labels::POD_NAMESPACE, pod.namespace()),
        (labels::POD_UID, pod.uid()),
        (OWNER_LABEL, &host.owner),
    ];
    labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// All that the agent needs to adopt the container, or to stop it well without its spec.
fn container_annotations(pod: &Pod, run: &Run<'_>) -> Result<Vec<(&'static str, String)>> {
    let container = &run.member.container;
    let mut pairs = vec![
        (IMAGE_ANNOTATION, run.member.image().to_owned()),
        (CRASHES_ANNOTATION, run.crashes.to_string()),
        (annotations::RESTART_COUNT, run.attempt.to_string()),
        (annotations::TERMINATION_GRACE_PERIOD, pod.grace().as_secs().to_string()),
    ];
    if run.member.role == Role::Sidecar {
        let place = pod.members().iter().position(|member| member.name() == container.name);
        pairs.push((SIDECAR_ANNOTATION, place.unwrap_or(0).to_string()));
    }
    if let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref()) {
        pairs.push((annotations::PRE_STOP_HANDLER, serde_json::to_string(hook)?));
        pairs.push((annotations::PORTS, serde_json::to_string(list(&container.ports))?));
    }
    Ok(pairs)
}

fn resources(host: &Host, pod: &Pod, container: &Container) -> LinuxContainerResources {
    let shares = quantity::request(container, "cpu").saturating_mul(1024) / 1000;
    let memory = quantity::limit(container, "memory").unwrap_or(0);
    // Under memory pressure the kernel should first take those that asked for the least.
    let oom_score = match quantity::qos_class(pod) {
        "Guaranteed" => -997,
        "BestEffort" => 1000,
        _ => {
            let share = quantity::request(container, "memory").saturating_mul(1000);
            (1000 - share / host.capacity.memory).clamp(3, 999)
        }
    };
    let quota = |millis: i64| millis.saturating_mul(CPU_PERIOD_MICROS / 1000).max(1000);
    LinuxContainerResources::new()
        .with_cpu_shares(shares.clamp(2, 262_144))
        .with_cpu_period(CPU_PERIOD_MICROS)
        .with_cpu_quota(quantity::limit(container, "cpu").map_or(0, quota))
        .with_memory_limit_in_bytes(memory)
        .with_memory_swap_limit_in_bytes(memory)
        .with_oom_score_adj(oom_score)
}

fn dotted(sysctl: &str) -> String {
    sysctl.replace('/', ".")
}

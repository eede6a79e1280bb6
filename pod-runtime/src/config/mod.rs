//! Turns a Pod into the CRI's sandbox and container configs.

pub(crate) mod dns;
mod security;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cri_api::v1::{
    ContainerConfig, ContainerMetadata, DnsConfig, ImageSpec, KeyValue, LinuxContainerConfig,
    LinuxPodSandboxConfig, Mount, PodSandboxConfig, PodSandboxMetadata,
};
use cri_api::{annotations, labels};
use cri_client::Image;

use crate::environment::{Budget, Environment};
use crate::host::{
    CRASHES_ANNOTATION, Host, IMAGE_ANNOTATION, OWNER_LABEL, SIDECAR_ANNOTATION,
    VOLUME_IMAGES_ANNOTATION,
};
use crate::kubelet;
use crate::spec::{ParsedPod, PodContainer, PodExt, Role, list, non_empty, sysctl, text};

/// The inputs of one container's config.
pub(crate) struct Run<'a> {
    pub container: &'a PodContainer<'a>,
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
    pod: &ParsedPod,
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
        .with_security_context(security::sandbox(pod))
        .with_sysctls(sysctls.map(|sysctl| (sysctl::dotted(&sysctl.name), sysctl.value.clone())));
    let mut config = PodSandboxConfig::new()
        .with_metadata(metadata)
        .with_hostname(if pod.host_network() {
            String::new()
        } else {
            dns::kernel_hostname(host, pod)?
        })
        .with_log_directory(host.log_dir(pod).to_string_lossy())
        .with_port_mappings(pod.port_mappings())
        .with_labels(labels)
        .with_annotations(pod.metadata.annotations.clone().unwrap_or_default())
        .with_linux(linux);
    config.dns_config = dns;
    Ok(config)
}

pub(crate) fn container(host: &Host, pod: &ParsedPod, run: Run<'_>) -> Result<ContainerConfig> {
    let container = run.container.spec;
    let budget = &mut Budget::new();
    let envs = run.env.iter().map(|(key, value)| KeyValue::new().with_key(key).with_value(value));
    let mut labels = identity(host, pod);
    labels.insert(labels::CONTAINER_NAME.into(), container.name.clone());
    let image =
        ImageSpec::from(run.image.id.as_str()).with_user_specified_image(run.container.image());
    let mut config = ContainerConfig::new()
        .with_metadata(
            ContainerMetadata::new().with_name(&container.name).with_attempt(run.attempt),
        )
        .with_image(image)
        .with_command(run.env.expand_all(list(&container.command), budget).context("command")?)
        .with_args(run.env.expand_all(list(&container.args), budget).context("args")?)
        .with_working_dir(text(&container.working_dir))
        .with_envs(envs)
        .with_labels(labels)
        .with_annotations(container_annotations(pod, &run)?)
        .with_log_path(format!("{}/{}.log", container.name, run.attempt))
        .with_stdin(container.stdin == Some(true))
        .with_stdin_once(container.stdin_once == Some(true))
        .with_tty(container.tty == Some(true));
    if let Some(signal) =
        container.lifecycle.as_ref().and_then(|hooks| non_empty(&hooks.stop_signal))
    {
        config.stop_signal = signal.parse()?;
    }
    if host.isolates {
        let linux = LinuxContainerConfig::new().with_security_context(security::container(
            host,
            pod,
            run.container,
            run.image,
            run.target,
        )?);
        config = config.with_linux(linux);
    }
    Ok(config.with_mounts(run.mounts))
}

fn identity(host: &Host, pod: &ParsedPod) -> BTreeMap<String, String> {
    let labels = [
        (labels::POD_NAME, pod.name()),
        (labels::POD_NAMESPACE, pod.namespace()),
        (labels::POD_UID, pod.uid()),
        (OWNER_LABEL, &host.owner),
    ];
    labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// The annotations from which a later agent or a kubelet can adopt the container, or stop it
/// gracefully when it has no spec.
fn container_annotations(pod: &ParsedPod, run: &Run<'_>) -> Result<Vec<(&'static str, String)>> {
    let container = &run.container.spec;
    let message_path =
        non_empty(&container.termination_message_path).unwrap_or("/dev/termination-log");
    let message_policy = non_empty(&container.termination_message_policy).unwrap_or("File");
    let mut pairs = vec![
        (IMAGE_ANNOTATION, run.container.image().to_owned()),
        (CRASHES_ANNOTATION, run.crashes.to_string()),
        (
            annotations::CONTAINER_HASH,
            kubelet::container_hash(&container.name, run.container.image()),
        ),
        (annotations::TERMINATION_MESSAGE_PATH, message_path.into()),
        (annotations::TERMINATION_MESSAGE_POLICY, message_policy.into()),
        (annotations::RESTART_COUNT, run.attempt.to_string()),
        (
            annotations::TERMINATION_GRACE_PERIOD,
            pod.termination_grace_period().as_secs().to_string(),
        ),
    ];
    if run.container.role == Role::Sidecar {
        let place = pod.containers().iter().position(|it| it.name() == container.name);
        pairs.push((SIDECAR_ANNOTATION, place.unwrap_or(0).to_string()));
    }
    let mounted = Vec::from_iter(run.mounts.iter().flat_map(|it| &it.image).map(|it| &*it.image));
    if !mounted.is_empty() {
        pairs.push((VOLUME_IMAGES_ANNOTATION, mounted.join(",")));
    }
    if let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref()) {
        pairs.push((annotations::PRE_STOP_HANDLER, serde_json::to_string(hook)?));
        pairs.push((annotations::PORTS, serde_json::to_string(list(&container.ports))?));
    }
    Ok(pairs)
}

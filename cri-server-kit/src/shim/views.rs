//! Filters, and the messages that list and status answer with.

use std::collections::BTreeMap;

use cri_api::Result;
use cri_api::v1::{
    self, ContainerFilter, ContainerResources, ContainerState, ContainerStatus, ContainerUser,
    LinuxContainerUser, LinuxPodSandboxStatus, Namespace, PodIp, PodSandbox, PodSandboxFilter,
    PodSandboxNetworkStatus, PodSandboxState, PodSandboxStatus,
};

use super::core::Core;
use super::stored::SandboxLifecycle;
use crate::backend::{Container, Sandbox};
use crate::util::lock;

type Labels = BTreeMap<String, String>;

impl Core {
    /// Each match comes with the state that it matched in.
    pub(super) fn select_sandboxes(
        &self,
        filter: &PodSandboxFilter,
    ) -> Result<Vec<(Sandbox, PodSandboxState)>> {
        let candidates = match filter.id.as_str() {
            "" => self.index.all_sandboxes(),
            id => self.index.find_sandbox(id)?.into_iter().collect(),
        };
        let matches = candidates.into_iter().filter_map(|sandbox| {
            let phase = sandbox.0.phase();
            let wanted = phase.is_listed()
                && filter.state.as_ref().is_none_or(|wanted| wanted.state == phase.reported())
                && has_labels(&sandbox.config().labels, &filter.label_selector);
            wanted.then(|| (sandbox, phase.reported()))
        });
        Ok(matches.collect())
    }

    /// Each match comes with the state that it matched in.
    pub(super) fn select_containers(
        &self,
        filter: &ContainerFilter,
    ) -> Result<Vec<(Container, ContainerState)>> {
        let sandbox = match filter.pod_sandbox_id.as_str() {
            "" => None,
            id => match self.index.find_sandbox(id)? {
                None => return Ok(Vec::new()),
                found => found,
            },
        };
        let candidates = match (filter.id.as_str(), &sandbox) {
            ("", None) => self.index.all_containers(),
            ("", Some(sandbox)) => sandbox.containers(),
            (id, _) => self.index.find_container(id)?.into_iter().collect(),
        };
        let matches = candidates.into_iter().filter_map(|container| {
            let phase = container.0.phase();
            let wanted = phase.is_listed()
                && filter.state.as_ref().is_none_or(|wanted| wanted.state == phase.reported())
                && sandbox.as_ref().is_none_or(|wanted| wanted.id() == container.sandbox().id())
                && has_labels(&container.config().labels, &filter.label_selector);
            wanted.then(|| (container, phase.reported()))
        });
        Ok(matches.collect())
    }
}

fn has_labels(labels: &Labels, selector: &Labels) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub(super) fn sandbox_item((sandbox, state): (Sandbox, PodSandboxState)) -> PodSandbox {
    let config = sandbox.config();
    let mut item = PodSandbox::new()
        .with_id(sandbox.id().as_str())
        .with_state(state)
        .with_created_at(sandbox.0.created_at)
        .with_runtime_handler(sandbox.runtime_handler());
    item.metadata = config.metadata.clone();
    item.labels = config.labels.clone();
    item.annotations = config.annotations.clone();
    item
}

pub(super) fn sandbox_status(sandbox: &Sandbox) -> PodSandboxStatus {
    let (config, SandboxLifecycle { phase, ips, .. }) = (sandbox.config(), sandbox.0.lifecycle());
    let namespaces = Namespace::new().with_options(sandbox.namespaces().clone());
    let mut status = PodSandboxStatus::new()
        .with_id(sandbox.id().as_str())
        .with_state(phase.reported())
        .with_created_at(sandbox.0.created_at)
        .with_linux(LinuxPodSandboxStatus::new().with_namespaces(namespaces))
        .with_runtime_handler(sandbox.runtime_handler());
    status.metadata = config.metadata.clone();
    status.labels = config.labels.clone();
    status.annotations = config.annotations.clone();
    // If a ready sandbox with its own network has `network` set but no IP in it, the kubelet
    // recreates the sandbox. So the field is left out then.
    status.network = match ips.split_first() {
        Some((primary, others)) if !sandbox.host_network() => {
            let others = others.iter().map(|ip| PodIp::new().with_ip(ip.to_string()));
            let network = PodSandboxNetworkStatus::new().with_ip(primary.to_string());
            Some(network.with_additional_ips(others))
        }
        None if phase.reported() == PodSandboxState::Ready && !sandbox.host_network() => None,
        _ => Some(PodSandboxNetworkStatus::new()),
    };
    status
}

pub(super) fn container_item((container, state): (Container, ContainerState)) -> v1::Container {
    let config = container.config();
    let mut item = v1::Container::new();
    item.id = container.id().as_str().to_owned();
    item.pod_sandbox_id = container.sandbox().id().as_str().to_owned();
    item.metadata = config.metadata.clone();
    item.image = config.image.clone();
    item.image_ref = container.image_id().as_str().to_owned();
    item.image_id = item.image_ref.clone();
    item.state = state;
    item.created_at = container.0.created_at;
    item.labels = config.labels.clone();
    item.annotations = config.annotations.clone();
    item
}

pub(super) fn container_status(container: &Container) -> ContainerStatus {
    let config = container.config();
    let image = &container.0.image;
    let state = container.0.lifecycle();
    let mut spec = config.image().clone();
    // The kubelet creates containers by image id, but shows this field in the pod's status. A tag
    // is more readable there.
    if let Some(tag) = image.tag.as_ref().filter(|_| spec.image == *image.id) {
        spec.image.clone_from(tag);
    }
    // The kubelet deletes `<log_path>*` with the container, so the path is never empty, even if
    // there is no log.
    let log_path = container.log_path().map_or_else(|| container.dir().join("no.log"), Into::into);
    let mut status = ContainerStatus::new()
        .with_id(container.id().as_str())
        .with_state(state.phase.reported())
        .with_created_at(container.0.created_at)
        .with_started_at(state.started_at)
        .with_finished_at(state.finished_at)
        .with_exit_code(state.exit_code)
        .with_reason(state.reason)
        .with_message(state.message)
        .with_image(spec)
        .with_image_ref(image.digest.as_deref().unwrap_or(&image.id))
        .with_image_id(image.id.as_str())
        .with_log_path(log_path.to_string_lossy())
        .with_stop_signal(container.stop_signal());
    status.metadata = config.metadata.clone();
    status.labels = config.labels.clone();
    status.annotations = config.annotations.clone();
    status.mounts = config.mounts.clone();
    if config.linux().resources.is_some() || lock(&container.0.resources).is_some() {
        status.resources = Some(ContainerResources::new().with_linux(container.resources()));
    }
    status.user = state.user.map(|user| {
        let ids = LinuxContainerUser::new().with_uid(user.uid).with_gid(user.gid);
        ContainerUser::new().with_linux(ids.with_supplemental_groups(user.groups))
    });
    status
}

/// The `info` map of a status: by convention one JSON object under the key `info`.
pub(super) fn info(verbose: bool, object: impl FnOnce() -> serde_json::Value) -> Labels {
    verbose.then(|| ("info".to_owned(), object().to_string())).into_iter().collect()
}

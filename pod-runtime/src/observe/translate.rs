//! From the runtime's statuses, and from an earlier agent's, to an observation.

use std::time::Duration;

use cri_api::time;
use cri_api::v1::{ContainerState, NamespaceMode};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::observed::{Enforced, Instance, Observed, Sandbox};
use crate::host::{CRASHES_ANNOTATION, Host, IMAGE_ANNOTATION};
use crate::kubelet;
use crate::reason::Reason;
use crate::spec::{ParsedPod, ProbeKind, container_statuses, text};

pub(crate) fn translate(pod: &pleg::PodStatus, spec: &ParsedPod, host: &Host) -> Observed {
    let instance = |container| instance(container, spec);
    let sandboxes = pod.sandboxes.iter().map(|sandbox| {
        let status = &sandbox.status;
        let own_network = status.linux().namespaces().options().network != NamespaceMode::Node;
        Sandbox {
            id: sandbox.id.clone(),
            attempt: sandbox.attempt(),
            ready: sandbox.is_ready(),
            lost_address: own_network && status.network.as_ref().is_some_and(|n| n.ip.is_empty()),
        }
    });
    // If someone else has removed a container's latest run, that run still counts. Otherwise a
    // container that must run only once would be started again.
    let vanished = pod.removed.iter().filter(|gone| {
        pod.container(gone.name()).is_none_or(|there| there.attempt() < gone.attempt())
    });
    let vanished = vanished.map(instance).map(self::vanished);
    Observed {
        sandboxes: sandboxes.collect(),
        instances: pod.containers.iter().map(instance).chain(vanished).collect(),
        ips: host.pod_ips(&pod.ips),
    }
}

fn instance(container: &pleg::Container, spec: &ParsedPod) -> Instance {
    let status = &container.status;
    let annotation = |key| status.annotations.get(key).cloned().unwrap_or_default();
    // The only use of the wall clock: from here on, the age of an exit is counted monotonically.
    let ended = time::from_nanos(status.finished_at).and_then(|time| time.elapsed().ok());
    let resources = status.resources.as_ref().and_then(|resources| resources.linux.as_ref());
    let kubelets_image = || {
        let wanted = spec.container(container.name());
        kubelet::image_of(status, wanted.as_ref().map_or("", |it| it.image()))
    };
    Instance {
        attempt: container.attempt(),
        crashes: annotation(CRASHES_ANNOTATION).parse().unwrap_or(0),
        image: status.annotations.get(IMAGE_ANNOTATION).cloned().unwrap_or_else(kubelets_image),
        image_ref: status.image_ref.clone(),
        state: status.state,
        started_at: status.started_at,
        finished_at: status.finished_at,
        since_exit: ended.unwrap_or(Duration::ZERO),
        exit_code: status.exit_code,
        reason: status.reason.clone(),
        message: status.message.clone(),
        enforced: resources.map(|linux| Enforced {
            cpu_shares: linux.cpu_shares,
            cpu_quota: linux.cpu_quota,
            cpu_period: linux.cpu_period,
            memory_limit: linux.memory_limit_in_bytes,
        }),
        user: status.user.as_ref().and_then(|user| user.linux.clone()),
        has_recursive_read_only: status.mounts.iter().any(|mount| mount.recursive_read_only),
        ..Instance::new(container.id.clone(), container.sandbox_id.clone(), container.name())
    }
}

/// An adopted container keeps the results that it had, so that it is neither taken out of service
/// nor put through its startup probe again.
pub(crate) fn inherit_probe_results(run: &mut Instance, previous: &PodStatus) {
    let same = |id: &str| id.split_once("://").is_some_and(|(_, id)| id == run.id.as_str());
    let Some(old) = container_statuses(previous).find(|old| same(text(&old.container_id))) else {
        return;
    };
    if old.started == Some(true) {
        run.probe_results.set(ProbeKind::Startup, true);
    }
    if old.ready {
        run.probe_results.set(ProbeKind::Readiness, true);
    }
}

/// A run that the runtime no longer has. If its exit was never seen, it gets code 137 and
/// `ContainerStatusUnknown`, as with the kubelet.
pub(crate) fn vanished(run: Instance) -> Instance {
    if run.has_exited() {
        return run;
    }
    Instance {
        state: ContainerState::Exited,
        exit_code: 137,
        reason: Reason::ContainerStatusUnknown.to_string(),
        message: "the container was removed before its end was seen".into(),
        ..run
    }
}

/// The latest run in a published status, for use if the runtime has lost that run.
pub(crate) fn remembered(status: &ContainerStatus) -> Option<Instance> {
    let nanos = |time: &Option<Time>| time.as_ref().map_or(0, |it| time::to_nanos(it.0.into()));
    let (_, id) = text(&status.container_id).split_once("://")?;
    let run = Instance {
        attempt: status.restart_count.unsigned_abs(),
        image: status.image.clone(),
        image_ref: status.image_id.clone(),
        ..Instance::new(id.into(), "".into(), &status.name)
    };
    let state = status.state.as_ref()?;
    if let Some(running) = &state.running {
        return Some(vanished(Instance { started_at: nanos(&running.started_at), ..run }));
    }
    let end = state.terminated.as_ref().or(status.last_state.as_ref()?.terminated.as_ref())?;
    Some(Instance {
        state: ContainerState::Exited,
        started_at: nanos(&end.started_at),
        finished_at: nanos(&end.finished_at),
        exit_code: end.exit_code,
        reason: text(&end.reason).into(),
        message: text(&end.message).into(),
        ..run
    })
}

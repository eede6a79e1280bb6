//! One pod's latest spec, observation and status, shared by its worker, its probes and managers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::v1::{ContainerState, NamespaceMode};
use cri_api::{ContainerId, PodUid, time};
use k8s_openapi::api::core::v1::PodStatus;
use tokio::time::Instant;

use crate::config::{CRASHES_ANNOTATION, IMAGE_ANNOTATION, Scope};
use crate::host::Host;
use crate::node::Node;
use crate::observed::{Instance, Observed, Sandbox};
use crate::origin::{DesiredPod, PodEvent};
use crate::spec::{PodExt, ProbeKind, list, text};
use crate::status::{self, Notes, STATUS_UNKNOWN, Setting};
use crate::{lock, volumes};

pub(crate) struct Record {
    pub uid: PodUid,
    state: Mutex<State>,
    /// Locked while the pod's volumes change on disk.
    volumes: tokio::sync::Mutex<Volumes>,
}

struct State {
    desired: DesiredPod,
    observed: Observed,
    observed_at: Instant,
    notes: Notes,
    status: PodStatus,
    /// Whether the origin has been told a status by this process.
    published: bool,
}

#[derive(PartialEq)]
enum Volumes {
    Unprepared,
    /// For this many ephemeral containers. One more may mount a volume that nothing did before.
    Ready(usize),
    Removed,
}

impl Record {
    /// `status` is what was last published, by this agent's predecessor, or else empty.
    pub(crate) fn new(desired: DesiredPod, status: PodStatus) -> Arc<Self> {
        let uid = desired.uid();
        let (observed, notes, observed_at) =
            (Observed::default(), Notes::default(), Instant::now());
        let state = State { desired, observed, observed_at, notes, status, published: false };
        Arc::new(Self { uid, state: Mutex::new(state), volumes: Volumes::Unprepared.into() })
    }

    pub(crate) fn desired(&self) -> DesiredPod {
        lock(&self.state).desired.clone()
    }

    /// Stores a newer spec, and says whether it differs.
    pub(crate) fn set_desired(&self, desired: &DesiredPod) -> bool {
        std::mem::replace(&mut lock(&self.state).desired, desired.clone()) != *desired
    }

    pub(crate) fn status(&self) -> PodStatus {
        lock(&self.state).status.clone()
    }

    pub(crate) fn observed(&self) -> Observed {
        lock(&self.state).observed.clone()
    }

    pub(crate) fn note<T>(&self, change: impl FnOnce(&mut Notes) -> T) -> T {
        change(&mut lock(&self.state).notes)
    }

    /// Records something about a run that the runtime does not know.
    pub(crate) fn mark(&self, id: &ContainerId, change: impl FnOnce(&mut Instance)) {
        lock(&self.state).observed.instances.iter_mut().find(|run| run.id == *id).map(change);
    }

    pub(crate) fn event(&self, event: PodEvent) {
        let desired = self.desired();
        desired.origin.event(&desired.pod, &event);
    }

    /// The address that probes and hooks connect to.
    pub(crate) fn address(&self, host: &Host) -> String {
        lock(&self.state).observed.ips.first().cloned().unwrap_or_else(|| host.ip.to_string())
    }

    /// Takes in a fresh inspection, keeping the marks. Returns the runs newly seen to have ended.
    pub(crate) fn observe(&self, pod: &pleg::PodStatus) -> Vec<Instance> {
        let mut state = lock(&self.state);
        let (mut observed, now) = (translate(pod), Instant::now());
        let mut ended = Vec::new();
        for run in &mut observed.instances {
            let before = state.observed.instances.iter().find(|before| before.id == run.id);
            match before {
                Some(before) => {
                    (run.verdicts, run.interrupted) = (before.verdicts, before.interrupted)
                }
                None => inherit_verdicts(run, &state.status),
            }
            match before.filter(|before| before.has_exited() && run.has_exited()) {
                Some(before) => {
                    run.since_exit = before.since_exit + (now - state.observed_at);
                    run.message.clone_from(&before.message);
                }
                None if run.has_exited() => ended.push(run.clone()),
                None => {}
            }
        }
        observed.instances.shrink_to_fit();
        (state.observed, state.observed_at) = (observed, now);
        ended
    }

    /// Computes the status and, if it has changed, tells the origin.
    pub(crate) fn publish(&self, node: &Node) {
        let mut state = lock(&self.state);
        let host_ip = &node.host.ip.to_string();
        let (runtime, now) = (&node.host.runtime, time::now_nanos());
        let setting = Setting { runtime, host_ip, now, previous: &state.status };
        let status = status::compute(&state.desired.pod, &state.observed, &state.notes, setting);
        if status != state.status || !state.published {
            state.desired.origin.status(&state.desired.pod, &status);
            // The copy is kept, because its lists have no spare room.
            (state.status, state.published) = (status.clone(), true);
            node.status_files.save(&state.desired.pod, status);
        }
    }

    /// Makes the volumes unless they are there, or with `refresh` brings them up to date.
    pub(crate) async fn prepare_volumes(&self, host: &Host, refresh: bool) -> anyhow::Result<()> {
        let mut stage = self.volumes.lock().await;
        let desired = self.desired();
        let ready = Volumes::Ready(list(&desired.pod.spec().ephemeral_containers).len());
        if *stage != Volumes::Removed && (refresh || *stage != ready) {
            let ips = self.observed().ips;
            let scope = Scope { host, pod: &desired.pod, origin: &*desired.origin, ips: &ips };
            volumes::prepare(scope).await?;
            *stage = ready;
        }
        Ok(())
    }

    /// Keeps the volumes from being made again, ahead of their removal.
    pub(crate) async fn retire_volumes(&self) {
        *self.volumes.lock().await = Volumes::Removed;
    }
}

fn translate(pod: &pleg::PodStatus) -> Observed {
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
    // Someone else removed the latest run. It still counts, or a run-once container would rerun.
    let vanished = pod.removed.iter().filter(|gone| {
        pod.container(gone.name()).is_none_or(|there| there.attempt() < gone.attempt())
    });
    let vanished = vanished.map(|gone| match instance(gone) {
        run if run.has_exited() => run,
        run => Instance {
            state: ContainerState::Exited,
            exit_code: 137,
            reason: STATUS_UNKNOWN.into(),
            message: "the container was removed before its end was seen".into(),
            ..run
        },
    });
    Observed {
        sandboxes: sandboxes.collect(),
        instances: pod.containers.iter().map(instance).chain(vanished).collect(),
        ips: pod.ips.iter().map(ToString::to_string).collect(),
    }
}

fn instance(container: &pleg::Container) -> Instance {
    let status = &container.status;
    let annotation = |key| status.annotations.get(key).cloned().unwrap_or_default();
    // The only use of the wall clock: from here on, the age of an exit is counted monotonically.
    let ended = time::from_nanos(status.finished_at).and_then(|time| time.elapsed().ok());
    Instance {
        attempt: container.attempt(),
        crashes: annotation(CRASHES_ANNOTATION).parse().unwrap_or(0),
        image: annotation(IMAGE_ANNOTATION),
        image_ref: status.image_ref.clone(),
        state: status.state,
        started_at: status.started_at,
        finished_at: status.finished_at,
        since_exit: ended.unwrap_or(Duration::ZERO),
        exit_code: status.exit_code,
        reason: status.reason.clone(),
        message: status.message.clone(),
        ..Instance::new(container.id.clone(), container.sandbox_id.clone(), container.name())
    }
}

/// An adopted container keeps the results that it had, so that it is neither taken out of service
/// nor put through its startup probe again.
fn inherit_verdicts(run: &mut Instance, previous: &PodStatus) {
    let same = |id: &str| id.split_once("://").is_some_and(|(_, id)| id == run.id.as_str());
    let Some(old) = status::containers(previous).find(|old| same(text(&old.container_id))) else {
        return;
    };
    if old.started == Some(true) {
        run.verdicts.set(ProbeKind::Startup, true);
    }
    if old.ready {
        run.verdicts.set(ProbeKind::Readiness, true);
    }
}

//! A pod's phase, conditions and container statuses: the kubelet's `generateAPIPodStatus`.

mod condition;
mod details;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use cri_api::v1::ContainerState as RunState;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
    ContainerStatus, HostIP, PodCondition, PodIP, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::observe::{Instance, Observed};
use crate::plan::{pending_init, restarts};
use crate::reason::{Failure, Reason};
use crate::spec::{ParsedPod, PodContainer, PodExt, Role, list, text};

pub(crate) use self::condition::{disruption_target, now, true_condition};

/// The kubelet's `MaxPodTerminationMessageLogLength`, which a pod's containers share equally.
const MAX_MESSAGES_BYTES: usize = 12 << 10;

/// What the agent knows of a pod and the runtime does not.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    /// Why each container that should run does not.
    pub waiting: BTreeMap<String, Failure>,
    /// Why the pod as a whole was refused or cut short.
    pub failure: Option<Failure>,
    /// Whether the pod has been stopped for good.
    pub stopped: bool,
    /// Conditions beyond the five that every pod has.
    pub conditions: Vec<PodCondition>,
    /// While a resize is pending, the pod with the resources that it was last allocated.
    pub allocated: Option<Arc<ParsedPod>>,
}

impl Notes {
    pub(crate) fn set_condition(&mut self, kind: &str, condition: Option<PodCondition>) {
        self.conditions.retain(|old| old.type_ != kind);
        self.conditions.extend(condition);
    }

    /// Sets or clears the condition `PodResizePending`.
    pub(crate) fn hold_resize(&mut self, why: Option<Failure>) {
        const KIND: &str = "PodResizePending";
        let condition = why.map(|why| PodCondition {
            type_: KIND.into(),
            status: "True".into(),
            reason: Some(why.reason.to_string()),
            message: Some(why.message),
            ..PodCondition::default()
        });
        self.set_condition(KIND, condition);
    }
}

/// The other inputs of [`compute`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct StatusInputs<'a> {
    /// The runtime's name, which prefixes container ids.
    pub runtime: &'a str,
    /// The node's addresses.
    pub host_ips: &'a [String],
    /// The time, in nanoseconds since 1970.
    pub now: i64,
    /// The status published before, which supplies the start and transition times.
    pub previous: &'a PodStatus,
}

/// Whether the phase is `Succeeded` or `Failed`.
pub fn is_terminal(status: &PodStatus) -> bool {
    matches!(text(&status.phase), "Succeeded" | "Failed")
}

/// Whether any container has been created.
pub(crate) fn has_run(status: &PodStatus) -> bool {
    crate::spec::container_statuses(status).any(|container| container.container_id.is_some())
}

/// Computes a pod's status. A terminal one never changes again.
pub(crate) fn compute(
    pod: &ParsedPod,
    observed: &Observed,
    notes: &Notes,
    inputs: StatusInputs<'_>,
) -> PodStatus {
    if is_terminal(inputs.previous) {
        return inputs.previous.clone();
    }
    let containers = notes.allocated.as_deref().unwrap_or(pod).containers();
    let pending = pending_init(&containers, observed);
    let view = View { pod, containers: &containers, observed, notes, inputs, pending };
    let statuses = |wanted: &[Role]| {
        let chosen = containers.iter().enumerate().filter(|(_, m)| wanted.contains(&m.role));
        let mut statuses: Vec<_> =
            chosen.map(|(i, container)| view.container(i, container)).collect();
        // Clients are used to the kubelet's order, which is by name except for init containers.
        if !wanted.contains(&Role::Init) {
            statuses.sort_by(|a, b| a.name.cmp(&b.name));
        }
        non_empty(statuses)
    };
    let phase = view.phase();
    let ips = if pod.host_network() { inputs.host_ips } else { &observed.ips };
    let failure = notes.failure.as_ref().filter(|_| notes.stopped);
    PodStatus {
        phase: Some(phase.into()),
        reason: failure.map(|failure| failure.reason.to_string()),
        message: failure.map(|failure| failure.message.clone()),
        conditions: Some([view.conditions(phase), notes.conditions.clone()].concat()),
        init_container_statuses: statuses(&[Role::Init, Role::Sidecar]),
        container_statuses: statuses(&[Role::Regular]),
        ephemeral_container_statuses: statuses(&[Role::Ephemeral]),
        host_ip: inputs.host_ips.first().cloned(),
        host_ips: non_empty(inputs.host_ips.iter().map(|ip| HostIP { ip: ip.clone() }).collect()),
        pod_ip: ips.first().cloned(),
        pod_ips: non_empty(ips.iter().map(|ip| PodIP { ip: ip.clone() }).collect()),
        qos_class: Some(pod.qos_class().to_string()),
        start_time: inputs.previous.start_time.clone().or_else(|| time(inputs.now)),
        observed_generation: pod.metadata.generation,
        ..PodStatus::default()
    }
}

struct View<'a> {
    pod: &'a ParsedPod,
    containers: &'a [PodContainer<'a>],
    observed: &'a Observed,
    notes: &'a Notes,
    inputs: StatusInputs<'a>,
    pending: Option<usize>,
}

impl View<'_> {
    /// The kubelet's `getPhase`.
    fn phase(&self) -> &'static str {
        let mut regular =
            self.containers.iter().filter(|container| container.role == Role::Regular);
        if self.notes.stopped {
            let succeeded = |run: &Instance| run.has_exited() && run.exit_code == 0;
            let all = regular.all(|m| self.observed.newest(m.name()).is_some_and(succeeded));
            return if all && self.notes.failure.is_none() { "Succeeded" } else { "Failed" };
        }
        let has_run = |container: &PodContainer<'_>| {
            self.observed.history(container.name()).iter().any(|run| run.state != RunState::Created)
        };
        if self.pending.is_none() && regular.all(has_run) { "Running" } else { "Pending" }
    }

    fn container(&self, index: usize, container: &PodContainer<'_>) -> ContainerStatus {
        let history = self.observed.history(container.name());
        let newest = history.first().copied();
        let state = self.state(index, container, newest);
        // While it waits, the run that has just ended is the last state.
        let earlier = history.iter().skip(usize::from(state.waiting.is_none()));
        let last = earlier.copied().find(|run| run.has_exited());
        ContainerStatus {
            name: container.name().into(),
            image: newest.map_or(container.image(), |run| &run.image).into(),
            image_id: newest.map(|run| run.image_ref.clone()).unwrap_or_default(),
            container_id: newest.map(|run| self.id(run)),
            restart_count: newest.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
            ready: self.is_ready(container),
            started: Some(newest.is_some_and(|run| run.has_started(container))),
            state: Some(state),
            last_state: Some(last.map(|run| self.terminated(run)).unwrap_or_default()),
            allocated_resources: newest.and_then(|_| details::allocated(container).requests),
            resources: newest.map(|run| details::resources(container, run)),
            user: newest.and_then(details::user),
            volume_mounts: non_empty(details::volume_mounts(container, newest)),
            ..ContainerStatus::default()
        }
    }

    fn state(
        &self,
        index: usize,
        container: &PodContainer<'_>,
        run: Option<&Instance>,
    ) -> ContainerState {
        let failure = self.notes.waiting.get(container.name());
        let held_back =
            container.role != Role::Ephemeral && self.pending.is_some_and(|p| index > p);
        match run {
            Some(run) if run.is_running() => {
                let running = ContainerStateRunning { started_at: time(run.started_at) };
                return ContainerState { running: Some(running), ..ContainerState::default() };
            }
            Some(run) if run.has_exited() => {
                let again = container.role == Role::Init || restarts(self.pod, container, run);
                if self.notes.stopped || !again || (failure.is_none() && !held_back) {
                    return self.terminated(run);
                }
            }
            _ if self.notes.stopped && self.pending.is_none() && self.notes.failure.is_none() => {
                return terminated_state(ContainerStateTerminated {
                    exit_code: 137,
                    reason: Some(Reason::ContainerStatusUnknown.to_string()),
                    message: Some("the pod was stopped before this container ran".into()),
                    ..ContainerStateTerminated::default()
                });
            }
            _ => {}
        }
        let has_init = self.containers.first().is_some_and(PodContainer::is_init);
        let usual = if has_init { "PodInitializing" } else { "ContainerCreating" };
        let waiting = ContainerStateWaiting {
            reason: Some(failure.map_or(usual.into(), |failure| failure.reason.to_string())),
            message: failure.map(|failure| failure.message.clone()),
        };
        ContainerState { waiting: Some(waiting), ..ContainerState::default() }
    }

    fn terminated(&self, run: &Instance) -> ContainerState {
        let share = MAX_MESSAGES_BYTES / self.containers.len().max(1);
        let message = &run.message[..run.message.floor_char_boundary(share)];
        terminated_state(ContainerStateTerminated {
            container_id: Some(self.id(run)),
            exit_code: run.exit_code,
            reason: Some(run.reason.clone()).filter(|reason| !reason.is_empty()),
            message: Some(message.to_owned()).filter(|message| !message.is_empty()),
            started_at: time(run.started_at),
            finished_at: time(run.finished_at),
            signal: None,
        })
    }

    fn id(&self, run: &Instance) -> String {
        format!("{}://{}", self.inputs.runtime, run.id)
    }

    fn is_ready(&self, container: &PodContainer<'_>) -> bool {
        self.observed.current(container.name()).is_some_and(|run| match container.role {
            Role::Init => run.succeeded(),
            Role::Sidecar | Role::Regular => run.is_ready(container),
            Role::Ephemeral => false,
        })
    }

    /// Each condition is true unless it has a reason not to be.
    fn conditions(&self, phase: &str) -> Vec<PodCondition> {
        let because = |reason: &str, what: &str, names: Vec<&str>| {
            let names = non_empty(names)?.join(" ");
            Some(Failure::new(reason.into(), format_args!("{what}: [{names}]")))
        };
        let no_sandbox =
            self.observed.usable_sandbox().is_none().then(|| Failure::new("".into(), ""));
        let incomplete = self.containers.iter().skip(self.pending.unwrap_or(usize::MAX));
        let incomplete =
            incomplete.filter(|container| container.is_init()).map(PodContainer::name).collect();
        let uninitialised =
            because("ContainersNotInitialized", "containers with incomplete status", incomplete);
        let serving =
            |container: &&PodContainer<'_>| matches!(container.role, Role::Sidecar | Role::Regular);
        let unready =
            self.containers.iter().filter(serving).filter(|container| !self.is_ready(container));
        let unready = match phase {
            "Succeeded" => Some(Failure::new("PodCompleted".into(), "")),
            "Failed" => Some(Failure::new("PodFailed".into(), "")),
            _ => {
                let names = unready.map(PodContainer::name).collect();
                because("ContainersNotReady", "containers with unready status", names)
            }
        };
        let gates = self.pod.unmet_readiness_gates().collect();
        let gated = because("ReadinessGatesNotReady", "readiness gates that are not true", gates);
        let mut initialised = self.condition("Initialized", uninitialised);
        if phase == "Succeeded" {
            initialised.reason = Some("PodCompleted".into());
        }
        vec![
            self.condition("PodReadyToStartContainers", no_sandbox),
            initialised,
            self.condition("Ready", unready.clone().or(gated)),
            self.condition("ContainersReady", unready),
            self.condition("PodScheduled", None),
        ]
    }

    fn condition(&self, kind: &str, against: Option<Failure>) -> PodCondition {
        let status = if against.is_none() { "True" } else { "False" };
        let before = list(&self.inputs.previous.conditions).iter();
        let since = before.filter(|old| old.type_ == kind && old.status == status);
        let since = since.filter_map(|old| old.last_transition_time.clone()).next();
        let word = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        PodCondition {
            type_: kind.into(),
            status: status.into(),
            reason: against.as_ref().and_then(|failure| word(&failure.reason.to_string())),
            message: against.as_ref().and_then(|failure| word(&failure.message)),
            last_transition_time: since.or_else(|| time(self.inputs.now)),
            ..PodCondition::default()
        }
    }
}

fn terminated_state(terminated: ContainerStateTerminated) -> ContainerState {
    ContainerState { terminated: Some(terminated), ..ContainerState::default() }
}

/// The API keeps whole seconds.
fn time(nanos: i64) -> Option<Time> {
    Timestamp::from_second(nanos / 1_000_000_000).ok().filter(|_| nanos > 0).map(Time)
}

fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

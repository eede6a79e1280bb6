//! Decides what to do for a pod, from its spec and its observed state: the kubelet's
//! `computePodActions`. Nothing here does I/O or reads a clock.

#[cfg(test)]
mod tests;

use std::time::Duration;

use cri_api::ContainerId;
use cri_api::v1::ContainerState;
use k8s_openapi::api::core::v1::Container;

use crate::observe::{Instance, Observed};
use crate::spec::{ParsedPod, PodContainer, PodExt, ProbeKind, Role, non_empty};

/// The kubelet's `containerBackOffPeriod` and `imageBackOffPeriod`.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
/// The kubelet's `MaxContainerBackOff` and `MaxImageBackOff`.
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// A run that lasts ten minutes resets the crash backoff, as with the kubelet. In nanoseconds.
const STABLE_RUN: i64 = 600_000_000_000;

/// What to do next for a pod. Carry it out, observe, and plan again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    /// No container will run again: stop the sidecars and the sandbox.
    Finish,
    /// Stop whatever is left of earlier sandboxes, and make a new one.
    NewSandbox {
        /// Its attempt number.
        attempt: u32,
    },
    /// Keep the sandbox and take these actions in order. With none, all is as it should be.
    Containers(Vec<Action>),
}

/// One step for one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Stop a run.
    Stop {
        /// The run.
        id: ContainerId,
        /// Why.
        cause: StopCause,
    },
    /// Create a new run and start it.
    Run(NewRun),
    /// Start a run that was created but never started.
    Start { id: ContainerId, attempt: u32 },
    /// Repeat a postStart hook that was running when an earlier agent died.
    PostStart { id: ContainerId, attempt: u32 },
    /// Leave a crashed container alone for now.
    BackOff {
        /// The container's name in the spec.
        name: String,
        /// The whole wait, counted from its exit.
        delay: Duration,
        /// What is left of that.
        remaining: Duration,
    },
}

impl Action {
    /// The name of the container that it is for.
    pub fn container<'a>(&'a self, observed: &'a Observed) -> Option<&'a str> {
        match self {
            Self::Run(NewRun { name, .. }) | Self::BackOff { name, .. } => Some(name),
            Self::Stop { id, .. } | Self::Start { id, .. } | Self::PostStart { id, .. } => {
                observed.instances.iter().find(|run| run.id == *id).map(|run| run.name.as_str())
            }
        }
    }
}

/// A run to create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewRun {
    /// The container's name in the spec.
    pub name: String,
    /// Its restart count.
    pub attempt: u32,
    /// The crash count to store with it, so that backoff survives the agent.
    pub crashes: u32,
}

/// Why a run is stopped while its pod goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// The spec names another image now.
    ImageChanged,
    /// Its startup or liveness probe failed.
    Failed(ProbeKind),
    /// The runtime cannot tell whether it runs.
    UnknownState,
}

/// Decides how to bring a pod closer to its spec.
pub fn plan(pod: &ParsedPod, observed: &Observed) -> Plan {
    let containers = pod.containers();
    if is_over(pod, &containers, observed) {
        return Plan::Finish;
    }
    if observed.usable_sandbox().is_none() {
        let has_run = observed.instances.iter().any(|run| run.state != ContainerState::Created);
        if has_run && non_empty(&pod.spec().restart_policy) == Some("Never") {
            return Plan::Finish;
        }
        let attempt = observed.newest_sandbox().map_or(0, |last| last.attempt.saturating_add(1));
        return Plan::NewSandbox { attempt };
    }

    let pending = pending_init(&containers, observed);
    let mut actions = Vec::new();
    for (index, container) in containers.iter().enumerate() {
        let due = match container.role {
            Role::Init => pending == Some(index),
            Role::Sidecar => pending.is_none_or(|pending| index <= pending),
            Role::Regular => pending.is_none(),
            Role::Ephemeral => true,
        };
        if due {
            actions.extend(steps(pod, container, observed));
        }
    }
    Plan::Containers(actions)
}

/// The index of the init container that the pod waits for, or `None` once it is initialised.
///
/// Only the latest sandbox counts, so that a new one goes through the whole order again.
pub fn pending_init(containers: &[PodContainer<'_>], observed: &Observed) -> Option<usize> {
    let reached = |container: &PodContainer<'_>| {
        container.role != Role::Ephemeral && observed.current(container.name()).is_some()
    };
    let frontier = containers.iter().rposition(reached).unwrap_or(0);
    let passed = |container: &PodContainer<'_>| {
        observed.current(container.name()).is_some_and(|run| match container.role {
            Role::Sidecar => run.has_started(container),
            _ => run.succeeded(),
        })
    };
    (frontier..containers.len())
        .find(|&index| containers[index].is_init() && !passed(&containers[index]))
}

/// Whether the restart policy asks for another run after this one, which has ended: the kubelet's
/// `ShouldContainerBeRestarted`.
pub fn restarts(pod: &ParsedPod, container: &PodContainer<'_>, run: &Instance) -> bool {
    match (container.role, restart_policy(pod, container)) {
        (Role::Ephemeral, _) => false,
        (Role::Init, _) if run.succeeded() => false,
        _ if a_rule_restarts(container.spec, run.exit_code) => true,
        (_, Some("Never")) => false,
        (_, Some("OnFailure")) => !run.succeeded() || run.interrupted,
        _ => true,
    }
}

/// Whether the container's policy can forbid a restart, so that it must not be run twice by
/// accident.
pub fn may_run_once(pod: &ParsedPod, container: &PodContainer<'_>) -> bool {
    container.role == Role::Ephemeral
        || matches!(restart_policy(pod, container), Some("Never" | "OnFailure"))
}

fn restart_policy<'a>(pod: &'a ParsedPod, container: &PodContainer<'a>) -> Option<&'a str> {
    non_empty(&container.spec.restart_policy).or(non_empty(&pod.spec().restart_policy))
}

k8s_openapi::k8s_if_ge_1_34! {
    fn a_rule_restarts(container: &Container, exit_code: i32) -> bool {
        let rules = container.restart_policy_rules.iter().flatten();
        rules.flat_map(|rule| &rule.exit_codes).any(|codes| {
            crate::spec::list(&codes.values).contains(&exit_code) == (codes.operator == "In")
        })
    }
}

k8s_openapi::k8s_if_le_1_33! {
    fn a_rule_restarts(_: &Container, _: i32) -> bool {
        false
    }
}

fn is_over(pod: &ParsedPod, containers: &[PodContainer<'_>], observed: &Observed) -> bool {
    let last_run = |container: &PodContainer<'_>| {
        observed
            .newest(container.name())
            .filter(|run| run.has_exited() && !restarts(pod, container, run))
    };
    let with_role = |role| containers.iter().filter(move |container| container.role == role);
    with_role(Role::Init).filter_map(last_run).any(|run| !run.succeeded())
        || with_role(Role::Regular).all(|container| last_run(container).is_some())
}

fn steps(pod: &ParsedPod, container: &PodContainer<'_>, observed: &Observed) -> Vec<Action> {
    let name = container.name().to_owned();
    let Some(run) = observed.newest(&name) else {
        return vec![Action::Run(NewRun { name, attempt: 0, crashes: 0 })];
    };
    let attempt = run.attempt.saturating_add(1);
    let again = |crashes| Action::Run(NewRun { name: name.clone(), attempt, crashes });
    let stop = |cause| Action::Stop { id: run.id.clone(), cause };
    let current = observed.current(&name).is_some();
    let same_image = run.image == container.image();
    let failed = [ProbeKind::Startup, ProbeKind::Liveness]
        .into_iter()
        .find(|kind| run.probe_results.get(*kind) == Some(false));

    match run.state {
        ContainerState::Created if current && same_image => {
            vec![Action::Start { id: run.id.clone(), attempt: run.attempt }]
        }
        ContainerState::Created => vec![again(run.crashes)],
        ContainerState::Running if !same_image && container.role != Role::Init => {
            vec![stop(StopCause::ImageChanged), again(0)]
        }
        ContainerState::Running if run.post_start_pending && failed.is_none() => {
            vec![Action::PostStart { id: run.id.clone(), attempt: run.attempt }]
        }
        // The restart follows from the next plan, under the policy and the backoff.
        ContainerState::Running => failed.map(StopCause::Failed).map(stop).into_iter().collect(),
        ContainerState::Exited if container.role == Role::Init && run.succeeded() => vec![again(0)],
        ContainerState::Exited if !restarts(pod, container, run) => Vec::new(),
        ContainerState::Exited => {
            let stable =
                run.started_at > 0 && run.finished_at.saturating_sub(run.started_at) >= STABLE_RUN;
            let crashes = if stable || !same_image { 0 } else { run.crashes };
            let delay = backoff(crashes);
            match delay.saturating_sub(run.since_exit) {
                Duration::ZERO => vec![again(crashes.saturating_add(1))],
                remaining => vec![Action::BackOff { name, delay, remaining }],
            }
        }
        // The state is unknown. The container may have completed, so one that must not run twice is
        // stopped and not replaced.
        _ if !restarts(pod, container, run) => vec![stop(StopCause::UnknownState)],
        _ => vec![stop(StopCause::UnknownState), again(run.crashes)],
    }
}

/// The wait after `failures` failures in a row: none, then 10 s doubling up to 5 minutes.
pub fn backoff(failures: u32) -> Duration {
    match failures.checked_sub(1) {
        None => Duration::ZERO,
        Some(doublings) => (FIRST_BACKOFF * (1 << doublings.min(8))).min(MAX_BACKOFF),
    }
}

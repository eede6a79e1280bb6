//! What is known of one pod, as plain data: the input of the plan and of the status.

use std::cmp::Reverse;
use std::time::Duration;

use cri_api::v1::{ContainerState, LinuxContainerUser};
use cri_api::{ContainerId, SandboxId, reasons};

use crate::spec::{PodContainer, ProbeKind};

/// A pod's sandboxes and containers, dead ones included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// The sandboxes, in any order.
    pub sandboxes: Vec<Sandbox>,
    /// The containers, in any order.
    pub instances: Vec<Instance>,
    /// The pod's last known addresses.
    pub ips: Vec<String>,
}

/// One of the pod's sandboxes.
#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    /// The runtime's id.
    pub id: SandboxId,
    /// Counts from zero.
    pub attempt: u32,
    /// Whether the runtime calls it ready.
    pub ready: bool,
    /// Whether it has a network of its own but no address in it.
    pub lost_address: bool,
}

/// One run of one container.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// The runtime's id.
    pub id: ContainerId,
    /// The sandbox that holds it.
    pub sandbox: SandboxId,
    /// Its name in the spec.
    pub name: String,
    /// The restart count.
    pub attempt: u32,
    /// How many runs in a row ended early before this one.
    pub crashes: u32,
    /// The image that the spec named when it was made.
    pub image: String,
    /// The runtime's reference to that image.
    pub image_ref: String,
    /// Its state in the runtime.
    pub state: ContainerState,
    /// When it started, in nanoseconds since 1970, or zero.
    pub started_at: i64,
    /// When it ended, in nanoseconds since 1970, or zero.
    pub finished_at: i64,
    /// How long ago it ended, on the monotonic clock.
    pub since_exit: Duration,
    /// Its exit code, once it has ended.
    pub exit_code: i32,
    /// One word on why it ended.
    pub reason: String,
    /// The runtime's explanation, or the container's termination message.
    pub message: String,
    /// Whether the agent stopped it, which makes even exit code 0 a failure.
    pub interrupted: bool,
    /// Whether its postStart hook has yet to run to its end.
    pub post_start_pending: bool,
    /// The latest results of its probes.
    pub probe_results: ProbeResults,
    /// Its cgroup's settings, if the runtime reports them.
    pub enforced: Option<Enforced>,
    /// The user of its first process, if the runtime reports that.
    pub user: Option<LinuxContainerUser>,
    /// Whether the runtime made any of its mounts read-only with all that is below them.
    pub has_recursive_read_only: bool,
}

/// The cgroup settings that the runtime reports for a container. Zero means none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Enforced {
    pub cpu_shares: i64,
    pub cpu_quota: i64,
    pub cpu_period: i64,
    pub memory_limit: i64,
}

/// The result of each kind of probe, `None` until a threshold is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProbeResults([Option<bool>; 3]);

impl ProbeResults {
    /// Whether the probe passed.
    pub fn get(&self, kind: ProbeKind) -> Option<bool> {
        self.0[kind as usize]
    }

    /// Records a result.
    pub fn set(&mut self, kind: ProbeKind, passed: bool) {
        self.0[kind as usize] = Some(passed);
    }
}

impl Observed {
    /// The latest sandbox. Attempt numbers decide, because the wall clock can step back.
    pub fn newest_sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.iter().max_by_key(|sandbox| sandbox.attempt)
    }

    /// The sandbox that containers can be started in, if there is one.
    pub fn usable_sandbox(&self) -> Option<&Sandbox> {
        let ready = self.sandboxes.iter().filter(|sandbox| sandbox.ready).count();
        self.newest_sandbox().filter(|newest| ready == 1 && newest.ready && !newest.lost_address)
    }

    /// The runs of a container, latest first.
    pub fn history(&self, name: &str) -> Vec<&Instance> {
        let mut runs: Vec<_> = self.instances.iter().filter(|run| run.name == name).collect();
        runs.sort_by_key(|run| Reverse(run.attempt));
        runs
    }

    /// The latest run of a container.
    pub fn newest(&self, name: &str) -> Option<&Instance> {
        self.instances.iter().filter(|run| run.name == name).max_by_key(|run| run.attempt)
    }

    /// The latest run of a container, if it belongs to the latest sandbox.
    pub fn current(&self, name: &str) -> Option<&Instance> {
        let sandbox = self.newest_sandbox();
        self.newest(name).filter(|run| sandbox.is_none_or(|sandbox| sandbox.id == run.sandbox))
    }
}

impl Instance {
    /// A container that has been created and no more.
    pub fn new(id: ContainerId, sandbox: SandboxId, name: &str) -> Self {
        Self {
            id,
            sandbox,
            name: name.to_owned(),
            attempt: 0,
            crashes: 0,
            image: String::new(),
            image_ref: String::new(),
            state: ContainerState::Created,
            started_at: 0,
            finished_at: 0,
            since_exit: Duration::ZERO,
            exit_code: 0,
            reason: String::new(),
            message: String::new(),
            interrupted: false,
            post_start_pending: false,
            probe_results: ProbeResults::default(),
            enforced: None,
            user: None,
            has_recursive_read_only: false,
        }
    }

    /// Whether the runtime says that it runs.
    pub fn is_running(&self) -> bool {
        self.state == ContainerState::Running
    }

    /// Whether the runtime says that it has ended.
    pub fn has_exited(&self) -> bool {
        self.state == ContainerState::Exited
    }

    /// Whether it runs, or the runtime cannot tell.
    pub fn may_be_running(&self) -> bool {
        !matches!(self.state, ContainerState::Created | ContainerState::Exited)
    }

    /// Whether it ended with code 0 and within its memory.
    pub fn succeeded(&self) -> bool {
        self.has_exited() && self.exit_code == 0 && self.reason != reasons::OOM_KILLED
    }

    /// Whether it runs and is past its startup probe.
    pub fn has_started(&self, container: &PodContainer<'_>) -> bool {
        self.is_running() && !self.post_start_pending && self.passes(ProbeKind::Startup, container)
    }

    /// Whether it has started and passes its readiness probe.
    pub fn is_ready(&self, container: &PodContainer<'_>) -> bool {
        self.has_started(container) && self.passes(ProbeKind::Readiness, container)
    }

    fn passes(&self, kind: ProbeKind, container: &PodContainer<'_>) -> bool {
        kind.of(container.spec).is_none() || self.probe_results.get(kind) == Some(true)
    }
}

/// Builds an observation from a table row such as `"S0:dead init:exit0 S1 app#2:running"`.
///
/// `S<attempt>` opens a sandbox. A container is `name[#attempt]:property[,property]...`.
#[cfg(test)]
pub(crate) fn scene(row: &str) -> Observed {
    let mut observed = Observed::default();
    for word in row.split_whitespace() {
        let (subject, properties) = word.split_once(':').unwrap_or((word, ""));
        if let Some(attempt) = subject.strip_prefix('S') {
            let ready = properties != "dead";
            let lost_address = properties == "noip";
            let attempt = attempt.parse().unwrap();
            observed.sandboxes.push(Sandbox { id: subject.into(), attempt, ready, lost_address });
            continue;
        }
        let (name, attempt) = subject.split_once('#').unwrap_or((subject, "0"));
        let sandbox = observed.sandboxes.last().unwrap().id.clone();
        let mut run = Instance::new(subject.into(), sandbox, name);
        run.attempt = attempt.parse().unwrap();
        run.image = "i".into();
        for property in properties.split(',') {
            let key = property.trim_end_matches(char::is_numeric);
            let number: u32 = property[key.len()..].parse().unwrap_or(0);
            match key {
                "created" => {}
                "running" => run.state = ContainerState::Running,
                "unknown" => run.state = ContainerState::Unknown,
                "exit" => (run.state, run.exit_code) = (ContainerState::Exited, number as i32),
                "oom" => run.reason = reasons::OOM_KILLED.into(),
                "crashes" => run.crashes = number,
                "ago" => run.since_exit = Duration::from_secs(number.into()),
                "ran" => (run.started_at, run.finished_at) = (1, 1 + 1_000_000_000 * number as i64),
                "oldimage" => run.image = "old".into(),
                "hook" => run.post_start_pending = true,
                "interrupted" => run.interrupted = true,
                "started" | "nostart" => {
                    run.probe_results.set(ProbeKind::Startup, key == "started")
                }
                "dead" => run.probe_results.set(ProbeKind::Liveness, false),
                "ready" => run.probe_results.set(ProbeKind::Readiness, true),
                _ => panic!("unknown property {property}"),
            }
        }
        observed.instances.push(run);
    }
    observed
}

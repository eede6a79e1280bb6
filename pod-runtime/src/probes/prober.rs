//! Probes, as a sync loop of their own: one key per run and kind, one sync per check.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cri_api::{ContainerId, PodUid};
use cri_client::Client;
use k8s_openapi::api::core::v1::Probe;
use syncloop_core::{Feed, Handle, Handler, Manager, Outcome, Step, SyncLoop, Update};

use super::check::{ProbeResult, Target};
use crate::desired::DesiredPod;
use crate::event::PodEvent;
use crate::reason::Reason;
use crate::record::Record;
use crate::spec::{ProbeKind, list, seconds};

/// How soon a readiness probe is repeated if its very first check fails. The kubelet repeats it at
/// each change of the pod's status, and one follows about this long after a start.
const SECOND_READINESS_CHECK: Duration = Duration::from_secs(1);

pub(crate) type ProbeKey = (ContainerId, ProbeKind);

/// Tells the probe loop which probes should run.
pub(crate) struct Probes(Feed<ProbeKey, Subject>);

struct Subject {
    record: Arc<Record>,
    container: String,
    schedule: Schedule,
}

/// When a probe begins.
#[derive(Debug, PartialEq)]
struct Schedule {
    first_after: Duration,
    /// If a failure of the first check does not count: how long after it the next one comes.
    retry_after: Option<Duration>,
}

impl Schedule {
    /// The kubelet starts a probe's ticker before the container, so its first check comes at the
    /// first whole period after the initial delay, and pods rely on having that long.
    ///
    /// Here, startup and readiness probes run as soon as the initial delay is over, so a fast pod
    /// is ready sooner. A failure of that early check is not counted.
    fn new(kind: ProbeKind, probe: &Probe, age: Duration) -> Self {
        let delay = seconds(probe.initial_delay_seconds.unwrap_or(0));
        let period = period(probe).as_secs();
        let first_tick = Duration::from_secs((delay.as_secs() / period + 1) * period);
        let first_tick = first_tick.saturating_sub(age);
        let early = delay.saturating_sub(age);
        let (first_after, retry_after) = match kind {
            _ if first_tick.is_zero() => (first_tick, None),
            ProbeKind::Liveness => (first_tick, None),
            ProbeKind::Startup => (early, Some(first_tick - early)),
            ProbeKind::Readiness => (early, Some(SECOND_READINESS_CHECK)),
        };
        Self { first_after, retry_after }
    }
}

/// A probe's setting, or the API server's default for it.
fn or(setting: Option<i32>, default: i32) -> i32 {
    setting.filter(|number| *number > 0).unwrap_or(default)
}

fn period(probe: &Probe) -> Duration {
    seconds(or(probe.period_seconds, 10))
}

/// Always equal, because a container's probes are immutable and an update must not restart their
/// timing.
impl PartialEq for Subject {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Probes {
    /// The feed, and the manager that runs the loop behind it.
    pub(crate) fn new(client: Client, pods: Handle<PodUid, DesiredPod>) -> (Self, Manager) {
        let mut probes = SyncLoop::new().name("probes").housekeep_every(Duration::from_secs(3600));
        let feed = probes.feed("pods");
        feed.send(Update::set([]));
        (Self(feed), Manager::sub_loop(probes, Prober { client, pods }))
    }

    /// Starts and stops a pod's probes to match what was last observed. `active` holds those that
    /// run. While the pod is `ending`, only readiness is of interest.
    pub(crate) fn update(
        &self,
        record: &Arc<Record>,
        active: &mut HashSet<ProbeKey>,
        ending: bool,
    ) {
        let pod = record.desired().pod;
        let observed = record.observed();
        let mut wanted = HashSet::new();
        for container in pod.containers() {
            let Some(run) = observed.newest(container.name()).filter(|run| run.is_running()) else {
                continue;
            };
            for kind in ProbeKind::ALL {
                let Some(probe) = kind.of(container.spec) else { continue };
                let due = match (kind, run.probe_results.get(kind)) {
                    (ProbeKind::Readiness, _) => run.has_started(&container),
                    _ if ending => false,
                    (ProbeKind::Startup, verdict) => verdict.is_none(),
                    (_, verdict) => run.has_started(&container) && verdict != Some(false),
                };
                let key = (run.id.clone(), kind);
                if due && wanted.insert(key.clone()) && !active.contains(&key) {
                    let started = cri_api::time::from_nanos(run.started_at);
                    let age = started.and_then(|time| time.elapsed().ok()).unwrap_or_default();
                    let subject = Subject {
                        record: record.clone(),
                        container: run.name.clone(),
                        schedule: Schedule::new(kind, probe, age),
                    };
                    self.0.send(Update::put(key, subject));
                }
            }
        }
        active.difference(&wanted).for_each(|key| self.0.send(Update::remove(key.clone())));
        *active = wanted;
    }
}

struct Prober {
    client: Client,
    pods: Handle<PodUid, DesiredPod>,
}

#[derive(Default)]
struct Streak {
    waited: bool,
    checked: bool,
    passed: bool,
    length: u64,
}

impl Handler for Prober {
    type Key = ProbeKey;
    type Spec = Subject;
    type State = Streak;
    type Error = Infallible;

    async fn sync(&self, step: &Step<Self>, streak: &mut Streak) -> Result<Outcome, Infallible> {
        let (id, kind) = step.key();
        let Subject { record, container: name, schedule } = step.spec();
        if !std::mem::replace(&mut streak.waited, true) {
            return Ok(Outcome::after(schedule.first_after));
        }
        let pod = record.desired().pod;
        let container = pod.container(name).map(|container| container.spec);
        let Some((container, probe)) = container.and_then(|c| Some((c, kind.of(c)?))) else {
            return Ok(Outcome::finished());
        };
        let began = tokio::time::Instant::now();
        let next = || Outcome::after(period(probe).saturating_sub(began.elapsed()));
        let warn = |reason, outcome, error: anyhow::Error| {
            let message = format!("{} probe {outcome}: {error:#}", kind.name());
            record.event(PodEvent::warning(reason, message).with_container(name));
        };

        let address = &record.address();
        let target = Target { client: &self.client, id, address, ports: list(&container.ports) };
        let answer = target.probe(container, probe, seconds(or(probe.timeout_seconds, 1))).await;
        let is_first = !std::mem::replace(&mut streak.checked, true);
        let passed = match (answer, schedule.retry_after) {
            (ProbeResult::Passed, _) => true,
            (ProbeResult::Warning(error), _) => {
                warn(Reason::ProbeWarning, "passed with a redirect that is not followed", error);
                true
            }
            (_, Some(delay)) if is_first => {
                return Ok(Outcome::after(delay.saturating_sub(began.elapsed())));
            }
            (ProbeResult::Failed(error), _) => {
                warn(Reason::Unhealthy, "failed", error);
                false
            }
            (ProbeResult::Unknown(error), _) => {
                warn(Reason::Unhealthy, "gave no result", error);
                return Ok(next());
            }
        };
        streak.length = if streak.passed == passed { streak.length + 1 } else { 1 };
        streak.passed = passed;
        let threshold =
            if passed { or(probe.success_threshold, 1) } else { or(probe.failure_threshold, 3) };
        if streak.length != u64::from(threshold.unsigned_abs()) {
            return Ok(next());
        }
        record.mark(id, |run| run.probe_results.set(*kind, passed));
        match (kind, passed) {
            // Published here and not by the pod's worker, which may be busy with a pull or a hook.
            (ProbeKind::Readiness, _) => record.publish(),
            (ProbeKind::Liveness, true) => {}
            _ => {
                self.pods.trigger(&record.uid);
                return Ok(Outcome::finished());
            }
        }
        Ok(next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_failure_counts_before_the_kubelet_would_look() {
        for (kind, delay, age, first, retry) in [
            (ProbeKind::Liveness, 0, 0, 10, None),
            (ProbeKind::Liveness, 15, 1, 19, None),
            (ProbeKind::Startup, 0, 0, 0, Some(10)),
            (ProbeKind::Startup, 15, 1, 14, Some(5)),
            (ProbeKind::Readiness, 5, 0, 5, Some(1)),
            (ProbeKind::Startup, 15, 60, 0, None),
        ] {
            let probe = Probe { initial_delay_seconds: Some(delay), ..Probe::default() };
            let expected = Schedule {
                first_after: Duration::from_secs(first),
                retry_after: retry.map(Duration::from_secs),
            };
            assert_eq!(Schedule::new(kind, &probe, Duration::from_secs(age)), expected);
        }
    }
}

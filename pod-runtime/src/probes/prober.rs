//! Probes, as a sync loop of their own: one key per run and kind, one sync per check.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cri_api::{ContainerId, PodUid};
use cri_client::Client;
use syncloop_core::{Feed, Handle, Handler, Manager, Outcome, Step, SyncLoop, Update};

use super::check::{Answer, Target};
use crate::desired::DesiredPod;
use crate::event::PodEvent;
use crate::reason::Reason;
use crate::record::Record;
use crate::spec::{ProbeKind, list, seconds};

pub(crate) type ProbeKey = (ContainerId, ProbeKind);

/// Tells the probe loop which probes should run.
pub(crate) struct Probes(Feed<ProbeKey, Subject>);

struct Subject {
    record: Arc<Record>,
    container: String,
    first_after: Duration,
}

/// A run's probes cannot change.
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
        let (pod, observed) = (record.desired().pod, record.observed());
        let mut wanted = HashSet::new();
        for member in pod.members() {
            let Some(run) = observed.newest(member.name()).filter(|run| run.is_running()) else {
                continue;
            };
            for kind in ProbeKind::ALL {
                let Some(probe) = kind.of(member.container) else { continue };
                let due = match (kind, run.verdicts.get(kind)) {
                    (ProbeKind::Readiness, _) => run.has_started(&member),
                    _ if ending => false,
                    (ProbeKind::Startup, verdict) => verdict.is_none(),
                    (_, verdict) => run.has_started(&member) && verdict != Some(false),
                };
                let key = (run.id.clone(), kind);
                if due && wanted.insert(key.clone()) && !active.contains(&key) {
                    let started = cri_api::time::from_nanos(run.started_at);
                    let age = started.and_then(|time| time.elapsed().ok()).unwrap_or_default();
                    let delay = seconds(probe.initial_delay_seconds.unwrap_or(0));
                    let (record, container) = (record.clone(), run.name.clone());
                    let subject =
                        Subject { record, container, first_after: delay.saturating_sub(age) };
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
    passed: bool,
    length: u64,
}

impl Handler for Prober {
    type Key = ProbeKey;
    type Spec = Subject;
    type State = Streak;
    type Error = Infallible;

    async fn sync(&self, step: &Step<Self>, streak: &mut Streak) -> Result<Outcome, Infallible> {
        let ((id, kind), Subject { record, container: name, first_after }) =
            (step.key(), step.spec());
        if !std::mem::replace(&mut streak.waited, true) {
            return Ok(Outcome::after(*first_after));
        }
        let pod = record.desired().pod;
        let container = pod.member(name).map(|member| member.container);
        let Some((container, probe)) = container.and_then(|c| Some((c, kind.of(c)?))) else {
            return Ok(Outcome::finished());
        };
        let or = |setting: Option<i32>, default| setting.filter(|n| *n > 0).unwrap_or(default);
        let began = tokio::time::Instant::now();
        let next = || {
            Outcome::after(seconds(or(probe.period_seconds, 10)).saturating_sub(began.elapsed()))
        };
        let warn = |outcome, error: anyhow::Error| {
            let message = format!("{} probe {outcome}: {error:#}", kind.name());
            record.event(PodEvent::warning(Reason::Unhealthy, message).with_container(name));
        };

        let address = &record.address();
        let target = Target { client: &self.client, id, address, ports: list(&container.ports) };
        let passed =
            match target.probe(container, probe, seconds(or(probe.timeout_seconds, 1))).await {
                Answer::Passed => true,
                Answer::Failed(error) => {
                    warn("failed", error);
                    false
                }
                Answer::Unknown(error) => {
                    warn("could not run", error);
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
        record.mark(id, |run| run.verdicts.set(*kind, passed));
        match (kind, passed) {
            // Not left to the pod's worker, which may be busy with a pull or a hook.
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

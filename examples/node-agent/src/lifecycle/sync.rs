//! One sync of one pod: observe, plan, act, publish.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cri_api::ContainerId;
use k8s_openapi::api::core::v1::Pod;
use syncloop_core::{Backoff, Grace, Outcome};

use super::stop::Stopper;
use super::{Lifecycle, Memory, output};
use crate::lock;
use crate::node::Node;
use crate::observed::Instance;
use crate::origin::{Origin, PodEvent};
use crate::plan::{self, Action, Plan, StopCause, plan};
use crate::record::Record;
use crate::spec::{PodExt, seconds};
use crate::status::Failure;

/// How often a pod that waits to pull again looks whether the image has arrived by other means.
const PULL_RECHECK: Duration = Duration::from_secs(5);

pub(super) struct Pass<'a> {
    pub lifecycle: &'a Lifecycle,
    pub node: &'a Node,
    pub record: &'a Arc<Record>,
    pub pod: &'a Pod,
    pub origin: &'a dyn Origin,
    pub memory: &'a mut Memory,
}

/// What a sync asks of the loop.
pub(super) enum Next {
    Idle,
    Again(Duration),
    Finished,
}

impl Next {
    /// The outcome, if the pod must be looked at again within `limit`.
    pub(super) fn within(self, limit: Option<Duration>) -> Outcome {
        match (self, limit) {
            (Self::Finished, _) => Outcome::finished(),
            (Self::Idle, None) => Outcome::done(),
            (Self::Idle, Some(limit)) => Outcome::after(limit),
            (Self::Again(delay), _) => Outcome::after(delay.min(limit.unwrap_or(delay))),
        }
    }
}

impl Pass<'_> {
    pub(super) async fn converge(&mut self) -> Result<Next> {
        let mut found = self.observe(false).await?;
        loop {
            match plan(self.pod, &self.record.observed()) {
                Plan::Finish => return Ok(Next::Finished),
                Plan::NewSandbox { attempt } => {
                    self.record.publish(self.node);
                    if let Some(next) = self.replace_sandbox(&found, attempt).await? {
                        return Ok(next);
                    }
                    found = self.observe(false).await?;
                }
                Plan::Containers(actions) => {
                    self.record.publish(self.node);
                    return self.act(actions).await;
                }
            }
        }
    }

    /// Reads the pod afresh, reports the runs that have ended, and adjusts the probes.
    pub(super) async fn observe(&mut self, ending: bool) -> Result<pleg::PodStatus> {
        let found = self.node.inspect(&self.record.uid).await?;
        self.memory.unreported.extend(self.record.observe(&found));
        self.lifecycle.probes.update(self.record, &mut self.memory.probes, ending);
        while let Some(run) = self.memory.unreported.front().cloned() {
            let words = output::last_words(self.node, self.pod, &run).await;
            let separator = if run.message.is_empty() || words.is_empty() { "" } else { ": " };
            let message = [&run.message, separator, &words].concat();
            self.record.mark(&run.id, |run| run.message = message);
            self.memory.followers.drain(&run.id).await;
            self.memory.unreported.pop_front();
            // The exits in the first look happened under an earlier agent.
            if self.memory.has_observed {
                self.record.event(exit_event(&run));
            }
        }
        self.memory.has_observed = true;
        Ok(found)
    }

    /// Returns what to do instead, if the pod cannot have a sandbox now.
    async fn replace_sandbox(
        &mut self,
        found: &pleg::PodStatus,
        attempt: u32,
    ) -> Result<Option<Next>> {
        // A sandbox that dies at once raises events, and each would bring on another.
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let wait = self.memory.sandboxes.remaining(|count| backoff.delay(count));
        if !wait.is_zero() {
            return Ok(Some(Next::Again(wait)));
        }
        self.lifecycle.outlast_namesakes(self.pod).await?;
        let network_fault = lock(&self.node.network_fault).clone();
        if let Some(fault) = network_fault.filter(|_| !self.pod.host_network()) {
            let error = anyhow!("the runtime's network is not ready: {fault}");
            return self.setback("NetworkNotReady", error).map(Some);
        }
        if let Err(error) = self.record.prepare_volumes(&self.node.host, false).await {
            return self.setback("FailedMount", error).map(Some);
        }
        if !found.sandboxes.is_empty() {
            self.record.event(PodEvent::normal("SandboxChanged", "replacing the pod's sandbox"));
            for run in self.record.observed().instances.iter().filter(|run| run.may_be_running()) {
                self.record.mark(&run.id, |run| run.interrupted = true);
            }
            let grace = &Grace::fixed(self.pod.grace());
            Stopper { node: self.node, pod: found, record: Some(self.record), grace }.pod().await?;
        }
        let made = self.run_sandbox(attempt).await;
        self.memory.sandboxes.add();
        match made.context("cannot make the pod's sandbox") {
            Ok(_) => Ok(None),
            Err(error) => self.setback("FailedCreatePodSandBox", error).map(Some),
        }
    }

    async fn act(&mut self, actions: Vec<Action>) -> Result<Next> {
        let starts = |action: &Action| matches!(action, Action::Run { .. } | Action::Start { .. });
        let acts = actions.iter().any(|action| !matches!(action, Action::BackOff { .. }));
        if actions.iter().any(starts)
            && let Err(error) = self.record.prepare_volumes(&self.node.host, false).await
        {
            return self.setback("FailedMount", error);
        }
        let (observed, members) = (self.record.observed(), self.pod.members());
        let sandbox = observed.usable_sandbox().context("the sandbox is gone")?;
        let member =
            |name: &str| members.iter().find(|m| m.name() == name).context("no such container");
        let run = |id: &ContainerId| {
            observed.instances.iter().find(|run| run.id == *id).context("no such run")
        };

        let mut waiting = BTreeMap::new();
        let mut delays = Vec::new();
        let mut error = None;
        for action in actions {
            let (member, result) = match action {
                Action::Stop { id, cause } => {
                    let container = &member(&run(&id)?.name)?.container;
                    let (why, own_grace) = match cause {
                        StopCause::ImageChanged => ("its image has changed".into(), None),
                        StopCause::UnknownState => ("its state is unknown".into(), None),
                        StopCause::Failed(kind) => (
                            format!("its {} probe failed", kind.name()),
                            kind.of(container).and_then(|p| p.termination_grace_period_seconds),
                        ),
                    };
                    let grace = Grace::fixed(own_grace.map_or(self.pod.grace(), seconds));
                    self.interrupt(&id, &format!("stopping: {why}"), &grace).await?;
                    continue;
                }
                Action::BackOff { name, delay, remaining } => {
                    delays.push(remaining);
                    let message = format!("backing off: restarting {delay:?} after its exit");
                    (member(&name)?, Err(Failure::new("CrashLoopBackOff", message)))
                }
                Action::Run { name, attempt, crashes } => {
                    let member = member(&name)?;
                    (member, self.run_container(sandbox, member, attempt, crashes).await)
                }
                Action::Start { id } => {
                    let member = member(&run(&id)?.name)?;
                    (member, self.start_container(member, &id).await)
                }
            };
            let Err(failure) = result else { continue };
            self.report(member.name(), &failure);
            if self.node.once {
                self.record.note(|notes| notes.failure = Some(failure));
                return Ok(Next::Finished);
            }
            match failure.reason.as_str() {
                "CrashLoopBackOff" => {}
                "ErrImagePull" | "ImagePullBackOff" => {
                    let pulls = self.memory.pulls.get(member.image());
                    delays.extend(
                        pulls.map(|pulls| pulls.remaining(plan::backoff).min(PULL_RECHECK)),
                    );
                }
                _ => error = Some(anyhow!("container {}: {}", member.name(), failure.message)),
            }
            waiting.insert(member.name().to_owned(), failure);
        }

        self.record.note(|notes| notes.waiting = waiting);
        if acts {
            // Whatever this finds changed comes back as an event, which triggers the next sync.
            self.observe(false).await?;
        }
        self.record.publish(self.node);
        match (error, delays.into_iter().min()) {
            (Some(error), None) => Err(error),
            (Some(_), Some(delay)) => Ok(Next::Again(delay.min(PULL_RECHECK))),
            (None, delay) => Ok(delay.map_or(Next::Idle, Next::Again)),
        }
    }

    /// Stops one run while the pod goes on.
    pub(super) async fn interrupt(
        &mut self,
        id: &ContainerId,
        why: &str,
        grace: &Grace,
    ) -> Result<()> {
        let found = self.observe(false).await?;
        let Some(container) = found.containers.iter().find(|container| container.id == *id) else {
            return Ok(());
        };
        self.record.mark(id, |run| run.interrupted = true);
        let stopper = Stopper { node: self.node, pod: &found, record: Some(self.record), grace };
        stopper.container(container, why, async {}).await
    }

    /// Raises an event for a container's failure, unless it is the one that it is known to have.
    fn report(&self, name: &str, failure: &Failure) {
        if self.record.note(|notes| notes.waiting.get(name) != Some(failure)) {
            let reason = if failure.reason.ends_with("BackOff") { "BackOff" } else { "Failed" };
            self.record.event(PodEvent::warning(reason, &failure.message).with_container(name));
        }
    }

    /// A failure of the whole pod: the loop tries again, except with `--once`.
    fn setback(&self, reason: &'static str, error: anyhow::Error) -> Result<Next> {
        let failure = Failure::new(reason, &error);
        self.record.event(PodEvent::warning(reason, &failure.message));
        if !self.node.once {
            return Err(error);
        }
        self.record.note(|notes| notes.failure = Some(failure));
        Ok(Next::Finished)
    }
}

fn exit_event(run: &Instance) -> PodEvent {
    let message = format!("exited with code {} ({})", run.exit_code, run.reason);
    PodEvent { warning: run.exit_code != 0, ..PodEvent::normal("Exited", message) }
        .with_container(&run.name)
}

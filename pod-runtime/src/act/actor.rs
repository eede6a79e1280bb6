//! Takes a plan's actions in order, and says how far it got.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use cri_api::ContainerId;
use syncloop_core::{Backoff, Grace};
use tokio::time::Instant;

use super::retries::Retries;
use super::start::{Site, Starter};
use super::stop::Stopper;
use crate::context::PodContext;
use crate::event::PodEvent;
use crate::logs;
use crate::manager::RunningPod;
use crate::observe::Observed;
use crate::observer::{Lines, Observer, ObserverState};
use crate::plan::{self, Action, Plan, StopCause};
use crate::probes::Target;
use crate::reason::{Failure, Reason};
use crate::record::Record;
use crate::spec::{PodContainer, PodExt, list, seconds};
use crate::start_journal::Start;
use crate::volume::{Ready, Volumes};

/// While a pull is backing off, how often the pod checks whether the image has arrived by other
/// means.
const PULL_RECHECK: Duration = Duration::from_secs(5);
/// The delay between sandboxes. One that dies at once raises a PLEG event, and each event would
/// otherwise create the next sandbox at once.
const SANDBOX_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// One pod's recent sandboxes and failed pulls, for their backoff.
#[derive(Default)]
pub(crate) struct Attempts {
    sandboxes: Retries,
    /// By image.
    pulls: HashMap<String, Retries>,
}

/// How far a plan was carried out.
#[derive(Default)]
pub(crate) struct Progress {
    /// Whether the runtime may have changed.
    pub acted: bool,
    /// Whether there is a new sandbox to plan containers for.
    pub plan_again: bool,
    /// What holds up the whole pod.
    pub blocked: Option<Failure>,
    /// Why each container that should run does not.
    pub waiting: BTreeMap<String, Failure>,
    /// When a backoff ends.
    pub retry_after: Option<Duration>,
}

impl Progress {
    pub(crate) fn blocked(failure: Failure) -> Self {
        Self { blocked: Some(failure), ..Self::default() }
    }

    fn retry_within(&mut self, delay: Duration) {
        self.retry_after = Some(self.retry_after.map_or(delay, |other| other.min(delay)));
    }
}

/// Acts for one pod, on one observation.
pub(crate) struct Actor<'a> {
    pub starter: &'a Starter,
    pub volumes: &'a Volumes,
    pub observer: &'a Observer,
    pub record: &'a Arc<Record>,
    pub context: PodContext<'a>,
    pub observed: &'a Observed,
    pub runtime_status: &'a pleg::PodStatus,
    pub watch: &'a mut ObserverState,
    pub attempts: &'a mut Attempts,
    /// Why the pod cannot have a network of its own yet.
    pub network_fault: Option<String>,
    /// Whether to give up at the first container that fails.
    pub fail_fast: bool,
}

impl Actor<'_> {
    /// Returns an error only if the runtime has failed. The pod's own failures are part of the
    /// [`Progress`].
    pub(crate) async fn carry_out(mut self, plan: Plan) -> Result<Progress> {
        let progress = match plan {
            Plan::Finish => Ok(Progress::default()),
            Plan::NewSandbox { attempt } => self.replace_sandbox(attempt).await,
            Plan::Containers(actions) => self.take_actions(actions).await,
        };
        progress.or_else(|error| error.downcast().map(Progress::blocked))
    }

    async fn replace_sandbox(&mut self, attempt: u32) -> Result<Progress> {
        let wait = self.attempts.sandboxes.remaining(|count| SANDBOX_BACKOFF.delay(count));
        if !wait.is_zero() {
            return Ok(Progress { retry_after: Some(wait), ..Progress::default() });
        }
        if let Some(fault) = self.network_fault.take().filter(|_| !self.context.pod.host_network())
        {
            let message = format!("the runtime's network is not ready: {fault}");
            return Ok(Progress::blocked(Failure::new(Reason::NetworkNotReady, message)));
        }
        self.prepare().await?;
        if !self.runtime_status.sandboxes.is_empty() {
            self.record
                .event(PodEvent::normal(Reason::SandboxChanged, "replacing the pod's sandbox"));
            for run in self.observed.instances.iter().filter(|run| run.may_be_running()) {
                self.record.mark(&run.id, |run| run.interrupted = true);
            }
            self.stopper(
                self.runtime_status,
                &Grace::fixed(self.context.pod.termination_grace_period()),
            )
            .pod()
            .await?;
        }
        let made = self.starter.run_sandbox(self.context, attempt).await;
        self.attempts.sandboxes.add();
        made.context("cannot make the pod's sandbox")
            .map_err(Failure::of(Reason::FailedCreatePodSandBox))?;
        Ok(Progress { acted: true, plan_again: true, ..Progress::default() })
    }

    /// Has the managers prepare the pod, and sets up its volumes.
    async fn prepare(&self) -> Result<Ready, Failure> {
        let began = Instant::now();
        for manager in &self.starter.support.managers {
            let prepared = manager.prepare(self.context).await.map_err(Error::from_boxed);
            prepared
                .with_context(|| manager.name().to_owned())
                .map_err(Failure::of(Reason::FailedCreatePodContainer))?;
        }
        let volumes = self.volumes.set_up(self.context).await;
        tracing::debug!(step = "the pod's cgroup and volumes", elapsed = ?began.elapsed());
        volumes.map_err(Failure::of(Reason::FailedMount))
    }

    async fn take_actions(&mut self, actions: Vec<Action>) -> Result<Progress> {
        let Self { record, context, observed, .. } = *self;
        let starts =
            actions.iter().any(|action| matches!(action, Action::Run(_) | Action::Start { .. }));
        let volumes = &if starts { self.prepare().await? } else { Ready::new() };
        let sandbox = observed.usable_sandbox().context("the sandbox is gone")?;
        let site = Site { record, context, sandbox, volumes };
        let mut progress = Progress::default();
        for action in actions {
            progress.acted |= !matches!(action, Action::BackOff { .. });
            let name = action.container(observed).context("no such run")?;
            let container = context.pod.container(name).context("no such container")?;
            if let Err(failure) = self.take(&site, &container, &action, &mut progress).await? {
                progress.waiting.insert(name.into(), failure);
                if self.fail_fast {
                    return Ok(progress);
                }
            }
        }
        self.reconcile(&mut progress).await?;
        Ok(progress)
    }

    /// The outer error is the runtime's, and the inner one the container's.
    async fn take(
        &mut self,
        site: &Site<'_>,
        container: &PodContainer<'_>,
        action: &Action,
        progress: &mut Progress,
    ) -> Result<Result<(), Failure>> {
        Ok(match action {
            Action::Stop { id, cause } => {
                let (why, own_grace) = match cause {
                    StopCause::ImageChanged => ("its image has changed".into(), None),
                    StopCause::UnknownState => ("its state is unknown".into(), None),
                    StopCause::Failed(kind) => (
                        format!("its {} probe failed", kind.name()),
                        kind.of(container.spec)
                            .and_then(|probe| probe.termination_grace_period_seconds),
                    ),
                };
                self.interrupt(id, &why, own_grace.map(seconds)).await?;
                Ok(())
            }
            Action::BackOff { delay, remaining, .. } => {
                progress.retry_within(*remaining);
                let message = format!("backing off: restarting {delay:?} after its exit");
                Err(Failure::new(Reason::CrashLoopBackOff, message))
            }
            Action::Run(run) => {
                let pulls = self.attempts.pulls.entry(container.image().into()).or_default();
                match self.starter.create_container(site, container, run, pulls).await {
                    Ok((id, attempt)) => {
                        self.record.event(
                            PodEvent::normal(Reason::Created, "created")
                                .with_container(container.name()),
                        );
                        self.start(container, &id, attempt).await
                    }
                    Err(failure) => {
                        if matches!(failure.reason, Reason::ErrImagePull | Reason::ImagePullBackOff)
                        {
                            progress.retry_within(pulls.remaining(plan::backoff).min(PULL_RECHECK));
                        }
                        Err(failure)
                    }
                }
            }
            Action::Start { id, attempt } => self.start(container, id, *attempt).await,
            Action::PostStart { id, attempt } => self.post_start(container, id, *attempt).await,
        })
    }

    /// Lets the managers update running containers. This comes last, so a failure does not block
    /// the pod's other actions.
    async fn reconcile(&mut self, progress: &mut Progress) -> Result<()> {
        for manager in &self.starter.support.managers {
            match manager
                .reconcile(RunningPod {
                    context: self.context,
                    runtime_status: self.runtime_status,
                })
                .await
            {
                Ok(restarts) => {
                    for id in restarts {
                        self.interrupt(&id, "its resources have changed", None).await?;
                        progress.acted = true;
                    }
                }
                Err(error) => {
                    let error = Error::from_boxed(error).context(manager.name().to_owned());
                    progress.blocked = Some(Failure::new(Reason::Failed, error));
                }
            }
        }
        Ok(())
    }

    async fn start(
        &mut self,
        container: &PodContainer<'_>,
        id: &ContainerId,
        attempt: u32,
    ) -> Result<(), Failure> {
        let has_hook = container.post_start().is_some();
        if has_hook || plan::may_run_once(self.context.pod, container) {
            self.journal(container, id, attempt, has_hook).await?;
        }
        let started = self.starter.client.start_container(id).await;
        started.map_err(|error| Failure::new(Reason::RunContainerError, error.message()))?;
        self.record
            .event(PodEvent::normal(Reason::Started, "started").with_container(container.name()));
        logs::link(self.context.host, self.context.pod, container.name(), id.as_str(), attempt)
            .await;
        self.observer.follow(self.record, self.watch, container.name(), id, Lines::All);
        self.post_start(container, id, attempt).await
    }

    async fn post_start(
        &mut self,
        container: &PodContainer<'_>,
        id: &ContainerId,
        attempt: u32,
    ) -> Result<(), Failure> {
        let Some(hook) = container.post_start() else { return Ok(()) };
        let address = &self.record.address();
        let target = Target {
            client: &self.starter.client,
            id,
            address,
            ports: list(&container.spec.ports),
        };
        let error = match target.hook(hook).await {
            Ok(warning) => {
                warning
                    .into_iter()
                    .for_each(|it| self.record.event(it.with_container(container.name())));
                return self.journal(container, id, attempt, false).await;
            }
            Err(error) => error,
        };
        if let Err(error) = self.interrupt(id, "its postStart hook failed", None).await {
            tracing::warn!("cannot stop {} after its hook failed: {error:#}", container.name());
        }
        Err(Failure::new(Reason::PostStartHookError, error.context("postStart hook failed")))
    }

    async fn journal(
        &self,
        container: &PodContainer<'_>,
        id: &ContainerId,
        attempt: u32,
        post_start_pending: bool,
    ) -> Result<(), Failure> {
        let start = Start {
            id: id.to_string(),
            attempt,
            image: container.image().into(),
            post_start_pending,
        };
        self.record
            .journal(container.name(), start)
            .await
            .map_err(Failure::of(Reason::RunContainerError))
    }

    /// Stops one run while the pod goes on.
    async fn interrupt(
        &mut self,
        id: &ContainerId,
        why: &str,
        grace: Option<Duration>,
    ) -> Result<()> {
        let runtime_status = self.observer.observe(self.record, self.watch).await?;
        let Some(container) =
            runtime_status.containers.iter().find(|container| container.id == *id)
        else {
            return Ok(());
        };
        self.record.mark(id, |run| run.interrupted = true);
        let grace = Grace::fixed(grace.unwrap_or(self.context.pod.termination_grace_period()));
        self.stopper(&runtime_status, &grace)
            .container(container, &format!("stopping: {why}"), async {})
            .await
    }

    fn stopper<'a>(&'a self, pod: &'a pleg::PodStatus, grace: &'a Grace) -> Stopper<'a> {
        Stopper {
            client: &self.starter.client,
            host: self.context.host,
            pod,
            record: Some(self.record),
            grace,
        }
    }
}

//! One pod's life: admit, sync, terminate, clean up.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, mem};

use anyhow::{Result, bail};
use cri_api::PodUid;
use syncloop_core::{Cause, Ending, Handle, Handler, Outcome, Step};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::cleanup::Cleanup;
use super::history::History;
use super::next::{self, Next};
use crate::act::{Actor, Attempts, Starter, Stopper};
use crate::admit::{Admission, Ledger};
use crate::desired::DesiredPod;
use crate::observer::{Observer, ObserverState};
use crate::plan::{Plan, plan};
use crate::reason::{Failure, Reason};
use crate::record::Record;
use crate::spec::{PodExt, seconds};
use crate::status::is_terminal;
use crate::volume::Volumes;

/// The handler of a [`PodRuntime`](crate::PodRuntime)'s loop.
pub struct PodHandler {
    pub(crate) history: History,
    pub(crate) ledger: Ledger,
    pub(crate) observer: Observer,
    pub(crate) starter: Starter,
    pub(crate) volumes: Arc<Volumes>,
    pub(crate) cleanup: Arc<Cleanup>,
    pub(crate) network_fault: watch::Receiver<Option<String>>,
    pub(crate) fail_fast: bool,
}

/// What a pod's worker remembers between steps. Losing it, as a restart does, is harmless.
#[derive(Default)]
pub struct WorkerState {
    record: Option<Arc<Record>>,
    watch: ObserverState,
    attempts: Attempts,
    /// The moment that `activeDeadlineSeconds` counts from.
    began: Option<Instant>,
    has_refreshed: bool,
}

impl PodHandler {
    /// One sync of one pod.
    async fn converge(
        &self,
        record: &Arc<Record>,
        step: &Step<Self>,
        state: &mut WorkerState,
    ) -> Result<Next> {
        let desired = step.spec();
        let desired = match self.ledger.admit(&desired.pod, false) {
            Admission::Admitted(pod, held_resize) => {
                record.note(|notes| {
                    notes.allocated = held_resize.is_some().then(|| pod.clone());
                    notes.hold_resize(held_resize);
                });
                DesiredPod { pod, ..desired.clone() }
            }
            Admission::Waiting(why) => return Ok(next::wait_for_admission(record, why)),
            Admission::Rejected(why) => return Ok(next::fail(record, why)),
        };
        self.volumes.track(&record.uid);

        let mut runtime_status =
            self.observe(record, &desired, step.is_resync(), &mut state.watch).await?;
        loop {
            let observed = record.observed();
            let plan = plan(&desired.pod, &observed);
            if plan == Plan::Finish {
                return Ok(Next::Finished);
            }
            record.publish();
            if matches!(plan, Plan::NewSandbox { .. }) {
                self.cleanup.wait_for_old_pod_with_same_name(&desired.pod).await?;
            }
            let network_fault = self.network_fault.borrow().clone();
            let actor = Actor {
                starter: &self.starter,
                volumes: &self.volumes,
                observer: &self.observer,
                record,
                context: record.context(&desired, &observed.ips),
                observed: &observed,
                runtime_status: &runtime_status,
                watch: &mut state.watch,
                attempts: &mut state.attempts,
                network_fault,
                fail_fast: self.fail_fast,
            };
            let progress = actor.carry_out(plan).await?;
            let next = next::note(record, &progress, self.fail_fast);
            if progress.acted {
                // Whatever this finds changed comes back as an event, which triggers the next sync.
                runtime_status = self.observer.observe(record, &mut state.watch).await?;
            }
            if !progress.plan_again {
                record.publish();
                // Refresh the volumes once. The objects may have changed while no agent ran, or
                // while the pod had no sandbox and the periodic refresh skipped it.
                if observed.usable_sandbox().is_some()
                    && !mem::replace(&mut state.has_refreshed, true)
                {
                    self.cleanup.shared.refresh_volumes_of(&record.uid);
                }
                return next;
            }
        }
    }

    /// A periodic resync nearly always finds nothing to do, and the PLEG's cache can show that with
    /// no call to the runtime. If there is something to do, the pod is inspected again, so that no
    /// action is based on stale data.
    async fn observe(
        &self,
        record: &Arc<Record>,
        desired: &DesiredPod,
        is_resync: bool,
        watch: &mut ObserverState,
    ) -> Result<pleg::PodStatus> {
        if is_resync && let Some(cached) = self.observer.inspector.last_seen(&record.uid) {
            let cached = self.observer.process(cached, record, watch).await?;
            if plan(&desired.pod, &record.observed()) == Plan::Containers(Vec::new()) {
                return Ok(cached);
            }
        }
        self.observer.observe(record, watch).await
    }

    /// The pod's record, made on the worker's first step.
    async fn record(&self, desired: &DesiredPod, state: &mut WorkerState) -> Result<Arc<Record>> {
        if let Some(record) = &state.record {
            if record.set_desired(desired) {
                self.cleanup.shared.refresh_volumes_of(&record.uid);
            }
            return Ok(record.clone());
        }
        // An old record exists if the pod finished, left its source and came back before
        // housekeeping ran.
        if self.history.records.get(desired.pod.uid()).is_some() {
            self.cleanup.purge(&desired.uid()).await?;
        }
        Ok(state.record.insert(self.history.open_record(desired).await?).clone())
    }
}

impl Handler for PodHandler {
    type Key = PodUid;
    type Spec = DesiredPod;
    type State = WorkerState;
    type Error = String;

    /// An edited manifest is a new pod, which must not overlap the old one.
    fn exclusive_name(_: &PodUid, desired: &DesiredPod) -> Option<String> {
        desired.pod.is_static().then(|| desired.pod.full_name())
    }

    fn deletion(desired: &DesiredPod) -> Option<Duration> {
        desired.deletion_grace()
    }

    fn grace_period(desired: &DesiredPod) -> Option<Duration> {
        Some(desired.pod.termination_grace_period())
    }

    /// Admission happens here because the loop calls this in order of arrival, while syncs run
    /// concurrently. A pod that has to wait is checked again by each sync.
    fn admit(
        &self,
        candidate: &syncloop_core::Admission<'_, Self>,
    ) -> Result<(), syncloop_core::Reason> {
        let desired = candidate.spec();
        if !self.history.is_over(desired)
            && let Admission::Rejected(why) = self
                .ledger
                .admit(&self.history.as_last_allocated(desired), self.history.has_run(desired))
        {
            return Err(why.into());
        }
        Ok(())
    }

    async fn sync(&self, step: &Step<Self>, state: &mut WorkerState) -> Result<Outcome, String> {
        let record = &self.record(step.spec(), state).await.map_err(describe)?;
        if is_terminal(&record.status()) {
            return Ok(Outcome::finished());
        }
        let deadline = active_deadline(record, state);
        let converge = self.converge(record, step, state);
        let Some(deadline) = deadline else {
            return Ok(converge.await.map_err(describe)?.within(None));
        };
        let left = || deadline.saturating_duration_since(Instant::now());
        if !left().is_zero()
            && let Ok(next) = timeout_at(deadline, converge).await
        {
            // The loop's backoff after an error could sleep through the deadline.
            let next = next.unwrap_or_else(|error| {
                tracing::warn!("{error:#}");
                Next::Again(Duration::from_secs(10))
            });
            return Ok(next.within(Some(left())));
        }
        let message = "the pod ran longer than its activeDeadlineSeconds";
        Ok(next::fail(record, Failure::new(Reason::DeadlineExceeded, message)).within(None))
    }

    async fn terminate(
        &self,
        ending: &Ending<Self>,
        state: &mut WorkerState,
    ) -> Result<(), String> {
        let client = &self.starter.client;
        let host = &*self.history.host;
        let grace = ending.grace();
        let stop = async {
            let Some(desired) = ending.spec() else {
                let pod = &self.observer.inspector.fresh(ending.key()).await?;
                return Stopper { client, host, pod, record: None, grace }.pod().await;
            };
            let record = &self.record(desired, state).await?;
            if let Cause::Rejected(reason) | Cause::Evicted(reason) = ending.cause() {
                next::fail(record, reason.into());
            }
            state.watch.is_ending = true;
            let pod = &self.observer.observe(record, &mut state.watch).await?;
            Stopper { client, host, pod, record: Some(record), grace }.pod().await?;
            self.observer.observe(record, &mut state.watch).await?;
            if let Some(run) = record.observed().instances.iter().find(|run| run.is_running()) {
                bail!("container {} is still running", run.name);
            }
            // Free the resources before the final status is published. The scheduler may place
            // another pod here as soon as it sees that status.
            self.ledger.leave(ending.key());
            record.note(|notes| notes.stopped = true);
            record.publish();
            Ok(())
        };
        stop.await.map_err(describe)
    }

    async fn clean_up(&self, ending: &Ending<Self>, _: &mut WorkerState) -> Result<(), String> {
        let done = match ending.cause() {
            // Its dead containers and logs stay for as long as a source lists it.
            Cause::Finished | Cause::Rejected(_) | Cause::Evicted(_) => {
                self.cleanup.release(ending.key()).await
            }
            _ => self.cleanup.purge(ending.key()).await,
        };
        done.map_err(describe)
    }

    async fn housekeep(&self, _: &Handle<PodUid, DesiredPod>) -> Result<(), String> {
        self.cleanup.find_orphans().await.map_err(describe)
    }
}

fn describe(error: anyhow::Error) -> String {
    format!("{error:#}")
}

/// When the pod's time is up. The wall clock is read once, to place the start of an adopted pod.
fn active_deadline(record: &Record, state: &mut WorkerState) -> Option<Instant> {
    let allowed = seconds(record.desired().pod.spec().active_deadline_seconds?);
    let began = *state.began.get_or_insert_with(|| {
        let start = record.status().start_time.map(|time| SystemTime::from(time.0));
        let age = start.and_then(|start| start.elapsed().ok()).unwrap_or_default();
        Instant::now().checked_sub(age).unwrap_or_else(Instant::now)
    });
    Some(began + allowed)
}

impl fmt::Debug for PodHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodHandler").finish_non_exhaustive()
    }
}

impl fmt::Debug for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerState").finish_non_exhaustive()
    }
}

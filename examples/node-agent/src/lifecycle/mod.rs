//! The pod worker: what `syncloop-core` calls for each pod. When it calls is the loop's business.

mod admit;
mod output;
mod start;
mod stop;
mod sync;

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use cri_api::PodUid;
use k8s_openapi::api::core::v1::Pod;
use syncloop_core::{Admission, Cause, Ending, Handle, Handler, Outcome, Phase, Reason, Step};
use tokio::time::{Instant, timeout_at};

use crate::node::Node;
use crate::observed::Instance;
use crate::origin::{DesiredPod, PodEvent};
use crate::probes::{ProbeKey, Probes};
use crate::record::Record;
use crate::spec::{PodExt, seconds};
use crate::status::{Failure, is_terminal};
use crate::{lock, volumes};
use output::Followers;
use start::Retries;
pub(crate) use stop::purge;
use stop::{Stopper, recorded_grace};
use sync::Pass;

/// The handler of the loop of pods.
pub struct Lifecycle {
    pub(crate) node: Arc<Node>,
    pub(crate) probes: Probes,
    pub(crate) pods: Handle<PodUid, DesiredPod>,
}

/// What a pod's worker remembers between steps. Losing it, as a restart does, is harmless.
#[derive(Default)]
pub struct Memory {
    record: Option<Arc<Record>>,
    has_observed: bool,
    /// Runs that have ended and are yet to be reported, which an interrupted step leaves to the next.
    unreported: VecDeque<Instance>,
    /// The moment that `activeDeadlineSeconds` counts from.
    began: Option<Instant>,
    sandboxes: Retries,
    /// By image.
    pulls: HashMap<String, Retries>,
    probes: HashSet<ProbeKey>,
    followers: Followers,
}

impl Handler for Lifecycle {
    type Key = PodUid;
    type Spec = DesiredPod;
    type State = Memory;
    type Error = anyhow::Error;

    /// An edited manifest is a new pod, which must not overlap the old one.
    fn exclusive_name(_: &PodUid, desired: &DesiredPod) -> Option<String> {
        desired.is_static().then(|| desired.pod.full_name())
    }

    fn deletion(desired: &DesiredPod) -> Option<Duration> {
        desired.deletion_grace()
    }

    fn grace_period(desired: &DesiredPod) -> Option<Duration> {
        Some(desired.pod.grace())
    }

    fn admit(&self, candidate: &Admission<'_, Self>) -> Result<(), Reason> {
        let is_live = |pod: &&Pod| {
            !pod.status.as_ref().is_some_and(is_terminal)
                && !self.node.status_files.was_over(pod.uid())
        };
        let Some(pod) = Some(&*candidate.spec().pod).filter(is_live) else { return Ok(()) };
        let admitted = candidate.admitted();
        let others = admitted.iter().filter_map(|worker| Some(&*worker.spec()?.pod));
        admit::admit(&self.node.host, pod, &Vec::from_iter(others.filter(is_live)))
    }

    async fn sync(&self, step: &Step<Self>, memory: &mut Memory) -> Result<Outcome> {
        let record = &self.record(step.spec(), memory).await?;
        if is_terminal(&record.status()) {
            return Ok(Outcome::finished());
        }
        let deadline = active_deadline(record, memory);
        let mut pass = self.pass(record, step.spec(), memory);
        let Some(deadline) = deadline else { return Ok(pass.converge().await?.within(None)) };
        let left = || deadline.saturating_duration_since(Instant::now());
        if !left().is_zero()
            && let Ok(next) = timeout_at(deadline, pass.converge()).await
        {
            // The loop's backoff after an error could sleep through the deadline.
            let next = next.unwrap_or_else(|error| {
                tracing::warn!("{error:#}");
                sync::Next::Again(Duration::from_secs(10))
            });
            return Ok(next.within(Some(left())));
        }
        let message = "the pod ran longer than its activeDeadlineSeconds";
        record.event(PodEvent::warning("DeadlineExceeded", message));
        record.note(|notes| notes.failure = Some(Failure::new("DeadlineExceeded", message)));
        Ok(Outcome::finished())
    }

    async fn terminate(&self, ending: &Ending<Self>, memory: &mut Memory) -> Result<()> {
        let (node, grace) = (&*self.node, ending.grace());
        let Some(desired) = ending.spec() else {
            let pod = &node.inspect(ending.key()).await?;
            return Stopper { node, pod, record: None, grace }.pod().await;
        };
        let record = &self.record(desired, memory).await?;
        if let Cause::Rejected(reason) | Cause::Evicted(reason) = ending.cause() {
            let failure = Failure::new(reason.code(), reason.message());
            if record.note(|notes| notes.failure.replace(failure)).is_none() {
                record.event(PodEvent::warning("Rejected", reason.to_string()));
            }
        }
        let mut pass = self.pass(record, desired, memory);
        let pod = &pass.observe(true).await?;
        Stopper { node, pod, record: Some(record), grace }.pod().await?;
        pass.observe(true).await?;
        let running = record.observed().instances.into_iter().find(|run| run.is_running());
        if let Some(run) = running {
            anyhow::bail!("container {} is still running", run.name);
        }
        record.note(|notes| notes.stopped = true);
        record.publish(node);
        Ok(())
    }

    async fn clean_up(&self, ending: &Ending<Self>, memory: &mut Memory) -> Result<()> {
        let kept =
            matches!(ending.cause(), Cause::Finished | Cause::Rejected(_) | Cause::Evicted(_));
        match &memory.record {
            // Its dead containers and logs stay for as long as a source lists it.
            Some(record) if kept => {
                record.retire_volumes().await;
                Ok(volumes::remove(&self.node.host, &record.uid).await?)
            }
            _ => purge(&self.node, ending.key()).await,
        }
    }

    async fn housekeep(&self, pods: &Handle<PodUid, DesiredPod>) -> Result<()> {
        let node = &self.node;
        for record in node.records() {
            pods.terminate_orphan(record.uid.clone(), Duration::ZERO);
        }
        if node.spares_orphans() {
            return Ok(());
        }
        let unclaimed = node.status_files.unclaimed();
        // Without a fresh look, a pod that is not yet in the cache would lose its grace period.
        if !unclaimed.is_empty() {
            node.pleg.cache().fresh_snapshot().await?;
        }
        for pod in node.cached_pods() {
            pods.terminate_orphan(pod.uid().clone(), recorded_grace(&pod));
        }
        for uid in unclaimed {
            pods.terminate_orphan(uid, Duration::ZERO);
        }
        Ok(())
    }
}

impl Lifecycle {
    /// The pod's record, made on the worker's first step.
    async fn record(&self, desired: &DesiredPod, memory: &mut Memory) -> Result<Arc<Record>> {
        if let Some(record) = &memory.record {
            if record.set_desired(desired) {
                self.node.volumes_stale.notify_one();
            }
            return Ok(record.clone());
        }
        let uid = desired.uid();
        // It finished, left its source and came back before housekeeping noticed.
        if lock(&self.node.records).contains_key(&uid) {
            purge(&self.node, &uid).await?;
        }
        let (saved, listed) = (self.node.status_files.claim(&uid), desired.pod.status.clone());
        let previous =
            if listed.as_ref().is_some_and(is_terminal) { listed } else { saved.or(listed) };
        let record = Record::new(desired.clone(), previous.unwrap_or_default());
        lock(&self.node.records).insert(uid, record.clone());
        Ok(memory.record.insert(record).clone())
    }

    fn pass<'a>(
        &'a self,
        record: &'a Arc<Record>,
        desired: &'a DesiredPod,
        memory: &'a mut Memory,
    ) -> Pass<'a> {
        let (node, pod, origin) = (&*self.node, &*desired.pod, &*desired.origin);
        Pass { lifecycle: self, node, record, pod, origin, memory }
    }

    /// Waits for any older pod of the same name to stop. This covers a manifest that was edited
    /// while no agent ran, whose old pod no source has ever listed.
    async fn outlast_namesakes(&self, pod: &Pod) -> Result<()> {
        for old in self.node.cached_pods() {
            let namesake = old.pod.name == pod.name() && old.pod.namespace == pod.namespace();
            if namesake && old.uid().as_str() != pod.uid() {
                self.pods.terminate_orphan(old.uid().clone(), recorded_grace(&old));
                if self.pods.worker(old.uid()).is_some_and(|old| old.phase() == Phase::Terminating)
                {
                    self.pods.finished(old.uid()).await?;
                }
            }
        }
        Ok(())
    }
}

/// When the pod's time is up. The wall clock is read once, to place the start of an adopted pod.
fn active_deadline(record: &Record, memory: &mut Memory) -> Option<Instant> {
    let allowed = seconds(record.desired().pod.spec().active_deadline_seconds?);
    let began = *memory.began.get_or_insert_with(|| {
        let start = record.status().start_time.map(|time| SystemTime::from(time.0));
        let age = start.and_then(|start| start.elapsed().ok()).unwrap_or_default();
        Instant::now().checked_sub(age).unwrap_or_else(Instant::now)
    });
    Some(began + allowed)
}

impl fmt::Debug for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lifecycle").field("node", &self.node).finish_non_exhaustive()
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

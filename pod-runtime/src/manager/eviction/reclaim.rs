//! Reclaims a resource that the node is short of, by removing dead containers or by evicting a pod.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cri_api::PodUid;
use cri_api::v1::ContainerState;
use futures::FutureExt;
use futures::future::join_all;
use syncloop_core::{Cause, Phase};
use tokio::time::Instant;

use super::measure::{Meter, running_containers};
use super::policy::rank;
use super::tracker::Breach;
use crate::logs;
use crate::pods::Pods;
use crate::reason::{Failure, Reason};
use crate::spec::{ParsedPod, PodExt, Quantity};
use crate::status::{disruption_target, is_terminal};
use crate::util::unblock;

/// How long the next eviction waits for the last victim to be cleaned up: the kubelet's
/// `podCleanupTimeout`.
const POD_CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);

/// The pod that was evicted last.
pub(super) struct Victim {
    uid: PodUid,
    was_killed: bool,
    awaited_until: Instant,
}

impl Victim {
    /// Whether the next eviction must wait, because this pod has not freed its resources yet. A
    /// hard threshold does not wait for a pod that is still in its grace period.
    pub(super) fn is_pending(&self, breach: &Breach, pods: &Pods) -> bool {
        (self.was_killed || !breach.threshold.is_hard())
            && Instant::now() < self.awaited_until
            && pods.workers().finished(&self.uid).now_or_never().is_none()
    }
}

/// The pods that may be evicted and have something to free. One that is being deleted counts, since
/// an eviction shortens its grace period.
pub(super) fn evictable(pods: &Pods, last: Option<&Victim>) -> Vec<Arc<ParsedPod>> {
    let is_in_grace = |uid: &PodUid| last.is_some_and(|it| it.uid == *uid && !it.was_killed);
    let mut workers = pods.workers().workers();
    workers.retain(|worker| {
        let uid = worker.key();
        matches!(worker.phase(), Phase::Syncing | Phase::Terminating)
            && (!matches!(worker.cause(), Some(Cause::Evicted(_))) || is_in_grace(uid))
            && pods.pleg().cache().get(uid).is_some_and(|found| !found.is_absent())
    });
    let specs = workers.iter().filter_map(|worker| Some(worker.spec()?.pod.clone()));
    specs.filter(|pod| !pod.is_critical()).collect()
}

/// `max_grace` bounds a pod's own grace period at a soft threshold.
pub(super) async fn evict_one(
    meter: &Meter,
    breach: &Breach,
    max_grace: Duration,
    last: Option<&Victim>,
) -> Option<Victim> {
    let pods = &meter.pods;
    let Breach { threshold, available, goal } = *breach;
    let signal = threshold.signal;
    let candidates = evictable(pods, last);
    let usage = meter.usage(signal, &candidates).await;
    let (pod, used) =
        candidates.iter().zip(usage).min_by_key(|(pod, used)| rank(signal, pod, *used))?;

    let resource = signal.resource();
    let [available, goal] = [available, goal].map(Quantity::from_units);
    let used = match used < super::measure::UNKNOWN_USAGE {
        true => Quantity::from_units(used).to_string(),
        false => "an unknown amount".into(),
    };
    let message = format!(
        "the node was low on {resource}: {signal} was {available}, below {goal}; the pod used {used} \
         and requested {}",
        pod.requests().get(resource)
    );
    tracing::warn!(pod = pod.full_name(), "evicting: {message}");
    let uid = PodUid::from(pod.uid());
    let grace = if threshold.is_hard() {
        Duration::ZERO
    } else {
        max_grace.min(pod.termination_grace_period())
    };
    let condition = disruption_target(&message);
    pods.set_condition(&uid, &condition.type_.clone(), Some(condition));
    drop(pods.evict(&uid, Failure::new(Reason::Evicted, message), Some(grace)));
    if threshold.is_hard() {
        // The pod's worker gives every container at least two seconds, in which the OOM killer
        // could strike. So they are killed here, and the worker stops any that this misses.
        let client = pods.client().with_timeout(Duration::from_secs(5));
        let mut stops = Vec::new();
        for id in running_containers(pods, &uid) {
            stops.push(client.stop_container(id, Duration::ZERO));
        }
        join_all(stops).await;
    }
    let awaited_until = Instant::now() + grace + POD_CLEANUP_TIMEOUT;
    Some(Victim { uid, was_killed: threshold.is_hard(), awaited_until })
}

/// Removes every container of the pods that were evicted, and with `all_pods` each run that is not
/// its container's latest. Their logs go too.
pub(super) async fn remove_dead_containers(pods: &Pods, all_pods: bool) -> Result<()> {
    let mut dead = Vec::new();
    for pod in pods.inspector.cached() {
        let exited = pod.containers.iter().filter(|it| it.state() == ContainerState::Exited);
        let was_evicted = || {
            let status =
                pods.records.get(pod.uid()).map(|record| record.status()).unwrap_or_default();
            is_terminal(&status) && status.reason.as_deref() == Some("Evicted")
        };
        for container in exited.filter(|it| pods.inspector.owns(&it.status.labels)) {
            let is_latest = pod.container(container.name()).is_some_and(|it| it.id == container.id);
            if (all_pods && !is_latest) || was_evicted() {
                dead.push((container.id.clone(), logs::own_log(pods.host(), container)));
            }
        }
    }
    let mut outcome = Ok(());
    for (id, log) in dead {
        let remove = async {
            if let Some(log) = log {
                let host = pods.host.clone();
                unblock(move || logs::unlink(&host, &log).and_then(|()| logs::remove(&log)))
                    .await?;
            }
            anyhow::Ok(pods.client().remove_container(id).await?)
        };
        // A failure is reported at the end, so that it does not stop the other removals.
        outcome = remove.await.and(outcome);
    }
    outcome
}

//! Stops the pods, lowest priority first, before the node powers off.

mod logind;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use cri_api::async_trait;
use futures::future::join_all;
use k8s_openapi::api::core::v1::NodeCondition;
use syncloop_core::{Manager, Phase};
use tokio::time::timeout;

use self::logind::{Inhibitor, Logind};
use super::resource_manager::{Candidate, ResourceManager, Verdict};
use crate::error::BoxError;
use crate::node_status::NodeStatus;
use crate::pods::{Pods, Startup};
use crate::reason::{Failure, Reason};
use crate::spec::{CRITICAL_PRIORITY, PodExt};
use crate::status::disruption_target;
use crate::util::until_stopped;

const MESSAGE: &str = "the node is shutting down";

/// The kubelet's graceful node shutdown. It needs systemd-logind.
#[derive(Debug)]
pub struct NodeShutdown {
    /// The time that each group has, by its lowest priority.
    periods: BTreeMap<i32, Duration>,
    is_under_way: AtomicBool,
}

impl NodeShutdown {
    /// `shutdownGracePeriod` in all, of which the last `shutdownGracePeriodCriticalPods` are for
    /// the pods of the two system priority classes.
    pub fn new(grace_period: Duration, critical_pods: Duration) -> Self {
        Self::by_priority([
            (0, grace_period.saturating_sub(critical_pods)),
            (CRITICAL_PRIORITY, critical_pods),
        ])
    }

    /// `shutdownGracePeriodByPodPriority`: each period is for the pods of at least that priority.
    /// Those below every one join the lowest group.
    pub fn by_priority(periods: impl IntoIterator<Item = (i32, Duration)>) -> Self {
        Self { periods: periods.into_iter().collect(), is_under_way: AtomicBool::new(false) }
    }

    /// The kubelet's `groupByPriority`.
    fn group_of(&self, priority: i32) -> Option<i32> {
        let group = self.periods.range(..=priority).next_back().or(self.periods.first_key_value());
        group.map(|(lowest, _)| *lowest)
    }

    /// A group ends when its pods have stopped or its time is up, whichever is first.
    async fn stop_pods(&self, pods: &Pods) {
        for (&group, &period) in &self.periods {
            let mut stops = Vec::new();
            for worker in pods.workers().workers().iter().filter(|it| it.phase() < Phase::Finished)
            {
                let Some(pod) = worker.spec().map(|desired| &desired.pod) else { continue };
                if self.group_of(pod.priority()) == Some(group) {
                    let condition = disruption_target(MESSAGE);
                    pods.set_condition(pod.uid(), &condition.type_.clone(), Some(condition));
                    let why = Failure::new(Reason::Terminated, MESSAGE);
                    stops.push(pods.evict(
                        worker.key(),
                        why,
                        Some(period.min(pod.termination_grace_period())),
                    ));
                }
            }
            _ = timeout(period, join_all(stops)).await;
        }
    }

    fn announce(&self, pods: &Pods, is_under_way: bool) {
        self.is_under_way.store(is_under_way, Ordering::Relaxed);
        let not_ready = is_under_way.then(|| NodeCondition {
            type_: "Ready".into(),
            status: "False".into(),
            message: Some(MESSAGE.into()),
            ..NodeCondition::default()
        });
        let conditions = not_ready.into_iter().collect();
        pods.report_node_status(self.name(), NodeStatus { conditions, ..NodeStatus::default() });
    }

    async fn watch(&self, pods: &Pods) -> Result<()> {
        let total = self.periods.values().fold(Duration::ZERO, |sum, it| sum.saturating_add(*it));
        let mut logind = Logind::connect(total).await?;
        loop {
            let mut inhibitor = Inhibitor::take()?;
            tokio::select! {
                began = logind.until(true) => began?,
                () = inhibitor.lost() => bail!("logind did not grant a lock that delays a shutdown"),
            }
            tracing::warn!("{MESSAGE}");
            self.announce(pods, true);
            self.stop_pods(pods).await;
            drop(inhibitor);
            // A shutdown can be called off.
            logind.until(false).await?;
            self.announce(pods, false);
        }
    }
}

#[async_trait]
impl ResourceManager for NodeShutdown {
    fn name(&self) -> &str {
        "shutdown"
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let pods = startup.pods().clone();
        let task = Manager::continuous(move |stop| {
            let this = self.clone();
            let pods = pods.clone();
            until_stopped(stop, async move { this.watch(&pods).await })
        });
        startup.spawn("shutdown", task);
        Ok(())
    }

    fn admit(&self, candidate: &Candidate<'_>) -> Verdict {
        let why = || Failure::new("NodeShutdown".into(), MESSAGE);
        match self.is_under_way.load(Ordering::Relaxed) {
            false => Verdict::Admit,
            // No controller would replace a rejected static pod, and the shutdown may yet be
            // cancelled.
            true if candidate.pod.is_static() => Verdict::Wait(why()),
            true => Verdict::Reject(why()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_joins_the_highest_group_that_it_reaches() {
        let shutdown = NodeShutdown::by_priority([1000, 0, 100].map(|it| (it, Duration::ZERO)));
        let groups = [-5, 0, 99, 100, 999, i32::MAX].map(|priority| shutdown.group_of(priority));
        assert_eq!(groups, [0, 0, 0, 100, 100, 1000].map(Some));
    }

    #[test]
    fn critical_pods_have_the_end_of_the_period() {
        let shutdown = NodeShutdown::new(Duration::from_secs(30), Duration::from_secs(10));
        let periods = shutdown.periods.iter().map(|(priority, it)| (*priority, it.as_secs()));
        assert_eq!(Vec::from_iter(periods), [(0, 20), (2_000_000_000, 10)]);
    }
}

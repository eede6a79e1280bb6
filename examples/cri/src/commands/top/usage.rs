//! What each pod uses, summed from its containers, since not every runtime has stats for pods.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use cri_client::rates::Sample;
use cri_client::v1::ContainerState;
use cri_client::{Client, PodIdentity, Result};
use serde::Serialize;

use crate::select::Selector;

#[derive(Serialize)]
pub struct PodUsage {
    pub pod: PodIdentity,
    pub running: usize,
    pub restarts: u64,
    /// `None` until some container has two samples.
    pub cpu_cores: Option<f64>,
    /// The working set, which is what the kubelet evicts by.
    pub memory_bytes: Option<u64>,
    #[serde(with = "cri_client::cri_api::time::rfc3339")]
    pub created_at: SystemTime,
}

/// Each container's last sample and last CPU rate.
#[derive(Default)]
pub struct Meter(HashMap<String, (Sample, Option<f64>)>);

impl Meter {
    pub async fn read(&mut self, cri: &Client, selector: &Selector) -> Result<Vec<PodUsage>> {
        let (sandboxes, containers, stats) = tokio::try_join!(
            cri.sandboxes().ready().into_future(),
            cri.containers().into_future(),
            cri.list_container_stats().into_future(),
        )?;
        let earlier = std::mem::take(&mut self.0);
        let mut memory = HashMap::new();
        for stats in &stats {
            let sample = Sample::from(stats);
            // A runtime that caches its stats can repeat a sample, which gives no rate. Keep the
            // last rate then.
            let cores = earlier
                .get(sample.id())
                .and_then(|(before, cores)| sample.rates_since(before).cpu_cores.or(*cores));
            let bytes = stats.memory().working_set_bytes.as_ref().map(|bytes| bytes.value);
            memory.insert(stats.attributes().id.as_str(), bytes);
            self.0.insert(sample.id().into(), (sample, cores));
        }

        let mut pods = Vec::new();
        for sandbox in sandboxes.into_iter().filter(|sandbox| selector.matches_sandbox(sandbox)) {
            let own = || containers.iter().filter(|container| container.sandbox_id == sandbox.id);
            let running =
                || own().filter(|it| it.state == ContainerState::Running).map(|it| it.id.as_str());
            let mut attempts = BTreeMap::new();
            for container in own() {
                let attempt = attempts.entry(&container.name).or_default();
                *attempt = u64::from(container.attempt).max(*attempt);
            }
            pods.push(PodUsage {
                running: running().count(),
                restarts: attempts.values().sum(),
                cpu_cores: running().filter_map(|id| self.0.get(id)?.1).reduce(|a, b| a + b),
                memory_bytes: running()
                    .filter_map(|id| *memory.get(id)?)
                    .reduce(u64::saturating_add),
                created_at: sandbox.created_at,
                pod: sandbox.pod,
            });
        }
        Ok(pods)
    }
}

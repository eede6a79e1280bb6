//! Stats: from the cgroups, the pod's network namespace and the writable layer.

use std::sync::Arc;

use cri_api::v1::{ContainerStats, LinuxPodSandboxStats, Metric, MetricDescriptor, NetworkUsage};
use cri_api::{Result, async_trait};
use cri_server_kit::backend::{Container, Sandbox, Stats};
use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use cri_server_kit::netns;
use examples_common::unblock;

use crate::container::Containers;
use crate::metrics;

pub struct StatsCollector {
    containers: Arc<Containers>,
    cgroups: Hierarchy,
}

#[async_trait]
impl Stats for StatsCollector {
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats> {
        let cgroup = self.cgroup(container)?;
        let mut stats = unblock(move || {
            let mut stats =
                ContainerStats::new().with_cpu(cgroup.cpu()?).with_memory(cgroup.memory()?);
            (stats.swap, stats.io) = (cgroup.swap(), cgroup.io());
            Ok(stats)
        })
        .await?;
        let bundle = self.containers.bundle(container.id());
        // The image's volumes count too: they are the container's own disk space, which eviction
        // should see.
        let written = vec![bundle.writable_layer(), bundle.volumes()];
        let filesystem = self.containers.images.usage().fs_id;
        stats.writable_layer = container.writable_layer_usage(written, filesystem).await;
        Ok(stats)
    }

    async fn sandbox_stats(&self, sandbox: &Sandbox) -> Result<LinuxPodSandboxStats> {
        let mut stats = LinuxPodSandboxStats::new();
        // A pod with no cgroup of its own is summed up from its containers by the kit.
        let parent = sandbox.config().linux().cgroup_parent.trim_matches('/');
        if !parent.is_empty() {
            let cgroup = self.cgroups.cgroup(parent)?;
            stats = unblock(move || {
                (stats.cpu, stats.memory) = (cgroup.cpu().ok(), cgroup.memory().ok());
                (stats.process, stats.io) = (cgroup.processes(), cgroup.io());
                Ok(stats)
            })
            .await?;
        }
        stats.network = self.network_usage(sandbox).await?;
        Ok(stats)
    }

    fn metric_descriptors(&self) -> Vec<MetricDescriptor> {
        metrics::descriptors()
    }

    async fn sandbox_metrics(&self, sandbox: &Sandbox) -> Result<Vec<Metric>> {
        Ok(metrics::of_network(sandbox, &self.network_usage(sandbox).await?.unwrap_or_default()))
    }

    async fn container_metrics(&self, container: &Container) -> Result<Vec<Metric>> {
        let stats = self.container_stats(container).await?;
        let cgroup = self.cgroup(container)?;
        let container = container.clone();
        unblock(move || Ok(metrics::of_container(&container, &cgroup, stats))).await
    }
}

impl StatsCollector {
    pub fn new(containers: Arc<Containers>) -> Self {
        Self { containers, cgroups: Hierarchy::detect() }
    }

    fn cgroup(&self, container: &Container) -> Result<Cgroup> {
        let pod = container.sandbox().config();
        self.cgroups.cgroup(&self.containers.host.cgroups_path(pod, container.id())?)
    }

    async fn network_usage(&self, sandbox: &Sandbox) -> Result<Option<NetworkUsage>> {
        if sandbox.host_network() {
            return Ok(None);
        }
        netns::usage(&self.containers.pod(sandbox).namespace("net")).await.map(Some)
    }
}

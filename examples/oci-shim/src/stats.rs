//! Stats: from the cgroups, the pod's network namespace and the writable layer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cri_api::v1::{
    ContainerStats, FilesystemIdentifier, FilesystemUsage, LinuxPodSandboxStats, Metric,
    MetricDescriptor, NetworkUsage, UInt64Value,
};
use cri_api::{Result, async_trait};
use cri_server_kit::backend::{Container, Sandbox, Stats};
use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use cri_server_kit::netns;
use examples_common::unblock;

use crate::bundle::Bundle;
use crate::container::Containers;
use crate::error::Cannot;
use crate::metrics;

/// Walking a writable layer can take long, so it is done this often at most.
const LAYER_PERIOD: Duration = Duration::from_secs(10);

pub struct StatsCollector {
    containers: Arc<Containers>,
    cgroups: Hierarchy,
}

/// The last measure of a writable layer, and when the next may begin.
#[derive(Clone)]
struct LayerSample {
    usage: Option<FilesystemUsage>,
    next: Option<Instant>,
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
        stats.writable_layer = self.writable_layer(container).await;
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

    /// The last measured size. If a new walk is due it is started, and waited for only briefly: a
    /// slow one serves a later call.
    async fn writable_layer(&self, container: &Container) -> Option<FilesystemUsage> {
        const WALK_WAIT: Duration = Duration::from_millis(100);
        let last = container.local::<LayerSample>();
        if last.as_ref().is_none_or(|last| last.next.is_some_and(|next| next <= Instant::now())) {
            container.set_local(LayerSample {
                usage: last.and_then(|last| last.usage.clone()),
                next: None,
            });
            let bundle = self.containers.bundle(container.id());
            let container = container.clone();
            let filesystem = self.containers.images.usage().fs_id;
            let walk = tokio::task::spawn_blocking(move || {
                let usage = measure(&bundle, filesystem)
                    .inspect_err(|error| tracing::warn!(container = %container.id(), %error))
                    .ok();
                container
                    .set_local(LayerSample { usage, next: Some(Instant::now() + LAYER_PERIOD) });
            });
            let _ = tokio::time::timeout(WALK_WAIT, walk).await;
        }
        container.local::<LayerSample>()?.usage.clone()
    }
}

/// The image's volumes count too: they are the container's own disk space, which eviction should
/// see.
fn measure(bundle: &Bundle, filesystem: Option<FilesystemIdentifier>) -> Result<FilesystemUsage> {
    let mut bytes = 0;
    let mut inodes = 0;
    for tree in [bundle.writable_layer(), bundle.volumes()] {
        let used = cri_fs::usage(&tree).cannot_at("measure", &tree)?;
        bytes += used.bytes;
        inodes += used.inodes;
    }
    let mut usage = FilesystemUsage::new()
        .with_timestamp(cri_api::time::now_nanos())
        .with_used_bytes(UInt64Value::new().with_value(bytes))
        .with_inodes_used(UInt64Value::new().with_value(inodes));
    usage.fs_id = filesystem;
    Ok(usage)
}

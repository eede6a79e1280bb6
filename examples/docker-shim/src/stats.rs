//! Stats. They come from the cgroups, because Docker's own take a call for each container.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bollard::query_parameters::InspectContainerOptions;
use cri_api::v1::{ContainerStats, FilesystemUsage, LinuxPodSandboxStats};
use cri_api::{Error, Result, async_trait};
use cri_server_kit::backend::{Container, Sandbox, Stats};
use cri_server_kit::cgroup::Hierarchy;
use cri_server_kit::netns;
use examples_common::unblock;

use crate::cgroups;
use crate::container::DockerId;
use crate::engine::{Engine, docker_name};
use crate::pause::netns_of;
use crate::storage::Storage;

/// Docker walks the whole layer to measure it.
const LAYER_MAX_AGE: Duration = Duration::from_secs(30);
const LAYER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct StatsCollector {
    engine: Arc<Engine>,
    storage: Arc<Storage>,
    hierarchy: Hierarchy,
}

struct MeasuredLayer {
    at: Instant,
    usage: Option<FilesystemUsage>,
}

impl StatsCollector {
    pub fn new(engine: Arc<Engine>, storage: Arc<Storage>) -> Self {
        Self { engine, storage, hierarchy: Hierarchy::detect() }
    }

    async fn writable_layer(&self, container: &Container) -> Option<FilesystemUsage> {
        let last = container.local::<MeasuredLayer>();
        if let Some(last) = last.as_ref().filter(|last| last.at.elapsed() < LAYER_MAX_AGE) {
            return last.usage.clone();
        }
        let measured = tokio::time::timeout(LAYER_TIMEOUT, self.measure_layer(container)).await;
        let usage = measured.ok().flatten().or_else(|| last?.usage.clone());
        container.set_local(MeasuredLayer { at: Instant::now(), usage }).usage.clone()
    }

    async fn measure_layer(&self, container: &Container) -> Option<FilesystemUsage> {
        let session = self.engine.session().await.ok()?;
        let name = docker_name(container.id());
        let options = InspectContainerOptions { size: true };
        let bytes = session.api.inspect_container(&name, Some(options)).await.ok()?.size_rw?;
        self.storage.usage_of(u64::try_from(bytes).ok()?).await.ok()
    }
}

#[async_trait]
impl Stats for StatsCollector {
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats> {
        let running = container.pid().zip(container.local::<DockerId>());
        let (pid, id) = running.ok_or_else(|| Error::failed_precondition("it is not running"))?;
        let hierarchy = self.hierarchy.clone();
        let read = unblock(move || {
            let cgroup = cgroups::of_container(&hierarchy, pid, &id.0)?;
            let mut stats =
                ContainerStats::new().with_cpu(cgroup.cpu()?).with_memory(cgroup.memory()?);
            (stats.swap, stats.io) = (cgroup.swap(), cgroup.io());
            Ok(stats)
        });
        let mut stats = read.await?;
        stats.writable_layer = self.writable_layer(container).await;
        Ok(stats)
    }

    async fn sandbox_stats(&self, sandbox: &Sandbox) -> Result<LinuxPodSandboxStats> {
        let mut stats = LinuxPodSandboxStats::new();
        if let Some(netns) = netns_of(sandbox)? {
            stats.network = Some(netns::usage(&netns).await?);
        }
        Ok(stats)
    }
}

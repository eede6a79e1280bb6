//! Stats and metrics: the backend measures, and the kit makes the replies safe for the kubelet.

use std::time::Duration;

use cri_api::v1::{
    ContainerAttributes, ContainerFilter, ContainerMetrics, ContainerState, ContainerStats,
    ContainerStatsFilter, CpuUsage, MemoryUsage, MetricDescriptor, PodSandboxAttributes,
    PodSandboxFilter, PodSandboxMetrics, PodSandboxState, PodSandboxStats, PodSandboxStatsFilter,
    UInt64Value,
};
use cri_api::{Error, Result, time};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};

use super::core::Core;
use super::task::catch_panic;
use crate::backend::{Container, Sandbox, Stats};
use crate::util::lock;

const CONCURRENCY: usize = 16;
/// An item that takes longer is left out of a list, so that one that hangs does not fail the whole
/// list.
const STATS_TIMEOUT: Duration = Duration::from_secs(10);

impl Core {
    fn stats(&self) -> Result<&dyn Stats> {
        self.backend.stats().ok_or_else(|| Error::unimplemented("this runtime has no stats"))
    }

    pub(super) async fn container_stats(&self, id: &str) -> Result<ContainerStats> {
        measure_container(self.stats()?, &self.index.container(id)?).await
    }

    pub(super) async fn list_container_stats(
        &self,
        filter: Option<ContainerStatsFilter>,
    ) -> Result<Vec<ContainerStats>> {
        let stats = self.stats()?;
        let filter = filter.unwrap_or_default();
        let filter = ContainerFilter::new()
            .with_id(filter.id)
            .with_pod_sandbox_id(filter.pod_sandbox_id)
            .with_label_selector(filter.label_selector)
            .with_state(ContainerState::Running);
        let running: Vec<_> = self.select_containers(&filter)?.into_iter().map(|it| it.0).collect();
        Ok(measure_each(&running, STATS_TIMEOUT, |it| measure_container(stats, it).boxed()).await)
    }

    pub(super) async fn sandbox_stats(&self, id: &str) -> Result<PodSandboxStats> {
        measure_sandbox(self.stats()?, &self.ready_sandbox(id)?).await
    }

    pub(super) async fn list_sandbox_stats(
        &self,
        filter: Option<PodSandboxStatsFilter>,
    ) -> Result<Vec<PodSandboxStats>> {
        let stats = self.stats()?;
        let filter = filter.unwrap_or_default();
        let filter =
            PodSandboxFilter::new().with_id(filter.id).with_label_selector(filter.label_selector);
        let ready = self.ready_sandboxes(filter)?;
        Ok(measure_each(&ready, STATS_TIMEOUT * 2, |it| measure_sandbox(stats, it).boxed()).await)
    }

    pub(super) fn metric_descriptors(&self) -> Result<Vec<MetricDescriptor>> {
        let descriptors = self.stats()?.metric_descriptors();
        if descriptors.is_empty() {
            return Err(Error::unimplemented("this runtime has no metrics"));
        }
        Ok(descriptors)
    }

    pub(super) async fn list_metrics(&self) -> Result<Vec<PodSandboxMetrics>> {
        self.metric_descriptors()?;
        let stats = self.stats()?;
        let ready = self.ready_sandboxes(PodSandboxFilter::new())?;
        Ok(measure_each(&ready, STATS_TIMEOUT * 2, |it| sandbox_metrics(stats, it).boxed()).await)
    }

    fn ready_sandboxes(&self, filter: PodSandboxFilter) -> Result<Vec<Sandbox>> {
        let ready = self.select_sandboxes(&filter.with_state(PodSandboxState::Ready))?;
        Ok(ready.into_iter().map(|(sandbox, _)| sandbox).collect())
    }
}

/// Measures several items at a time. Those that fail, such as a container that has just exited, are
/// left out.
async fn measure_each<'a, I, T>(
    items: &'a [I],
    wait: Duration,
    measure: impl Fn(&'a I) -> BoxFuture<'a, Result<T>>,
) -> Vec<T> {
    let attempts: Vec<_> = items.iter().map(measure).collect();
    let mut pending = futures::stream::FuturesUnordered::new();
    let mut attempts = attempts.into_iter();
    let mut measured = Vec::new();
    loop {
        for attempt in attempts.by_ref().take(CONCURRENCY - pending.len()) {
            pending.push(tokio::time::timeout(wait, catch_panic(attempt)));
        }
        match pending.next().await {
            Some(Ok(Ok(usage))) => measured.push(usage),
            Some(Ok(Err(error))) => tracing::debug!(%error, "leaving an item out of the stats"),
            Some(Err(_)) => tracing::warn!("leaving an item out of the stats after {wait:?}"),
            None => return measured,
        }
    }
}

fn running_in(sandbox: &Sandbox) -> Vec<Container> {
    let mut containers = sandbox.containers();
    containers.retain(|container| container.state() == ContainerState::Running);
    containers
}

async fn measure_container(stats: &dyn Stats, container: &Container) -> Result<ContainerStats> {
    let live = container.0.live();
    let mut usage = match live {
        Some(_) => stats.container_stats(container).await?,
        None => ContainerStats::new(),
    };
    let config = container.config();
    let mut attributes = ContainerAttributes::new().with_id(container.id().as_str());
    attributes.metadata = config.metadata.clone();
    attributes.labels = config.labels.clone();
    attributes.annotations = config.annotations.clone();
    usage.attributes = Some(attributes);

    fill_timestamps([
        Some(&mut usage.cpu.get_or_insert_default().timestamp),
        Some(&mut usage.memory.get_or_insert_default().timestamp),
        usage.writable_layer.as_mut().map(|usage| &mut usage.timestamp),
        usage.swap.as_mut().map(|usage| &mut usage.timestamp),
        usage.io.as_mut().map(|usage| &mut usage.timestamp),
    ]);
    if let (Some(live), Some(cpu)) = (live, &mut usage.cpu)
        && let Some(used) = cpu.usage_core_nano_seconds.as_ref().map(|used| used.value)
    {
        let now = (cpu.timestamp, used);
        let rate = lock(&live.cpu_sample).replace(now).and_then(|before| nano_cores(before, now));
        cpu.usage_nano_cores = cpu.usage_nano_cores.take().or(rate.map(number));
    }
    Ok(usage)
}

fn nano_cores((then, used_then): (i64, u64), (now, used_now): (i64, u64)) -> Option<u64> {
    let elapsed = u128::try_from(now.checked_sub(then)?).ok()?;
    let used = u128::from(used_now.checked_sub(used_then)?);
    u64::try_from((used * 1_000_000_000).checked_div(elapsed)?).ok()
}

async fn measure_sandbox(stats: &dyn Stats, sandbox: &Sandbox) -> Result<PodSandboxStats> {
    let mut usage = stats.sandbox_stats(sandbox).await?;
    let running = running_in(sandbox);
    let parts =
        measure_each(&running, STATS_TIMEOUT, |it| measure_container(stats, it).boxed()).await;
    let total = |field: fn(&ContainerStats) -> &Option<UInt64Value>| {
        let known = parts.iter().filter_map(|part| field(part).as_ref().map(|it| it.value));
        known.reduce(u64::saturating_add).map(number)
    };
    let cpu = usage.cpu.get_or_insert_with(|| {
        let mut cpu = CpuUsage::new();
        cpu.usage_core_nano_seconds = total(|part| &part.cpu().usage_core_nano_seconds);
        cpu.usage_nano_cores = total(|part| &part.cpu().usage_nano_cores);
        cpu
    });
    let memory = usage.memory.get_or_insert_with(|| {
        let mut memory = MemoryUsage::new();
        memory.working_set_bytes = total(|part| &part.memory().working_set_bytes);
        memory.usage_bytes = total(|part| &part.memory().usage_bytes);
        memory.rss_bytes = total(|part| &part.memory().rss_bytes);
        memory
    });
    fill_timestamps([
        Some(&mut cpu.timestamp),
        Some(&mut memory.timestamp),
        usage.network.as_mut().map(|usage| &mut usage.timestamp),
        usage.process.as_mut().map(|usage| &mut usage.timestamp),
        usage.io.as_mut().map(|usage| &mut usage.timestamp),
    ]);
    usage.containers = parts;

    let config = sandbox.config();
    let mut attributes = PodSandboxAttributes::new().with_id(sandbox.id().as_str());
    attributes.metadata = config.metadata.clone();
    attributes.labels = config.labels.clone();
    attributes.annotations = config.annotations.clone();
    Ok(PodSandboxStats::new().with_attributes(attributes).with_linux(usage))
}

async fn sandbox_metrics(stats: &dyn Stats, sandbox: &Sandbox) -> Result<PodSandboxMetrics> {
    let own = stats.sandbox_metrics(sandbox).await?;
    let running = running_in(sandbox);
    let parts = measure_each(&running, STATS_TIMEOUT, |container| {
        Box::pin(async move {
            let metrics = stats.container_metrics(container).await?;
            let id = container.id().as_str();
            Ok(ContainerMetrics::new().with_container_id(id).with_metrics(metrics))
        })
    });
    let parts = parts.await;
    let metrics = PodSandboxMetrics::new().with_pod_sandbox_id(sandbox.id().as_str());
    Ok(metrics.with_metrics(own).with_container_metrics(parts))
}

fn fill_timestamps<const N: usize>(timestamps: [Option<&mut i64>; N]) {
    let now = time::now_nanos();
    timestamps.into_iter().flatten().filter(|time| **time == 0).for_each(|time| *time = now);
}

fn number(value: u64) -> UInt64Value {
    UInt64Value::new().with_value(value)
}

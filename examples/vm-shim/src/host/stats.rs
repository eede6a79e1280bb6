//! Stats. The guest measures its containers' CPU and memory, and the node measures the rest.

use cri_api::v1::{ContainerStats, CpuUsage, LinuxPodSandboxStats, MemoryUsage, UInt64Value};
use cri_api::{Result, async_trait};
use cri_images::ImageStore;
use cri_server_kit::backend::{Container, Sandbox, Stats};
use cri_server_kit::netns;
use examples_common::unblock;

use crate::container::GuestContainer;
use crate::machine::Machine;
use crate::network;

pub struct StatsCollector {
    pub images: ImageStore,
}

#[async_trait]
impl Stats for StatsCollector {
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats> {
        let GuestContainer { machine, guest_id, written } = GuestContainer::of(container)?;
        let reported = machine.link.call(|cri| cri.container_stats(guest_id.as_str())).await?;
        let mut stats = numbers_of(&reported);
        stats.writable_layer =
            container.writable_layer_usage(written, self.images.usage().fs_id).await;
        Ok(stats)
    }

    /// Measures the whole machine from the node, so a guest cannot understate its usage.
    async fn sandbox_stats(&self, sandbox: &Sandbox) -> Result<LinuxPodSandboxStats> {
        let cgroup = Machine::of(sandbox)?.cgroup.clone();
        let mut stats = LinuxPodSandboxStats::new();
        stats.network = Some(netns::usage(&network::namespace(sandbox)).await?);
        unblock(move || {
            stats.cpu = cgroup.cpu().ok();
            stats.memory = cgroup.memory().ok();
            Ok(stats)
        })
        .await
    }
}

/// The guest is not trusted, so only known numeric fields are copied. The kubelet would act on a
/// path in the reply, and on fields that our schema lacks.
fn numbers_of(reported: &ContainerStats) -> ContainerStats {
    let number =
        |it: &Option<UInt64Value>| it.as_ref().map(|it| UInt64Value::new().with_value(it.value));
    let mut cpu = CpuUsage::new();
    cpu.usage_core_nano_seconds = number(&reported.cpu().usage_core_nano_seconds);
    let used = reported.memory();
    let mut memory = MemoryUsage::new();
    memory.working_set_bytes = number(&used.working_set_bytes);
    memory.available_bytes = number(&used.available_bytes);
    memory.usage_bytes = number(&used.usage_bytes);
    memory.rss_bytes = number(&used.rss_bytes);
    memory.page_faults = number(&used.page_faults);
    memory.major_page_faults = number(&used.major_page_faults);
    ContainerStats::new().with_cpu(cpu).with_memory(memory)
}

//! The optional stats of a backend.

use cri_api::v1::{ContainerStats, LinuxPodSandboxStats, Metric, MetricDescriptor};
use cri_api::{Result, async_trait};

use crate::shim::entry::{Container, Sandbox};

/// Stats, offered through [`Backend::stats`](super::Backend::stats).
///
/// Only running containers and ready sandboxes are asked about, several at a time. One that fails
/// is left out of a list; it does not fail the list. Leave unknown values absent.
#[async_trait]
pub trait Stats: Send + Sync {
    /// Measures a container. The kit fills in `attributes` and missing timestamps, and derives
    /// `usage_nano_cores` from the previous sample.
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats>;

    /// Measures a pod. The kit fills in `containers` and missing timestamps, and adds up the
    /// containers' stats if `cpu` or `memory` is absent.
    async fn sandbox_stats(&self, _sandbox: &Sandbox) -> Result<LinuxPodSandboxStats> {
        Ok(LinuxPodSandboxStats::new())
    }

    /// Declares every metric; the answer must not change. With none, the metrics RPCs are
    /// `Unimplemented`.
    fn metric_descriptors(&self) -> Vec<MetricDescriptor> {
        Vec::new()
    }

    /// The metrics of a pod itself.
    async fn sandbox_metrics(&self, _sandbox: &Sandbox) -> Result<Vec<Metric>> {
        Ok(Vec::new())
    }

    /// The metrics of a container.
    async fn container_metrics(&self, _container: &Container) -> Result<Vec<Metric>> {
        Ok(Vec::new())
    }
}

//! Turns requests and limits into a container's cgroup settings and OOM score.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use cri_api::async_trait;
use cri_api::v1::{CgroupDriver, ContainerConfig, LinuxContainerResources, PodSandboxConfig};

use super::seam::ResourceManager;
use crate::context::PodContext;
use crate::error::BoxError;
use crate::pods::Startup;
use crate::spec::{Member, ParsedPod, QosClass, Requirements};

/// The kubelet's `QuotaPeriod`.
const CPU_PERIOD_MICROS: i64 = 100_000;
/// The kubelet's `guaranteedOOMScoreAdj`.
const PROTECTED_OOM_SCORE: i64 = -997;

#[derive(Default)]
pub(crate) struct Qos {
    cgroup_parent: OnceLock<&'static str>,
}

#[async_trait]
impl ResourceManager for Qos {
    fn name(&self) -> &str {
        "qos"
    }

    /// With systemd as the cgroup driver, a runtime needs a slice. Older ones cannot say which driver
    /// they use, and a slice's name does no harm to the other.
    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let systemd = match startup.pods().client().cgroup_driver().await {
            Ok(Some(driver)) => driver == CgroupDriver::Systemd,
            _ => Path::new("/run/systemd/system").exists(),
        };
        self.cgroup_parent.get_or_init(|| if systemd { "/node_agent.slice" } else { "" });
        Ok(())
    }

    async fn configure_sandbox(
        &self,
        _: PodContext<'_>,
        config: &mut PodSandboxConfig,
    ) -> Result<(), BoxError> {
        let parent = self.cgroup_parent.get().copied().unwrap_or_default();
        config.linux.get_or_insert_default().cgroup_parent = parent.into();
        Ok(())
    }

    async fn configure_container(
        &self,
        context: PodContext<'_>,
        member: &Member<'_>,
        config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        let mut resources = resources(context.pod, member.resources, context.host.capacity.memory);
        // As under the kubelet without `singleProcessOOMKill`: an OOM kill ends the whole container,
        // which would otherwise run on without one of its processes. Only cgroup v2 can do that.
        if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            resources.unified.insert("memory.oom.group".into(), "1".into());
        }
        config.linux = config.linux.take().map(|linux| linux.with_resources(resources));
        Ok(())
    }
}

fn resources(pod: &ParsedPod, asked: &Requirements, node_memory: i64) -> LinuxContainerResources {
    let Requirements { requests, limits } = asked;
    let shares = requests.cpu_millis().saturating_mul(1024) / 1000;
    // Under memory pressure the kernel should first take those that asked for the least.
    let oom_score = match pod.qos_class() {
        _ if pod.is_node_critical() => PROTECTED_OOM_SCORE,
        QosClass::Guaranteed => PROTECTED_OOM_SCORE,
        QosClass::BestEffort => 1000,
        QosClass::Burstable => {
            (1000 - requests.memory().saturating_mul(1000) / node_memory.max(1)).clamp(3, 999)
        }
    };
    let quota = match limits.cpu_millis() {
        0 => 0,
        millis => millis.saturating_mul(CPU_PERIOD_MICROS / 1000).max(1000),
    };
    LinuxContainerResources::new()
        .with_cpu_shares(shares.clamp(2, 262_144))
        .with_cpu_period(CPU_PERIOD_MICROS)
        .with_cpu_quota(quota)
        .with_memory_limit_in_bytes(limits.memory())
        .with_memory_swap_limit_in_bytes(limits.memory())
        .with_oom_score_adj(oom_score)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn resources_become_cgroup_settings() {
        for (class, asked, expected) in [
            (
                "none",
                "{limits: {cpu: 500m}, requests: {cpu: 250m, memory: 256Mi}}",
                (256, 50_000, 750),
            ),
            ("none", "{limits: {cpu: 1, memory: 1Mi}}", (1024, 100_000, -997)),
            ("none", "{}", (2, 0, 1000)),
            ("system-node-critical", "{}", (2, 0, -997)),
        ] {
            let pod = test_pod(&format!(
                "{{priorityClassName: {class}, containers: [{{name: a, resources: {asked}}}]}}"
            ));
            let got = resources(&pod, pod.members()[0].resources, 1 << 30);
            assert_eq!((got.cpu_shares, got.cpu_quota, got.oom_score_adj), expected, "{asked}");
        }
    }
}

//! How large a pod's machine is.

use cri_api::v1::LinuxContainerResources;
use serde::{Deserialize, Serialize};

/// For the guest's kernel and programs, on top of what the containers may use.
const GUEST_MIB: u64 = 160;
/// The kubelet's `sharesPerCPU`.
const SHARES_PER_CPU: u64 = 1024;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Size {
    pub cpus: u64,
    pub memory_mib: u64,
}

impl Size {
    /// A pod gets the CPUs of its limit, or else of its request, and at most the node's.
    pub fn of(pod: &LinuxContainerResources, default_mib: u32, node_cpus: u64) -> Self {
        let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
        let cpus = match (positive(pod.cpu_quota), positive(pod.cpu_period)) {
            (Some(quota), Some(period)) => quota.div_ceil(period),
            _ => positive(pod.cpu_shares).map_or(1, |shares| shares.div_ceil(SHARES_PER_CPU)),
        };
        let limit = positive(pod.memory_limit_in_bytes).map(|bytes| bytes.div_ceil(1 << 20));
        Self {
            cpus: cpus.min(node_cpus),
            memory_mib: limit.unwrap_or(default_mib.into()) + GUEST_MIB,
        }
    }

    /// Whether a container with these limits could reach its memory limit in the machine.
    pub fn holds(self, limits: &LinuxContainerResources) -> bool {
        Self::of(limits, 0, 1).memory_mib <= self.memory_mib
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_follows_the_pods_limits() {
        let none = LinuxContainerResources::new;
        let quota = |quota| none().with_cpu_period(100_000).with_cpu_quota(quota);
        for (pod, cpus, memory_mib) in [
            (none(), 1, 672),
            (quota(-1).with_cpu_shares(2).with_memory_limit_in_bytes(-1), 1, 672),
            (none().with_cpu_shares(2049), 3, 672),
            (quota(150_000).with_cpu_shares(4096), 2, 672),
            (quota(i64::MAX).with_memory_limit_in_bytes((64 << 20) + 1), 8, 225),
        ] {
            assert_eq!(Size::of(&pod, 512, 8), Size { cpus, memory_mib }, "{pod:?}");
        }
    }
}

//! What an agent can choose about cgroups.

use std::time::Duration;

use crate::spec::Resources;

/// The settings of the `kubepods` tree, for [`Builder::cgroups`](crate::Builder::cgroups). The
/// fields have the names and defaults of `KubeletConfiguration`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CgroupSettings {
    /// Whether each QoS class and each pod gets a cgroup.
    pub cgroups_per_qos: bool,
    /// The cgroup that holds `kubepods`.
    pub cgroup_root: String,
    /// The driver, for a runtime that cannot say which it uses. By default systemd, if that runs.
    pub cgroup_driver: Option<cri_api::v1::CgroupDriver>,
    /// The `cpu`, `memory`, `ephemeral-storage` and `pid` that pods cannot have: the sum of
    /// `kubeReserved` and `systemReserved`.
    pub reserved: Resources,
    /// Whether `kubepods` is limited to the capacity less [`reserved`](Self::reserved).
    pub enforce_node_allocatable: bool,
    /// Existing cgroups, such as `/system.slice`, with the amounts to hold each to.
    pub reserved_cgroups: Vec<(String, Resources)>,
    /// The most tasks in one pod.
    pub pod_pids_limit: Option<u32>,
    /// Whether CPU limits are enforced.
    pub cpu_cfs_quota: bool,
    /// The period over which CPU limits are enforced, from 1 ms to 1 s.
    pub cpu_cfs_quota_period: Duration,
    /// Whether, on cgroup v2, the OOM killer takes one process and not the whole container.
    pub single_process_oom_kill: bool,
}

impl Default for CgroupSettings {
    fn default() -> Self {
        Self {
            cgroups_per_qos: true,
            cgroup_root: String::new(),
            cgroup_driver: None,
            reserved: Resources::default(),
            enforce_node_allocatable: true,
            reserved_cgroups: Vec::new(),
            pod_pids_limit: None,
            cpu_cfs_quota: true,
            cpu_cfs_quota_period: Duration::from_millis(100),
            single_process_oom_kill: false,
        }
    }
}

impl CgroupSettings {
    /// Whether something was asked for that only the tree can enforce.
    pub(super) fn need_the_tree(&self) -> bool {
        (self.enforce_node_allocatable && !self.reserved.is_empty())
            || self.pod_pids_limit.is_some()
            || !self.reserved_cgroups.is_empty()
    }
}

//! The node's side: what is reserved, and the cgroups above the pods'.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cri_api::v1::CgroupDriver;
use cri_server_kit::cgroup::{Hierarchy, expand};

use super::huge_pages;
use super::policy::Policy;
use super::settings::CgroupSettings;
use crate::cgroup::{Limits, Tree, shares};
use crate::manager::pids::pid_capacity;
use crate::node_status::NodeStatus;
use crate::pods::Pods;
use crate::spec::{QosClass, Quantity, Resources};
use crate::util::unblock;

/// The node's cgroup setup, which is fixed when the agent starts.
pub(super) struct Node {
    pub pods: Pods,
    pub policy: Policy,
    pub systemd: bool,
    /// The cgroups whose limits never change: `kubepods`, and those of the reservations.
    pub fixed: Vec<(String, Limits)>,
}

impl Node {
    /// Reports the reservations, and makes the tree.
    pub(super) async fn set_up(pods: &Pods, settings: &CgroupSettings) -> Result<Self> {
        let driver = pods.client().cgroup_driver().await.ok().flatten().or(settings.cgroup_driver);
        let runs_systemd = || Path::new("/run/systemd/system").exists();
        let mut node = Self {
            pods: pods.clone(),
            systemd: driver.map_or_else(runs_systemd, |driver| driver == CgroupDriver::Systemd),
            fixed: Vec::new(),
            policy: Policy {
                node_memory: pods.host().capacity.memory,
                enforces_cpu_limits: settings.cpu_cfs_quota,
                period_micros: settings.cpu_cfs_quota_period.as_micros().clamp(1000, 1_000_000)
                    as i64,
                pod_pids_limit: settings.pod_pids_limit,
                page_sizes: Vec::new(),
                unified: Default::default(),
            },
        };
        // An OOM kill ends the whole container, which would otherwise run on without one of its
        // processes. Only cgroup v2 can do that.
        if !settings.single_process_oom_kill && unblock(|| Hierarchy::detect().is_unified()).await {
            node.policy.unified.insert("memory.oom.group".into(), "1".into());
        }
        let mut status = NodeStatus::default();
        let mut capacity = pods.node_status().capacity;
        if let Some(pids) = unblock(pid_capacity).await {
            capacity.set("pid", Quantity::from_units(pids));
        }
        for (name, amount) in settings.reserved.iter() {
            let whole = capacity.get(name);
            ensure!(
                amount <= whole,
                "kubeReserved and systemReserved: {amount} of {name} is more than the node's {whole}"
            );
            if name != "pid" {
                status.reserved.set(name, amount);
            }
        }
        if let Some(tree) = node.make_tree(settings).await? {
            let (sizes, pages) = unblock(huge_pages::find).await;
            node.policy.page_sizes = sizes;
            // Memory that is set aside for huge pages serves nothing else.
            let set_aside = pages.iter().map(|(_, bytes)| bytes);
            let memory = set_aside.fold(status.reserved.get("memory"), Quantity::saturating_add);
            status.reserved.set("memory", memory);
            capacity.add(&pages);
            status.capacity = pages;
            node.adopt(tree, settings, capacity).await?;
        }
        pods.report_node_status("qos", status);
        Ok(node)
    }

    pub(super) fn tree(&self) -> Option<&Tree> {
        self.pods.shared.placement.tree.get()
    }

    /// Creates `kubepods` and the QoS cgroups. If that is not permitted, the agent runs without
    /// them, unless a configured limit needs them.
    async fn make_tree(&self, settings: &CgroupSettings) -> Result<Option<Tree>> {
        if !settings.cgroups_per_qos {
            ensure!(
                !settings.need_the_tree(),
                "cgroupsPerQOS: is needed to enforce reservations and podPidsLimit"
            );
            return Ok(None);
        }
        let root = settings.cgroup_root.clone();
        let systemd = self.systemd;
        let tree = unblock(move || Tree::new(&root, systemd)).await;
        let least = Limits { cpu_shares: Some(shares(0)), ..Limits::default() };
        let make = async {
            ensure!(rustix::process::geteuid().is_root(), "the agent is not root");
            tree.create(&tree.top(), &Limits::default()).await?;
            tree.create(&tree.class(QosClass::Burstable), &Limits::default()).await?;
            tree.create(&tree.class(QosClass::BestEffort), &least).await?;
            ensure!(tree.limits(&tree.top()).await.is_some(), "there is no memory controller");
            Ok(())
        };
        match make.await {
            Ok(()) => Ok(Some(tree)),
            Err(error) if settings.need_the_tree() => Err(error.context("cgroupsPerQOS")),
            Err(error) => {
                tracing::warn!("pods get no cgroups of their own: {error:#}");
                Ok(None)
            }
        }
    }

    async fn adopt(
        &mut self,
        tree: Tree,
        settings: &CgroupSettings,
        mut room: Resources,
    ) -> Result<()> {
        if settings.enforce_node_allocatable {
            room.subtract(&settings.reserved);
        }
        self.fixed.push((tree.top(), self.policy.reservation(&room)));
        for (name, amounts) in &settings.reserved_cgroups {
            let path = expand(name)?.to_string_lossy().into_owned();
            let missing =
                || format!("kubeReservedCgroup or systemReservedCgroup: there is no cgroup {name}");
            tree.limits(&path).await.with_context(missing)?;
            self.fixed.push((path, self.policy.reservation(amounts)));
        }
        // The kubelet's `NoSwap`. Only cgroup v2 has this file.
        if tokio::fs::try_exists(tree.file(&tree.top(), "memory.swap.max")).await? {
            self.policy.unified.insert("memory.swap.max".into(), "0".into());
        }
        self.pods.shared.placement.tree.get_or_init(|| tree);
        Ok(())
    }
}

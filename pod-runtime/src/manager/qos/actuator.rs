//! Applies a pod's allocated resources to its cgroup and its running containers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use cri_api::v1::{ContainerState, LinuxContainerResources};
use cri_api::{ContainerId, ErrorKind};

use super::node::Node;
use super::resize::{self, Change, Size};
use crate::cgroup::{Limits, NO_LIMIT, Tree};
use crate::manager::resource_manager::RunningPod;
use crate::spec::{ParsedPod, PodContainer, PodExt, Role};
use crate::util::{lock, unblock};

#[derive(Default)]
pub(super) struct Actuator {
    /// By UID.
    pub pods: Mutex<HashMap<String, PodState>>,
}

/// What this process has applied to a pod. After a restart, that is read back from the kernel and
/// the runtime.
#[derive(Default)]
pub(super) struct PodState {
    pub burstable_cpu_millis: i64,
    limits: Option<Limits>,
    /// Each container's size, with the attempt number of the run that it was applied to.
    pub sizes: BTreeMap<String, (u32, Size)>,
    pub resize_failed: bool,
}

impl Actuator {
    pub(super) fn state<T>(&self, pod: &ParsedPod, change: impl FnOnce(&mut PodState) -> T) -> T {
        change(lock(&self.pods).entry(pod.uid().into()).or_default())
    }

    /// The pod's cgroup is widened before its containers change and narrowed after, since the
    /// kernel holds each container to it. Returns the containers to restart.
    pub(super) async fn resize(
        &self,
        node: &Node,
        running: RunningPod<'_>,
    ) -> Result<Vec<ContainerId>> {
        let pod = running.context.pod;
        let mut restarts = Vec::new();
        let mut updates = Vec::new();
        for container in
            pod.containers().iter().filter(|it| matches!(it.role, Role::Regular | Role::Sidecar))
        {
            let run = running.runtime_status.container(container.name());
            let Some(run) = run.filter(|it| it.state() == ContainerState::Running) else {
                continue;
            };
            let applied = self.state(pod, |state| state.sizes.get(container.name()).copied());
            // The container was restarted earlier in this sync, and the new run has the right size.
            if applied.is_some_and(|(attempt, _)| attempt > run.attempt()) {
                continue;
            }
            let applied = applied.filter(|(attempt, _)| *attempt == run.attempt());
            let current = applied.map(|(_, size)| size).or_else(|| Size::reported(run));
            let wanted = container_resources(node, pod, container);
            match Size::of(&wanted).change_from(current, container) {
                Change::None => {}
                Change::Restart => restarts.push(run.id.clone()),
                change => updates.push((change, run, wanted, current.is_some())),
            }
        }
        if updates.is_empty() {
            if restarts.is_empty() {
                self.settle_pod_cgroup(node, pod).await?;
            }
            return Ok(restarts);
        }

        self.widen_pod_cgroup(node, pod, false).await?;
        updates.sort_by_key(|(change, ..)| *change != Change::Shrink);
        let client = node.pods.client();
        for (change, container, wanted, is_known) in updates {
            let name = container.name();
            let size = Size::of(&wanted);
            if change == Change::Shrink {
                let stats = client.container_stats(&container.id).await?;
                check_use(stats.memory().working_set_bytes().value, size.memory)
                    .with_context(|| format!("container {name}"))?;
            }
            match client.update_container_resources(&container.id, resize::update(&wanted)).await {
                Err(error) if !is_known && error.kind() == ErrorKind::Unimplemented => {}
                updated => updated.with_context(|| format!("cannot resize container {name}"))?,
            }
            self.state(pod, |state| state.sizes.insert(name.into(), (container.attempt(), size)));
        }
        if let Some(sandbox) = running.runtime_status.sandbox() {
            // `UpdatePodSandboxResources` only informs the runtime, and many do not implement it.
            let (resources, overhead) = node.policy.sandbox(pod, has_exclusive_cpus(node, pod));
            _ = client.update_sandbox_resources(&sandbox.id, resources, Some(overhead)).await;
        }
        // No event follows an update. The next sync reads the containers into the PLEG's cache and
        // the status, and narrows the pod's cgroup.
        node.pods.workers().trigger(running.runtime_status.uid());
        Ok(restarts)
    }

    /// Raises the limits of the pod's cgroup. A missing cgroup is made only with `create`, which is
    /// set when a sandbox or container is about to start.
    pub(super) async fn widen_pod_cgroup(
        &self,
        node: &Node,
        pod: &ParsedPod,
        create: bool,
    ) -> Result<()> {
        let Some((tree, cgroup, wanted)) = pod_cgroup(node, pod) else { return Ok(()) };
        let limits = match tree.limits(&cgroup).await {
            None if create => tree.create(&cgroup, &wanted).await.map(|()| wanted)?,
            None => return Ok(()),
            Some(_) if self.state(pod, |state| state.limits.as_ref() == Some(&wanted)) => {
                return Ok(());
            }
            Some(current) => {
                let widened = wanted.no_tighter_than(&current);
                tree.create(&cgroup, &widened).await.map(|()| widened)?
            }
        };
        self.state(pod, |state| state.limits = Some(limits));
        Ok(())
    }

    async fn settle_pod_cgroup(&self, node: &Node, pod: &ParsedPod) -> Result<()> {
        let Some((tree, cgroup, wanted)) = pod_cgroup(node, pod) else { return Ok(()) };
        if self.state(pod, |state| state.limits.as_ref() != Some(&wanted)) {
            if tree.limits(&cgroup).await.is_some() {
                set_above_use(tree, &cgroup, &wanted).await?;
            }
            self.state(pod, |state| state.limits = Some(wanted));
        }
        Ok(())
    }
}

pub(super) fn has_exclusive_cpus(node: &Node, pod: &ParsedPod) -> bool {
    node.pods.shared.placement.has_exclusive_cpus(pod.uid())
}

pub(super) fn container_resources(
    node: &Node,
    pod: &ParsedPod,
    container: &PodContainer<'_>,
) -> LinuxContainerResources {
    let exclusive = node.pods.shared.placement.exclusive_cpus(pod.uid(), container.name());
    node.policy.container(pod, container, exclusive.is_some())
}

fn pod_cgroup<'a>(node: &'a Node, pod: &ParsedPod) -> Option<(&'a Tree, String, Limits)> {
    let tree = node.tree()?;
    let limits = node.policy.pod(pod, has_exclusive_cpus(node, pod));
    Some((tree, tree.pod(pod.qos_class(), pod.uid()), limits))
}

/// On cgroup v2, a memory limit below present use sets off the OOM killer.
pub(super) async fn set_above_use(tree: &Tree, cgroup: &str, limits: &Limits) -> Result<()> {
    let current = tree.limits(cgroup).await.and_then(|it| it.memory);
    let is_lower = |new: &i64| current.is_some_and(|old| old == NO_LIMIT || *new < old);
    if let Some(limit) = limits.memory.filter(|limit| *limit != NO_LIMIT).filter(is_lower) {
        let reader = tree.clone();
        let name = cgroup.to_owned();
        let used =
            unblock(move || Some(reader.cgroup(&name)?.memory().ok()?.working_set_bytes?.value));
        check_use(used.await.unwrap_or(0), limit).with_context(|| format!("cgroup {cgroup}"))?;
    }
    tree.set(cgroup, limits).await
}

fn check_use(used: u64, limit: i64) -> Result<()> {
    ensure!(
        used < limit.unsigned_abs(),
        "it uses {used} bytes of memory, more than its new limit of {limit}"
    );
    Ok(())
}

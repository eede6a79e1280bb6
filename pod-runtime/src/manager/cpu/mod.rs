//! The static CPU policy: whole CPUs for Guaranteed pods, and the rest for all others.

mod state;
mod topology;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cri_api::v1::{ContainerConfig, ContainerState, LinuxContainerResources};
use cri_api::{ContainerId, async_trait};
use serde::{Deserialize, Serialize};
use syncloop_core::Manager;
use tokio::sync::Notify;

use self::state::CpuState;
use self::topology::Topology;
use super::resource_manager::{Candidate, ResourceManager, RunningPod, Verdict};
use crate::cgroup::{Assignments, CpuSet};
use crate::context::PodContext;
use crate::error::BoxError;
use crate::host::Host;
use crate::pods::{Pods, Startup};
use crate::spec::{PodContainer, PodExt};
use crate::util::{lock, unblock, wakes};
use crate::{kubelet, stored};

const FILE: &str = "cpus.json";
const VERSION: u64 = 1;
/// A change wakes the task at once. The period only limits how long a missed one could last.
const RECONCILE_PERIOD: Duration = Duration::from_secs(60);

/// The CPUs that no pod gets to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReservedCpus {
    /// These CPUs, as with `reservedSystemCPUs`.
    Listed(CpuSet),
    /// This many CPUs, taken from the lowest-numbered cores.
    Count(usize),
}

/// The kubelet's CPU manager with `cpuManagerPolicy: static`.
///
/// A container of a Guaranteed pod that requests whole CPUs gets them to itself. Take the reserved
/// CPUs off the node's allocatable too, with
/// [`CgroupSettings::reserved`](super::CgroupSettings::reserved).
pub struct CpuManager {
    reserved: ReservedCpus,
    full_pcpus_only: bool,
    strict_cpu_reservation: bool,
    started: OnceLock<Arc<Started>>,
}

struct Started {
    pods: Pods,
    state: Mutex<CpuState>,
    /// What the file holds. Locked while it is written.
    saved: Mutex<Assignments>,
    /// The CPU set that each running container was last sent, since not every runtime reports it.
    updated: Mutex<HashMap<ContainerId, CpuSet>>,
    changed: Arc<Notify>,
}

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    pods: Assignments,
}

impl CpuManager {
    /// At least one CPU must be reserved, so that the shared pool is never empty.
    pub fn static_policy(reserved: ReservedCpus) -> Self {
        Self {
            reserved,
            full_pcpus_only: false,
            strict_cpu_reservation: false,
            started: OnceLock::new(),
        }
    }

    /// Whether containers get only whole cores, and a pod that asks for part of one is refused.
    #[must_use]
    pub fn full_pcpus_only(self, full_pcpus_only: bool) -> Self {
        Self { full_pcpus_only, ..self }
    }

    /// Whether the reserved CPUs are left out of the shared pool.
    #[must_use]
    pub fn strict_cpu_reservation(self, strict_cpu_reservation: bool) -> Self {
        Self { strict_cpu_reservation, ..self }
    }

    async fn restore_state(&self, pods: &Pods) -> Result<CpuState> {
        let topology = unblock(|| Topology::read(Path::new("/sys/devices/system"))).await?;
        let all = &topology.all;
        let reserved = match &self.reserved {
            ReservedCpus::Listed(cpus) => Some(cpus.clone()).filter(|cpus| cpus.is_subset(all)),
            ReservedCpus::Count(count) => topology.take(all, *count),
        };
        let reserved = reserved
            .with_context(|| format!("reservedSystemCPUs: the node has only the CPUs {all}"))?;
        ensure!(!reserved.is_empty(), "cpuManagerPolicy: static needs a reserved CPU");
        pods.shared.placement.assignable_cpus.get_or_init(|| all - &reserved);
        let path = pods.host().root.join(FILE);
        let stored: Option<Stored> = unblock(move || stored::read(&path, VERSION)).await?;
        let mut assignments = stored.unwrap_or_default().pods;
        if pods.host().replaces_kubelet {
            let host = pods.host.clone();
            for (uid, cpus) in unblock(move || kubelets_assignments(&host)).await? {
                assignments.entry(uid).or_insert(cpus);
            }
        }
        let mut state = CpuState::new(topology, reserved, assignments);
        state.full_pcpus_only = self.full_pcpus_only;
        state.strict_cpu_reservation = self.strict_cpu_reservation;
        Ok(state)
    }

    fn started(&self) -> Result<&Arc<Started>> {
        self.started.get().context("the manager has not been started")
    }
}

/// The CPUs that a kubelet gave to pods that are still on the node. This blocks.
fn kubelets_assignments(host: &Host) -> Result<Assignments> {
    #[derive(Deserialize)]
    struct Checkpoint {
        entries: Option<Assignments>,
    }
    let checkpoint = kubelet::checkpoint::<Checkpoint>(&host.root.join("cpu_manager_state"))?;
    let mut assignments = checkpoint.and_then(|it| it.entries).unwrap_or_default();
    assignments.retain(|uid, _| host.pod_dir(uid).exists());
    Ok(assignments)
}

impl Started {
    fn change(&self, change: impl FnOnce(&mut CpuState)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let mut published = lock(&self.pods.shared.placement.exclusive_cpus);
        if *published != state.assignments {
            published.clone_from(&state.assignments);
            self.changed.notify_one();
        }
    }

    async fn save(self: Arc<Self>) -> Result<()> {
        unblock(move || {
            let mut saved = lock(&self.saved);
            let content = Stored { pods: lock(&self.state).assignments.clone() };
            if *saved != content.pods {
                stored::write(&self.pods.host().root.join(FILE), VERSION, &content)?;
                *saved = content.pods;
            }
            Ok(())
        })
        .await
    }

    /// The pod's running containers that are on the wrong CPUs, each with the right ones.
    fn misplaced(&self, pod: &pleg::PodStatus) -> Vec<(ContainerId, CpuSet)> {
        let running = pod.containers.iter().filter(|it| it.state() == ContainerState::Running);
        let own = running.filter(|it| self.pods.inspector.owns(&it.status.labels));
        let misplaced = own.filter_map(|container| {
            let wanted = lock(&self.state).cpus(pod.uid(), container.name());
            let reported = || container.status.resources().linux().cpuset_cpus.parse().ok();
            let current = lock(&self.updated).get(&container.id).cloned().or_else(reported);
            (current.as_ref() != Some(&wanted)).then(|| (container.id.clone(), wanted))
        });
        misplaced.collect()
    }

    /// Updates the CPU sets of running containers: the kubelet's `reconcileState`. It is a task of
    /// its own, because a pod's sync can be held up for minutes by a pull or a hook.
    async fn move_containers(self: Arc<Self>) -> Result<()> {
        let mut outcome = self.clone().save().await;
        let pods = self.pods.inspector.cached();
        let existing: HashSet<_> =
            pods.iter().flat_map(|pod| &pod.containers).map(|container| &container.id).collect();
        lock(&self.updated).retain(|id, _| existing.contains(id));
        for (id, cpus) in pods.iter().flat_map(|pod| self.misplaced(pod)).collect::<Vec<_>>() {
            let resources = LinuxContainerResources::new().with_cpuset_cpus(cpus.to_string());
            match self.pods.client().update_container_resources(&id, resources).await {
                Ok(()) => drop(lock(&self.updated).insert(id, cpus)),
                Err(error) if error.is_not_found() => {}
                Err(error) => outcome = Err(error).context(format!("cannot move container {id}")),
            }
        }
        outcome
    }
}

#[async_trait]
impl ResourceManager for CpuManager {
    fn name(&self) -> &str {
        "cpu"
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let state = self.restore_state(startup.pods()).await?;
        state.assignments.keys().for_each(|uid| startup.add_recovered_pod(uid.as_str().into()));
        let started = Arc::new(Started {
            pods: startup.pods().clone(),
            saved: Mutex::new(state.assignments.clone()),
            state: Mutex::new(state),
            updated: Mutex::default(),
            changed: Arc::default(),
        });
        started.change(|_| {});
        self.started.get_or_init(|| started.clone());
        let changes = wakes(started.changed.clone());
        let task = Manager::periodic(RECONCILE_PERIOD, move || started.clone().move_containers());
        startup.spawn("cpu", task.wake_on(changes));
        Ok(())
    }

    fn admit(&self, candidate: &Candidate<'_>) -> Verdict {
        self.started.get().map_or(Verdict::Admit, |started| lock(&started.state).admit(candidate))
    }

    fn reserve(&self, candidate: &Candidate<'_>) {
        self.started.get().inspect(|started| started.change(|state| state.reserve(candidate)));
    }

    async fn prepare(&self, context: PodContext<'_>) -> Result<(), BoxError> {
        let started = self.started()?;
        if started.pods.shared.placement.has_exclusive_cpus(context.pod.uid()) {
            started.clone().save().await?;
        }
        Ok(())
    }

    async fn configure_container(
        &self,
        context: PodContext<'_>,
        container: &PodContainer<'_>,
        config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        let cpus = lock(&self.started()?.state).cpus(context.pod.uid(), container.name());
        if let Some(linux) = &mut config.linux {
            linux.resources.get_or_insert_default().cpuset_cpus = cpus.to_string();
        }
        Ok(())
    }

    /// The shared pool may have changed between the creation of a container's config and its start.
    async fn reconcile(&self, running: RunningPod<'_>) -> Result<Vec<ContainerId>, BoxError> {
        let started = self.started()?;
        if !started.misplaced(running.runtime_status).is_empty() {
            started.changed.notify_one();
        }
        Ok(Vec::new())
    }

    async fn release(&self, uid: &str) -> Result<(), BoxError> {
        self.started()?.change(|state| state.release(uid));
        Ok(())
    }
}

impl fmt::Debug for CpuManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuManager").field("reserved", &self.reserved).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        const SAMPLE: &str = r#"{"version":1,"pods":{"u1":{"app":"2-3,8"}}}"#;
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE);
        std::fs::write(&path, SAMPLE).unwrap();
        let content: Stored = stored::read(&path, VERSION).unwrap().unwrap();
        assert_eq!(content.pods["u1"]["app"], CpuSet::from_iter([2, 3, 8]));
        stored::write(&path, VERSION, &content).unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), SAMPLE);
    }
}

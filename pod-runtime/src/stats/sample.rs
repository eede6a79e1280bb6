//! One reading of the node, its pods and their running containers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use cri_api::v1::{self, ContainerState};
use cri_server_kit::cgroup::{Cgroup, Throttling};
use futures::StreamExt;

use super::summary::{ContainerStats, CpuStats, NodeStats, PodReference, PodStats, ProcessStats};
use super::{convert, disk, kernel};
use crate::error::Error;
use crate::host::OWNER_LABEL;
use crate::pods::Pods;
use crate::spec::{ParsedPod, PodExt};
use crate::util::unblock;

/// How many containers' PIDs are asked for at once.
const CONCURRENT_LOOKUPS: usize = 8;

pub(super) struct Sample {
    pub node: NodeStats,
    pub pods: Vec<PodSample>,
}

pub(super) struct PodSample {
    pub pod: Arc<ParsedPod>,
    /// Without its containers.
    pub stats: PodStats,
    pub cgroup: Option<PathBuf>,
    pub containers: Vec<ContainerSample>,
}

pub(super) struct ContainerSample {
    pub status: Arc<v1::ContainerStatus>,
    pub stats: ContainerStats,
    pub pid: Option<u32>,
    pub cgroup: Option<Cgroup>,
    pub throttling: Option<Throttling>,
}

/// A running container, as the runtime reports it.
struct Reported {
    status: Arc<v1::ContainerStatus>,
    usage: v1::ContainerStats,
    pid: Option<u32>,
}

impl Sample {
    /// CPU rates are computed against `earlier`, and the PIDs in it are reused.
    pub(super) async fn take(pods: &Pods, earlier: Option<&Self>) -> Result<Self, Error> {
        let mut listed = pods.client().list_container_stats();
        if !pods.host().replaces_kubelet {
            listed = listed.label(OWNER_LABEL, &pods.host().owner);
        }
        let mut usages: HashMap<_, _> =
            listed.await?.into_iter().map(|it| (it.attributes().id.clone(), it)).collect();
        let known_pids: HashMap<_, _> = (earlier.into_iter().flat_map(Self::containers))
            .filter_map(|(_, container)| Some((container.status.id.clone(), container.pid?)))
            .collect();

        let mut reported = Vec::new();
        for (pod, status) in pods.list() {
            let Some(found) = pods.pleg().cache().get(pod.uid()) else { continue };
            let running = found.containers.iter().map(|container| container.status.clone());
            let running = running.filter(|status| status.state == ContainerState::Running);
            let containers = running.filter_map(|status| {
                let pid = known_pids.get(&status.id).copied();
                Some(Reported { usage: usages.remove(&status.id)?, status, pid })
            });
            reported.push((pod, status.start_time, containers.collect::<Vec<_>>()));
        }
        reported.retain(|(_, _, containers)| !containers.is_empty());
        reported.sort_by_key(|(pod, _, _)| pod.full_name());

        let mut lookups = Vec::new();
        for container in reported.iter_mut().flat_map(|(_, _, containers)| containers) {
            if container.pid.is_none() {
                lookups.push(look_up_pid(pods, container));
            }
        }
        futures::stream::iter(lookups).buffer_unordered(CONCURRENT_LOOKUPS).count().await;

        let host = pods.host.clone();
        let mut sample = unblock(move || {
            let pods = reported.into_iter().map(|(pod, start_time, containers)| {
                let mut pod = PodSample::measure(pod, containers);
                pod.stats.start_time = start_time;
                pod
            });
            Self { pods: pods.collect(), node: kernel::node(&host) }
        })
        .await;
        earlier.inspect(|earlier| sample.add_rates(earlier));
        Ok(sample)
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = (&PodSample, &ContainerSample)> {
        self.pods.iter().flat_map(|pod| pod.containers.iter().map(move |it| (pod, it)))
    }

    fn add_rates(&mut self, earlier: &Self) {
        let mut before = HashMap::new();
        before.extend(earlier.pods.iter().map(|it| (it.pod.uid(), &it.stats.cpu)));
        before.extend(earlier.containers().map(|(_, it)| (&*it.status.id, &it.stats.cpu)));
        let add_rate = |cpu: &mut Option<CpuStats>, before: Option<&Option<CpuStats>>| {
            if let (Some(cpu), Some(Some(before))) = (cpu, before) {
                cpu.usage_nano_cores = convert::rate(before, cpu).or(cpu.usage_nano_cores);
            }
        };
        add_rate(&mut self.node.cpu, Some(&earlier.node.cpu));
        for pod in &mut self.pods {
            add_rate(&mut pod.stats.cpu, before.get(pod.pod.uid()).copied());
            for container in &mut pod.containers {
                add_rate(&mut container.stats.cpu, before.get(&*container.status.id).copied());
            }
        }
    }
}

/// Not every runtime reports a PID. The stats that need one are left out then.
async fn look_up_pid(pods: &Pods, container: &mut Reported) {
    container.pid = pods.client().container_pid(&container.status.id).await.ok();
}

impl PodSample {
    fn measure(pod: Arc<ParsedPod>, containers: Vec<Reported>) -> Self {
        let containers: Vec<_> = containers.into_iter().map(ContainerSample::measure).collect();
        let in_cgroup = containers.iter().find_map(|it| Some((it.pid?, it.cgroup.as_ref()?)));
        let cgroup = in_cgroup.and_then(|(_, cgroup)| kernel::pod_cgroup(cgroup, pod.uid()));
        let own = cgroup.as_ref();

        let cpus: Vec<_> = containers.iter().filter_map(|it| it.stats.cpu.as_ref()).collect();
        let summed_cpu = convert::total_cpu(&cpus);
        let own_cpu = own.and_then(|it| it.cpu().ok()).map(|cpu| CpuStats {
            usage_nano_cores: summed_cpu.as_ref().and_then(|it| it.usage_nano_cores),
            ..convert::cpu(&cpu)
        });
        let memories: Vec<_> =
            containers.iter().filter_map(|it| it.stats.memory.as_ref()).collect();
        let own_memory = own.and_then(|it| it.memory().ok()).map(|it| convert::memory(&it));
        let processes = own.and_then(Cgroup::processes);
        let stats = PodStats {
            pod_ref: PodReference {
                name: pod.name().into(),
                namespace: pod.namespace().into(),
                uid: pod.uid().into(),
            },
            cpu: own_cpu.or(summed_cpu),
            memory: own_memory.or_else(|| convert::total_memory(&memories)),
            swap: own.and_then(Cgroup::swap).map(|swap| convert::swap(&swap)),
            network: in_cgroup.and_then(|(pid, _)| kernel::network_of(pid)),
            process_stats: (processes.and_then(|it| convert::value(&it.process_count)))
                .map(|process_count| ProcessStats { process_count }),
            ..PodStats::default()
        };
        Self { pod, stats, cgroup: own.map(|cgroup| cgroup.path().into()), containers }
    }
}

impl ContainerSample {
    fn measure(Reported { status, usage, pid }: Reported) -> Self {
        let cgroup = pid.and_then(|pid| kernel::container_cgroup(pid, &status.id));
        let stats = ContainerStats {
            name: status.metadata().name.clone(),
            start_time: convert::time(status.started_at),
            cpu: usage.cpu.as_ref().map(convert::cpu),
            memory: usage.memory.as_ref().map(convert::memory),
            swap: usage.swap.as_ref().map(convert::swap),
            rootfs: usage.writable_layer.as_ref().map(disk::reported),
            logs: None,
        };
        Self {
            throttling: cgroup.as_ref().and_then(Cgroup::throttling),
            status,
            stats,
            pid,
            cgroup,
        }
    }
}

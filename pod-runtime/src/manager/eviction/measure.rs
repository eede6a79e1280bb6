//! Reads what the node has left, and what each pod uses.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cri_api::v1::{ContainerState, ContainerStats, FilesystemUsage};
use cri_fs::Usage;
use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Volume;
use tokio::time::{Instant, sleep};

use super::policy::{Storage, empty_dirs};
use super::threshold::{Pressure, Signal};
use super::tracker::{Reading, Readings};
use crate::manager::pids::{pid_capacity, pids_in_use};
use crate::pods::Pods;
use crate::spec::{ParsedPod, PodExt};
use crate::util::unblock;

/// A runtime that is short of memory answers slowly, and an eviction must not wait for it.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(5);
/// The oldest measurement of a writable layer that is accepted. containerd measures every 10 s, and
/// other runtimes only begin when they are asked.
const MAX_LAYER_STATS_AGE: Duration = Duration::from_secs(20);
/// Stands for the usage of a container that the runtime has no stats for. It is huge, so that the
/// pod is evicted first, as with the kubelet.
pub(super) const UNKNOWN_USAGE: u64 = 1 << 55;

pub(super) struct Meter {
    pub pods: Pods,
    image_fs: OnceLock<PathBuf>,
}

impl Meter {
    pub(super) fn new(pods: Pods) -> Self {
        Self { pods, image_fs: OnceLock::new() }
    }

    /// The cgroup whose working set counts against a memory signal. This blocks.
    pub(super) fn memory_cgroup(pods: &Pods, signal: Signal) -> Option<Cgroup> {
        match signal {
            Signal::MemoryAvailable => Hierarchy::detect().cgroup("/").ok(),
            _ => pods.shared.placement.tree.get().and_then(|tree| tree.cgroup(&tree.top())),
        }
    }

    pub(super) async fn memory(&self) -> Readings {
        let pods = self.pods.clone();
        let read = move |signal| {
            let memory = Self::memory_cgroup(&pods, signal)?.memory().ok()?;
            let used = memory.working_set_bytes?.value;
            let (available, capacity) = match signal {
                Signal::MemoryAvailable => {
                    let capacity = pods.host().capacity.memory.unsigned_abs();
                    (capacity.saturating_sub(used), capacity)
                }
                _ => memory.available_bytes.map(|left| (left.value, left.value + used))?,
            };
            Some((signal, Reading { available, capacity }))
        };
        let signals = [Signal::MemoryAvailable, Signal::AllocatableMemoryAvailable];
        unblock(move || signals.into_iter().filter_map(read).collect()).await
    }

    pub(super) async fn disks_and_pids(&self) -> Readings {
        let root = self.pods.host().root.clone();
        let images = self.image_fs().await;
        unblock(move || {
            let mut readings = Readings::new();
            readings.extend(disk(&root, [Signal::NodeFsAvailable, Signal::NodeFsInodesFree]));
            if let Some(images) = images {
                readings
                    .extend(disk(&images, [Signal::ImageFsAvailable, Signal::ImageFsInodesFree]));
            }
            if let Some((capacity, used)) = pid_capacity().zip(pids_in_use()) {
                let available = capacity.saturating_sub(used);
                readings.insert(Signal::PidAvailable, Reading { available, capacity });
            }
            readings
        })
        .await
    }

    async fn image_fs(&self) -> Option<PathBuf> {
        if let Some(known) = self.image_fs.get() {
            return Some(known.clone());
        }
        let info = self.pods.client().with_timeout(RUNTIME_TIMEOUT).image_fs_info().await.ok()?;
        let mountpoint = &info.image_filesystems.first()?.fs_id().mountpoint;
        Some(self.image_fs.get_or_init(|| mountpoint.into()).clone())
    }

    /// Whether images and writable layers are on another file system than volumes and logs.
    pub(super) async fn has_dedicated_image_fs(&self) -> bool {
        let device = async |path: &Path| tokio::fs::metadata(path).await.ok().map(|it| it.dev());
        let Some(images) = self.image_fs.get() else { return false };
        // An agent that is not root may be unable to look at the runtime's directory.
        let devices = device(images).await.zip(device(&self.pods.host().root).await);
        devices.is_some_and(|(of_images, of_node)| of_images != of_node)
    }

    /// What each pod uses of the signal's resource.
    pub(super) async fn usage(&self, signal: Signal, pods: &[Arc<ParsedPod>]) -> Vec<u64> {
        if signal.pressure() == Pressure::Disk {
            let dedicated = self.has_dedicated_image_fs().await;
            let mut usage = Vec::new();
            for pod in pods {
                usage.push(self.disk_usage(signal, pod, dedicated));
            }
            return join_all(usage).await;
        }
        let handle = self.pods.clone();
        let listed = pods.to_vec();
        let read = move |pod: &Arc<ParsedPod>| {
            let cgroup = pod_cgroup(&handle, pod)?;
            match signal {
                Signal::PidAvailable => Some(cgroup.processes()?.process_count?.value),
                _ => Some(cgroup.memory().ok()?.working_set_bytes?.value),
            }
        };
        let known: Vec<_> = unblock(move || listed.iter().map(read).collect()).await;
        let ask = async |pod: &ParsedPod, known: Option<u64>| match known {
            Some(used) => used,
            None if signal == Signal::PidAvailable => 0,
            None => {
                let stats = self.container_stats(pod).await;
                let used = stats.iter().map(|it| it.memory().working_set_bytes().value);
                let is_whole = stats.len() >= running_containers(&self.pods, pod.uid()).len();
                used.fold(if is_whole { 0 } else { UNKNOWN_USAGE }, u64::saturating_add)
            }
        };
        let mut answers = Vec::new();
        for (pod, known) in pods.iter().zip(known) {
            answers.push(ask(pod, known));
        }
        join_all(answers).await
    }

    async fn disk_usage(&self, signal: Signal, pod: &ParsedPod, dedicated: bool) -> u64 {
        let counts_inodes = signal.resource() == "inodes";
        let mut parts = Vec::new();
        if !dedicated || signal.is_of_images() {
            for id in running_containers(&self.pods, pod.uid()) {
                parts.push(match self.writable_layer(&id).await {
                    Some(layer) if counts_inodes => layer.inodes_used().value,
                    Some(layer) => layer.used_bytes().value,
                    None => UNKNOWN_USAGE,
                });
            }
        }
        if !dedicated || !signal.is_of_images() {
            let mut dirs =
                Vec::from_iter(empty_dirs(pod).map(|(name, _)| self.volume_dir(pod, name)));
            dirs.push(self.pods.host().log_dir(pod));
            for dir in dirs {
                let usage = measure(dir).await;
                parts.push(if counts_inodes { usage.inodes } else { usage.bytes });
            }
        }
        parts.into_iter().fold(0, u64::saturating_add)
    }

    /// Polls for a recent measurement. The layer that has filled the disk takes the runtime longest
    /// to measure, so an old value would point at the wrong pod.
    async fn writable_layer(&self, id: &cri_api::ContainerId) -> Option<FilesystemUsage> {
        let client = self.pods.client().with_timeout(RUNTIME_TIMEOUT);
        let deadline = Instant::now() + RUNTIME_TIMEOUT;
        loop {
            let layer = match client.container_stats(id).await {
                Err(error) if error.is_not_found() => return Some(FilesystemUsage::new()),
                stats => stats.ok().and_then(|stats| stats.writable_layer),
            };
            let oldest = cri_api::time::now_nanos() - MAX_LAYER_STATS_AGE.as_nanos() as i64;
            if layer.as_ref().is_some_and(|it| it.timestamp >= oldest) || Instant::now() >= deadline
            {
                return layer;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Each running container's writable layer and logs.
    pub(super) async fn measure_containers(&self, pod: &ParsedPod, storage: &mut Storage) {
        storage.containers.clear();
        for stats in self.container_stats(pod).await {
            let Some(container) = pod.container(&stats.attributes().metadata().name) else {
                continue;
            };
            let logs = measure(self.pods.host().log_dir(pod).join(container.name())).await;
            let layer = stats.writable_layer().used_bytes().value;
            storage.containers.push((container.name().into(), layer.saturating_add(logs.bytes)));
        }
    }

    pub(super) async fn measure_volumes(&self, pod: &ParsedPod, storage: &mut Storage) {
        storage.volumes.clear();
        for name in Vec::from_iter(empty_dirs(pod).map(|(name, _)| name)) {
            storage.volumes.push((name.into(), measure(self.volume_dir(pod, name)).await.bytes));
        }
    }

    fn volume_dir(&self, pod: &ParsedPod, name: &str) -> PathBuf {
        self.pods.host().volume_dir(pod.uid(), &Volume { name: name.into(), ..Volume::default() })
    }

    async fn container_stats(&self, pod: &ParsedPod) -> Vec<ContainerStats> {
        let client = self.pods.client().with_timeout(RUNTIME_TIMEOUT);
        let mut stats = Vec::new();
        for id in running_containers(&self.pods, pod.uid()) {
            stats.extend(client.container_stats(&id).await);
        }
        stats
    }
}

pub(super) fn running_containers(pods: &Pods, uid: &str) -> Vec<cri_api::ContainerId> {
    let found = pods.pleg().cache().get(uid);
    let containers = found.iter().flat_map(|found| &found.containers);
    let own = containers.filter(|it| pods.inspector.owns(&it.status.labels));
    own.filter(|it| it.state() == ContainerState::Running).map(|it| it.id.clone()).collect()
}

/// The pod's cgroup, if all its containers are in it. They are not if they were started before the
/// pod had a cgroup, or if they run in a virtual machine. This blocks.
fn pod_cgroup(pods: &Pods, pod: &ParsedPod) -> Option<Cgroup> {
    let tree = pods.shared.placement.tree.get()?;
    let cgroup = tree.cgroup(&tree.pod(pod.qos_class(), pod.uid()))?;
    let children = cgroup.children();
    let holds = |id: &cri_api::ContainerId| {
        children.iter().any(|child| child.path().to_string_lossy().contains(id.as_str()))
    };
    running_containers(pods, pod.uid()).iter().all(holds).then_some(cgroup)
}

async fn measure(dir: PathBuf) -> Usage {
    unblock(move || cri_fs::usage(dir).unwrap_or_default()).await
}

/// A file system that has no fixed number of inodes, such as btrfs, reports none.
fn disk(path: &Path, [bytes, inodes]: [Signal; 2]) -> Vec<(Signal, Reading)> {
    let Ok(disk) = rustix::fs::statvfs(path) else { return Vec::new() };
    let size = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    // The capacity as `df` counts it, without the blocks that are reserved for root. The kubelet
    // includes those, so to it a disk with many of them looks nearly full when half is free.
    let usable = disk.f_blocks.saturating_sub(disk.f_bfree).saturating_add(disk.f_bavail);
    let mut readings = vec![
        (bytes, Reading { available: size(disk.f_bavail), capacity: size(usable) }),
        (inodes, Reading { available: disk.f_ffree, capacity: disk.f_files }),
    ];
    readings.retain(|(_, reading)| reading.capacity > 0);
    readings
}

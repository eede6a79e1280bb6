//! Pods' disk usage. Everything here blocks.

use std::collections::BTreeMap;
use std::path::Path;

use cri_api::v1::FilesystemUsage;

use super::convert::{now, sum, time, value};
use super::summary::{FsStats, PodStats, VolumeStats};
use crate::host::Host;
use crate::spec::{ParsedPod, PodExt, list, text};

/// The capacity and total usage of the file system that holds `path`.
pub(super) fn file_system(path: &Path) -> Option<FsStats> {
    let fs = rustix::fs::statvfs(path).ok()?;
    let bytes = |blocks: u64| Some(blocks.saturating_mul(fs.f_frsize));
    Some(FsStats {
        time: now(),
        available_bytes: bytes(fs.f_bavail),
        capacity_bytes: bytes(fs.f_blocks),
        used_bytes: bytes(fs.f_blocks.saturating_sub(fs.f_bfree)),
        inodes_free: Some(fs.f_ffree),
        inodes: Some(fs.f_files),
        inodes_used: Some(fs.f_files.saturating_sub(fs.f_ffree)),
    })
}

/// A usage that the runtime has measured, with the capacity of its file system.
pub(super) fn reported(usage: &FilesystemUsage) -> FsStats {
    FsStats {
        time: time(usage.timestamp).or_else(now),
        used_bytes: value(&usage.used_bytes),
        inodes_used: value(&usage.inodes_used),
        ..file_system(usage.fs_id().mountpoint.as_ref()).unwrap_or_default()
    }
}

fn tree(path: &Path) -> Option<FsStats> {
    let fs = file_system(path)?;
    let usage = cri_fs::usage(path).ok()?;
    Some(FsStats { used_bytes: Some(usage.bytes), inodes_used: Some(usage.inodes), ..fs })
}

/// The usage of one pod's volume and log directories, which takes a walk of each to measure.
#[derive(Clone)]
pub(super) struct DirUsage {
    /// Each with whether it counts as ephemeral storage.
    volumes: Vec<(VolumeStats, bool)>,
    /// By container.
    logs: BTreeMap<String, FsStats>,
}

impl DirUsage {
    pub(super) fn measure(host: &Host, pod: &ParsedPod) -> Self {
        let volumes = list(&pod.spec().volumes).iter().filter_map(|volume| {
            let on_disk = volume.empty_dir.as_ref().map(|it| text(&it.medium).is_empty());
            let is_generated = volume.secret.is_some()
                || volume.projected.is_some()
                || volume.downward_api.is_some();
            // The kubelet's `IsLocalEphemeralVolume`.
            let is_ephemeral = on_disk == Some(true) || volume.config_map.is_some();
            let is_local = on_disk.is_some() || is_ephemeral || is_generated;
            let fs = is_local.then(|| tree(&host.volume_dir(pod.uid(), volume)))??;
            Some((VolumeStats { name: volume.name.clone(), fs, pvc_ref: None }, is_ephemeral))
        });
        let log_dir = host.log_dir(pod);
        let logs = pod.containers().into_iter().filter_map(|container| {
            Some((container.name().to_owned(), tree(&log_dir.join(container.name()))?))
        });
        Self { volumes: volumes.collect(), logs: logs.collect() }
    }

    /// Expects the containers' `rootfs` to be there already.
    pub(super) fn add_to(&self, pod: &mut PodStats, node_fs: Option<&FsStats>) {
        for container in &mut pod.containers {
            container.logs = self.logs.get(&container.name).cloned();
        }
        pod.volume = self.volumes.iter().map(|(volume, _)| volume.clone()).collect();
        let volumes = self.volumes.iter().filter(|(_, is_ephemeral)| *is_ephemeral);
        let layers = pod.containers.iter().filter_map(|container| container.rootfs.as_ref());
        let parts: Vec<_> =
            volumes.map(|(volume, _)| &volume.fs).chain(self.logs.values()).chain(layers).collect();
        pod.ephemeral_storage = Some(FsStats {
            used_bytes: sum(&parts, |part| part.used_bytes),
            inodes_used: sum(&parts, |part| part.inodes_used),
            ..node_fs.cloned().unwrap_or_default()
        });
    }
}

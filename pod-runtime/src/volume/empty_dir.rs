//! `emptyDir` volumes, on disk or in memory.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use cri_api::async_trait;
use k8s_openapi::api::core::v1::Volume;

use super::mount;
use super::plugin::{Mounted, SetUp, VolumePlugin};
use crate::context::PodContext;
use crate::error::BoxError;
use crate::host::Host;
use crate::spec::{PodExt, Quantity, text};
use crate::util::unblock;

pub(crate) struct EmptyDir;

#[async_trait]
impl VolumePlugin for EmptyDir {
    fn name(&self) -> &str {
        "emptyDir"
    }

    /// The API server defaults a volume with no source to `emptyDir`.
    fn handles(&self, volume: &Volume) -> bool {
        volume.empty_dir.is_some()
            || *volume == Volume { name: volume.name.clone(), ..Volume::default() }
    }

    async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError> {
        let source = request.volume.empty_dir.clone().unwrap_or_default();
        let limit = source.size_limit.as_ref().and_then(|limit| limit.0.parse().ok());
        let size = tmpfs_size(request.context, limit);
        let group = request.fs_group();
        let PodContext { host, pod, .. } = request.context;
        let dir = host.volume_dir(pod.uid(), request.volume);
        let ready = match host.replaces_kubelet {
            true => kubelets_marker(host, pod.uid(), &request.volume.name),
            false => dir.with_extension("ready"),
        };
        unblock(move || {
            fs::create_dir_all(&dir)?;
            let in_memory = text(&source.medium) == "Memory";
            if in_memory && !mount::is_mount_point(&dir)? {
                // After a reboot the marker is still there, but the tmpfs is new and must be set up
                // again.
                cri_fs::remove_all(&ready)?;
                mount::tmpfs(&dir, size).context("mounting a tmpfs")?;
            }
            // Once only: an init container may have set an owner and a mode of its own.
            if !ready.exists() {
                open_to_all(&dir, in_memory, group)?;
                mark_ready(&ready)?;
            }
            Ok(Mounted { relabel: true, ..Mounted::at(dir) })
        })
        .await
    }
}

/// The least of the volume's limit, the pod's and the node's: the kubelet's
/// `calculateEmptyDirMemorySize`. A program that fills it then gets `ENOSPC`.
fn tmpfs_size(context: PodContext<'_>, size_limit: Option<Quantity>) -> i64 {
    let bounds = [context.pod.cgroup_limit("memory"), context.host.allocatable("memory")];
    let sizes = bounds.into_iter().chain(size_limit).map(Quantity::units).filter(|size| *size > 0);
    sizes.min().unwrap_or(context.host.capacity.memory)
}

/// The file by which the kubelet knows that it need not set a volume's directory up again.
pub(super) fn kubelets_marker(host: &Host, uid: &str, name: &str) -> PathBuf {
    host.pod_dir(uid).join("plugins/kubernetes.io~empty-dir").join(name).join("ready")
}

pub(super) fn mark_ready(marker: &Path) -> io::Result<()> {
    fs::create_dir_all(marker.parent().unwrap_or(marker))?;
    File::create(marker).map(drop)
}

/// Gives a volume's top directory the kubelet's mode: a tmpfs keeps its sticky bit, without which
/// some programs refuse it as `/tmp`, and new files go to the `fsGroup`.
pub(super) fn open_to_all(dir: &Path, in_memory: bool, group: Option<u32>) -> io::Result<()> {
    let sticky = if in_memory { 0o1000 } else { 0 };
    let setgid = if group.is_some() { 0o2000 } else { 0 };
    chown(dir, None, group)?;
    fs::set_permissions(dir, Permissions::from_mode(sticky | setgid | 0o777))
}

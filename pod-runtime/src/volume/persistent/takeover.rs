//! Releasing the holds that only a kubelet puts on block devices.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::util::{run, unblock};
use crate::volume::layout::{self, names_in};
use crate::volume::mount;

/// The kubelet mounts a `local` device once for the node, and binds that into each pod. The pods'
/// mounts do not depend on it, and it would keep the device busy after the last of them. Blocks.
pub(super) fn unmount_local_devices(root: &Path) {
    let mounts = layout::plugin_dir(root, layout::LOCAL).join("mounts");
    if let Err(error) = mount::unmount_below(&mounts) {
        tracing::warn!(%error, "a local device stays mounted as the kubelet left it");
    }
    names_in(&mounts).iter().for_each(|name| _ = fs::remove_dir(mounts.join(name)));
}

/// Undoes the kubelet's `MapBlockVolume`, which binds a pod's raw device to a file and keeps that
/// open through a loop device. A driver cannot unstage a device that is held so.
pub(super) async fn unmap_devices(root: &Path, uid: &str) -> Result<()> {
    let root = root.to_owned();
    let uid = uid.to_owned();
    for (file, loop_devices) in unblock(move || maps(&root, &uid)).await {
        for device in loop_devices {
            run("losetup", &["-d", &device]).await?;
        }
        unblock(move || mount::unmount_below(&file).and_then(|()| fs::remove_file(&file))).await?;
    }
    Ok(())
}

/// Each of the pod's files, with the loop devices that hold it. Blocks.
fn maps(root: &Path, uid: &str) -> Vec<(PathBuf, Vec<String>)> {
    let mut files = Vec::new();
    for (kind, below) in [(layout::CSI, "dev"), (layout::LOCAL, "")] {
        let devices = layout::plugin_dir(root, kind).join("volumeDevices");
        let names = names_in(&devices);
        files.extend(names.iter().map(|name| devices.join(name).join(below).join(uid)));
    }
    files.retain(|file| file.exists());
    files.into_iter().map(|file| (file.clone(), loop_devices(&file))).collect()
}

/// By path, since `losetup -j` would also list those of other pods that share the device.
fn loop_devices(file: &Path) -> Vec<String> {
    let is_backed = |name: &String| {
        let backing = fs::read_to_string(format!("/sys/block/{name}/loop/backing_file"));
        backing.is_ok_and(|backing| Path::new(backing.trim_end_matches('\n')) == file)
    };
    let names = names_in(Path::new("/sys/block"));
    names.into_iter().filter(is_backed).map(|name| format!("/dev/{name}")).collect()
}

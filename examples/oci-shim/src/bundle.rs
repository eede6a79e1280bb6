//! A container's directory: its spec, its writable layer, and the overlays made of its images.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use cri_api::Result;
use cri_images::Overlay;
use cri_server_kit::oci::UserMapping;
use examples_common::if_present;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::dirs::{self, BUNDLES};
use crate::error::Cannot;
use crate::sys;

/// Holds every mount but the root file system, each directly below it.
const MOUNTS: &str = "mounts";

#[derive(Clone, Debug)]
pub struct Bundle(PathBuf);

/// How to mount an image's layers: with which id mapping and SELinux label.
#[derive(Clone, Copy)]
pub struct LayerOptions<'a> {
    /// The pod's ids, and its pinned user namespace.
    pub users: Option<(UserMapping, &'a Path)>,
    pub selinux_label: Option<&'a str>,
}

impl Bundle {
    pub fn new(root: &Path, id: &str) -> Self {
        Self(root.join(BUNDLES).join(id))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn writable_layer(&self) -> PathBuf {
        self.0.join("upper")
    }

    /// Holds the directories that the image declares as `VOLUME`.
    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    /// A place for a mount that [`remove`](Self::remove) will undo.
    pub fn mount_point(&self, name: &str) -> Result<PathBuf> {
        let mounts = self.0.join(MOUNTS);
        fs::create_dir_all(&mounts).cannot_at("create", &mounts)?;
        Ok(mounts.join(name))
    }

    /// Makes the directory and mounts the root file system from `layers`, the top one first.
    pub fn create(&self, layers: &[PathBuf], options: LayerOptions<'_>) -> Result<PathBuf> {
        dirs::create_for(&self.0, options.users.map(|(users, _)| users))?;
        let rootfs = self.0.join("rootfs");
        let upper = self.writable_layer();
        let work = self.0.join("work");
        let mount = || {
            [&rootfs, &upper, &work].into_iter().try_for_each(fs::create_dir)?;
            // The overlay's root takes its owner from the writable layer.
            let (uid, gid) =
                options.users.map_or((0, 0), |(users, _)| (users.uids.root, users.gids.root));
            chown(&upper, Some(uid), Some(gid))?;
            self.overlay(&rootfs, layers, Some([&upper, &work]), options)
        };
        mount().cannot("mount the root file system")?;
        Ok(rootfs)
    }

    /// Mounts an image read-only.
    pub fn mount_volume(
        &self,
        name: &str,
        layers: &[PathBuf],
        options: LayerOptions<'_>,
    ) -> Result<PathBuf> {
        let volume = self.mount_point(name)?;
        let mount = || {
            fs::create_dir_all(&volume)?;
            self.overlay(&volume, layers, None, options)
        };
        mount().cannot("mount an image volume")?;
        Ok(volume)
    }

    /// Whether the root file system is there. A reboot takes it away.
    pub fn is_mounted(&self) -> bool {
        let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
        device(&self.0.join("rootfs")).is_some_and(|rootfs| Some(rootfs) != device(&self.0))
    }

    pub fn remove(&self) -> Result<()> {
        dirs::unmount(&self.0.join("rootfs"))?;
        for entry in if_present(fs::read_dir(self.0.join(MOUNTS)))?.into_iter().flatten() {
            dirs::unmount(&entry?.path())?;
        }
        dirs::remove(&self.0)
    }

    fn overlay(
        &self,
        at: &Path,
        layers: &[PathBuf],
        writable: Option<[&Path; 2]>,
        options: LayerOptions<'_>,
    ) -> io::Result<()> {
        let Some((_, userns)) = options.users else {
            return mount_overlay(at, layers, writable, options.selinux_label);
        };
        // Each layer gets an id-mapped bind mount, so that the shared layers need not be copied and
        // chowned for each pod.
        let userns = File::open(userns)?;
        let id_map = |(index, layer): (usize, &PathBuf)| {
            let point = self.mount_point(&format!("layer-{index}")).map_err(io::Error::other)?;
            fs::create_dir_all(&point)?;
            let tree = open_tree(
                CWD,
                layer,
                OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
            )?;
            sys::map_ids(tree.as_fd(), userns.as_fd())?;
            move_mount(&tree, "", CWD, &point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            Ok(point)
        };
        let id_mapped = layers.iter().enumerate().map(id_map).collect::<io::Result<Vec<_>>>()?;
        mount_overlay(at, &id_mapped, writable, options.selinux_label)?;
        id_mapped.iter().try_for_each(|point| dirs::unmount(point)).map_err(io::Error::other)
    }
}

fn mount_overlay(
    at: &Path,
    layers: &[PathBuf],
    writable: Option<[&Path; 2]>,
    label: Option<&str>,
) -> io::Result<()> {
    let overlay = Overlay::new(layers).selinux_label(label);
    writable.map_or(overlay, |[upper, work]| overlay.writable(upper, work)).mount(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_keeps_its_layout() {
        let root = tempfile::tempdir().unwrap();
        let bundle = Bundle::new(root.path(), "c");
        assert_eq!(bundle.writable_layer(), root.path().join("bundles/c/upper"));
        assert_eq!(bundle.mount_point("m").unwrap(), root.path().join("bundles/c/mounts/m"));
    }
}

//! A container's folder: its spec, its writable layer, and the overlays made of its images.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use cri_api::Result;
use cri_images::Overlay;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_bind, mount_change, move_mount,
    open_tree,
};
use serde_json::Value;

use crate::error::{Cannot, if_present};
use crate::folders::{self, BUNDLES};
use crate::sandbox::Users;
use crate::sys;

/// Holds every mount but the root file system, each directly below it.
const MOUNTS: &str = "mounts";

#[derive(Clone, Debug)]
pub struct Bundle(PathBuf);

/// How an image's files are to appear.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The pod's ids, and its pinned user namespace.
    pub users: Option<(Users, &'a Path)>,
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

    /// A place for a mount that [`remove`](Self::remove) will undo.
    pub fn mount_point(&self, name: &str) -> Result<PathBuf> {
        let mounts = self.0.join(MOUNTS);
        fs::create_dir_all(&mounts).cannot_at("create", &mounts)?;
        Ok(mounts.join(name))
    }

    /// Makes the folder and mounts the root file system from `layers`, the top one first.
    pub fn create(&self, layers: &[PathBuf], view: View<'_>) -> Result<PathBuf> {
        folders::create_for(&self.0, view.users.map(|(users, _)| users))?;
        let (rootfs, upper, work) =
            (self.0.join("rootfs"), self.writable_layer(), self.0.join("work"));
        let mount = || {
            [&rootfs, &upper, &work].into_iter().try_for_each(fs::create_dir)?;
            // The overlay's root takes its owner from the writable layer.
            let (uid, gid) =
                view.users.map_or((0, 0), |(users, _)| (users.uids.root, users.gids.root));
            chown(&upper, Some(uid), Some(gid))?;
            self.overlay(&rootfs, layers, Some([&upper, &work]), view)
        };
        mount().cannot("mount the root file system")?;
        Ok(rootfs)
    }

    /// Mounts an image read-only.
    pub fn mount_volume(&self, name: &str, layers: &[PathBuf], view: View<'_>) -> Result<PathBuf> {
        let volume = self.mount_point(name)?;
        let mount = || {
            fs::create_dir_all(&volume)?;
            self.overlay(&volume, layers, None, view)
        };
        mount().cannot("mount an image volume")?;
        Ok(volume)
    }

    /// Gives a folder a second path, which no mount below the first can change the meaning of.
    pub fn bind(&self, name: &str, folder: &Path) -> Result<PathBuf> {
        let point = self.mount_point(name)?;
        let mount = || {
            fs::create_dir(&point)?;
            mount_bind(folder, &point)?;
            io::Result::Ok(mount_change(&point, MountPropagationFlags::PRIVATE)?)
        };
        mount().cannot_at("mount", &point)?;
        Ok(point)
    }

    pub fn read_spec(&self) -> Result<Value> {
        let file = self.0.join("config.json");
        serde_json::from_slice(&fs::read(&file).cannot_at("read", &file)?).cannot_at("parse", &file)
    }

    /// Replaces a JSON file in one step, and returns its path.
    pub fn write(&self, name: &str, content: &Value) -> Result<PathBuf> {
        let file = self.0.join(name);
        let write = || {
            // Readable by root alone: a spec holds the environment.
            let draft = tempfile::NamedTempFile::new_in(&self.0)?;
            fs::write(&draft, content.to_string())?;
            io::Result::Ok(draft.persist(&file)?)
        };
        write().cannot_at("write", &file)?;
        Ok(file)
    }

    /// Whether the root file system is there. A reboot takes it away.
    pub fn is_mounted(&self) -> bool {
        let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
        device(&self.0.join("rootfs")).is_some_and(|rootfs| Some(rootfs) != device(&self.0))
    }

    pub fn remove(&self) -> Result<()> {
        folders::unmount(&self.0.join("rootfs"))?;
        for entry in if_present(fs::read_dir(self.0.join(MOUNTS)))?.into_iter().flatten() {
            folders::unmount(&entry?.path())?;
        }
        folders::remove(&self.0)
    }

    fn overlay(
        &self,
        at: &Path,
        layers: &[PathBuf],
        writable: Option<[&Path; 2]>,
        view: View<'_>,
    ) -> io::Result<()> {
        let Some((_, userns)) = view.users else {
            return mount_overlay(at, layers, writable, view.selinux_label);
        };
        // Shifted views of the shared layers spare a copy with other owners.
        let userns = File::open(userns)?;
        let shift = |(index, layer): (usize, &PathBuf)| {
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
        let shifted = layers.iter().enumerate().map(shift).collect::<io::Result<Vec<_>>>()?;
        mount_overlay(at, &shifted, writable, view.selinux_label)?;
        shifted.iter().try_for_each(|point| folders::unmount(point)).map_err(io::Error::other)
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

/// Resolves `path` as a process whose root is `root` would: no link in an image can lead out of it.
pub fn resolve_in(root: &Path, path: &str) -> io::Result<PathBuf> {
    let (root, how) = (File::open(root)?, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    let handle: OwnedFd = loop {
        match openat2(
            &root,
            format!("./{path}"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            how,
        ) {
            // The kernel gives up on `..` if anything on the node was renamed or mounted meanwhile.
            Err(Errno::AGAIN) => {}
            opened => break opened?,
        }
    };
    fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_stay_inside_the_image() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("root");
        fs::create_dir_all(root.join("etc")).unwrap();
        std::os::unix::fs::symlink("/etc", root.join("absolute")).unwrap();
        std::os::unix::fs::symlink("../../etc", root.join("relative")).unwrap();
        for path in ["absolute", "/relative", "../../etc"] {
            assert_eq!(resolve_in(&root, path).unwrap(), root.join("etc"), "{path}");
        }
        assert_eq!(resolve_in(&root, "").unwrap(), root);
    }
}

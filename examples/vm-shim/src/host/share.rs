//! The one directory that a machine sees of the node.
//!
//! | In the sandbox's directory | Holds |
//! |---|---|
//! | `points/NAME` | an empty directory or file for each thing that is shared |
//! | `export` | a read-only view of `points`, which virtiofsd serves, with the things mounted on it |
//! | `users/NAME/CONTAINER` | an empty file for each container that uses the thing |
//!
//! The guest can write only inside the mounts that allow it. It cannot add, rename or replace a
//! name in `export`, so no path that the shim mounts on or removes can be a link of its making.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cri_api::{Error, Result};
use cri_server_kit::backend::Sandbox;
use examples_common::{if_present, lock, mount_setattr};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount_change, move_mount,
    open_tree,
};

pub const EXPORT: &str = "export";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Writable,
    /// What is mounted below it stays as it is, as Kubernetes specifies.
    ReadOnly,
    RecursivelyReadOnly,
}

impl Access {
    pub fn new(read_only: bool) -> Self {
        if read_only { Self::ReadOnly } else { Self::Writable }
    }
}

/// All its methods block.
pub struct Share {
    points: PathBuf,
    export: PathBuf,
    users: PathBuf,
    /// Containers of one pod are created and removed in parallel.
    changing: Mutex<()>,
}

impl Share {
    /// The share of a sandbox, whether or not it has been created.
    pub fn of(sandbox: &Sandbox) -> Self {
        let [points, export, users] = ["points", EXPORT, "users"].map(|it| sandbox.dir().join(it));
        Self { points, export, users, changing: Mutex::default() }
    }

    pub fn create(&self) -> io::Result<()> {
        [&self.points, &self.export, &self.users].into_iter().try_for_each(fs::create_dir)?;
        attach(&clone_tree(&self.points, Access::ReadOnly)?, &self.export)?;
        // Later mounts must reach virtiofsd's mount namespace, and no other.
        mount_change(&self.export, MountPropagationFlags::PRIVATE)?;
        Ok(mount_change(&self.export, MountPropagationFlags::SHARED)?)
    }

    /// Shares a directory or file until `container` is released, and returns its path in the guest.
    ///
    /// Containers that ask for the same thing get the same mount. The guest's kernel then knows it
    /// for the same, which sockets, locks and inotify depend on.
    pub fn add(&self, container: &str, source: &Path, access: Access) -> Result<String> {
        let failed = |error: io::Error| Error::from(error).context(format!("sharing {source:?}"));
        let tree = clone_tree(source, access).map_err(failed)?;
        let file = statx(&tree, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::INO);
        let file = file.map_err(io::Error::from)?;
        let kind = FileType::from_raw_mode(file.stx_mode.into());
        if !kind.is_dir() && !kind.is_file() {
            return Err(Error::invalid_argument(format!(
                "{source:?} is a device, socket or pipe of the node, which a virtual machine cannot use"
            )));
        }
        let name =
            format!("{}.{}-{}-{access:?}", file.stx_dev_major, file.stx_dev_minor, file.stx_ino);

        let _changing = lock(&self.changing);
        fs::create_dir_all(self.users.join(&name))?;
        File::create(self.users.join(&name).join(container))?;
        // The file system is asked, because a shim may have been killed between any two steps.
        if !is_mount_point(&self.export.join(&name))? {
            let point = self.points.join(&name);
            if kind.is_dir() { fs::create_dir_all(point) } else { File::create(point).map(drop) }?;
            attach(&tree, &self.export.join(&name)).map_err(failed)?;
        }
        Ok(format!("{}/{name}", vm_shim::SHARE))
    }

    /// Takes away what only `container` used.
    pub fn release(&self, container: &str) -> io::Result<()> {
        let _changing = lock(&self.changing);
        for users in if_present(fs::read_dir(&self.users))?.into_iter().flatten() {
            let users = users?;
            if_present(fs::remove_file(users.path().join(container)))?;
            if fs::read_dir(users.path())?.next().is_none() {
                unmount(&self.export.join(users.file_name()))?;
                let point = self.points.join(users.file_name());
                if_present(if point.is_dir() {
                    fs::remove_dir(point)
                } else {
                    fs::remove_file(point)
                })?;
                fs::remove_dir(users.path())?;
            }
        }
        Ok(())
    }

    /// Takes away everything, however far `create` came.
    pub fn remove(&self) -> io::Result<()> {
        unmount(&self.export)
    }
}

/// Removes the mount at `path` and all below it. There need be none.
pub fn unmount(path: &Path) -> io::Result<()> {
    match rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn is_mount_point(path: &Path) -> io::Result<bool> {
    let file =
        if_present(statx(CWD, path, AtFlags::empty(), StatxFlags::empty()).map_err(Into::into))?;
    Ok(file
        .is_some_and(|file| file.stx_attributes.contains(rustix::fs::StatxAttributes::MOUNT_ROOT)))
}

/// A bind mount of `source` that is attached nowhere yet. It is restricted first, because a later
/// change would not reach virtiofsd's mount namespace.
fn clone_tree(source: &Path, access: Access) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(CWD, source, flags | OpenTreeFlags::AT_RECURSIVE)?;
    restrict(&tree, libc::MOUNT_ATTR_NODEV, true)?;
    if access != Access::Writable {
        restrict(&tree, libc::MOUNT_ATTR_RDONLY, access == Access::RecursivelyReadOnly)?;
    }
    Ok(tree)
}

fn attach(tree: &OwnedFd, at: &Path) -> io::Result<()> {
    Ok(move_mount(tree, "", CWD, at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Sets `attributes` on a mount, and makes it private so that unmounting it leaves its source alone.
fn restrict(tree: &OwnedFd, attributes: u64, recursive: bool) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    mount_setattr(tree, &change, recursive)
}

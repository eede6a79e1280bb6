//! A pod's directory: its pinned namespaces, its `/dev/shm` and the files that its containers
//! share.

pub mod namespaces;

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};

use cri_api::Result;
use cri_server_kit::oci::{PodNamespaces, UserMapping};
use cri_server_kit::pod_files::PodFiles;
use examples_common::if_present;
use rustix::mount::{MountFlags, mount};

use crate::dirs::{self, PODS};
use crate::error::Cannot;

/// Where network namespaces are pinned. Multus and Istio do their CNI work from a pod that mounts
/// only this directory of the node.
const NETNS_DIR: &str = "/var/run/netns";
const PINS: [&str; 5] = ["net", "uts", "ipc", "pid", "user"];

#[derive(Clone, Debug)]
pub struct Pod {
    dir: PathBuf,
    netns: PathBuf,
}

impl Pod {
    pub fn new(root: &Path, id: &str) -> Self {
        Self {
            dir: root.join(PODS).join(id),
            netns: Path::new(NETNS_DIR).join(format!("cni-{id}")),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where a namespace is pinned, or a link to there. `kind` is its name in `/proc/PID/ns`.
    pub fn namespace(&self, kind: &str) -> PathBuf {
        self.dir.join(kind)
    }

    /// The network namespace's path for CNI plugins.
    pub fn netns(&self) -> &Path {
        &self.netns
    }

    pub fn shm(&self) -> PathBuf {
        self.dir.join("shm")
    }

    pub fn files(&self) -> PodFiles {
        PodFiles::new(self.dir.join("etc"))
    }

    pub fn create(&self, own: &PodNamespaces, hostname: &str) -> Result<()> {
        dirs::create_for(&self.dir, own.user)?;
        if own.network {
            fs::create_dir_all(NETNS_DIR).cannot_at("create", NETNS_DIR.as_ref())?;
            symlink(&self.netns, self.namespace("net")).cannot_at("write in", &self.dir)?;
        }
        if own.ipc {
            let shm = self.shm();
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            fs::create_dir(&shm).cannot_at("create", &shm)?;
            mount("shm", &shm, "tmpfs", flags, c"mode=1777,size=65536k")
                .cannot_at("mount", &shm)?;
        }
        namespaces::create(&self.dir, own, hostname)
    }

    /// Lets the root of the pod's user namespace edit the pod's files.
    pub fn chown_files(&self, users: UserMapping) -> Result<()> {
        for file in fs::read_dir(self.dir.join("etc"))? {
            chown(file?.path(), Some(users.uids.root), Some(users.gids.root))?;
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        dirs::unmount(&self.netns)?;
        // Only a warning. If `ip netns` has since bind-mounted the directory over itself, a copy of
        // our mount is hidden below it, and keeps the file busy.
        if let Err(error) = if_present(fs::remove_file(&self.netns)) {
            tracing::warn!(path = %self.netns.display(), %error, "cannot remove a network namespace");
        }
        for kind in PINS {
            dirs::unmount(&self.namespace(kind))?;
        }
        dirs::unmount(&self.shm())?;
        dirs::remove(&self.dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_keeps_its_layout() {
        let pod = Pod::new("/root".as_ref(), "p");
        assert_eq!(pod.namespace("net"), Path::new("/root/pods/p/net"));
        assert_eq!(pod.shm(), Path::new("/root/pods/p/shm"));
    }
}

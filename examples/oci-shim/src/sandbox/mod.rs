//! Pods: pinned namespaces, a network, shared files, and a pause process only for a shared PID
//! namespace.

pub mod namespaces;
mod pause;
mod sharing;
mod sysctl;

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use cri_api::v1::NamespaceMode;
use cri_api::{Error, Result};
use cri_server_kit::backend::{Adopted, Sandbox, SandboxInfo};
use cri_server_kit::pod_files::PodFiles;
use rustix::mount::{MountFlags, mount};

pub use self::sharing::{Sharing, Users};
use crate::backend::Oci;
use crate::error::{Cannot, unblock};
use crate::folders::{self, PODS};

const PINS: [&str; 5] = ["net", "uts", "ipc", "pid", "user"];

/// A pod's folder.
#[derive(Clone, Debug)]
pub struct Pod(PathBuf);

impl Pod {
    pub fn new(root: &Path, id: &str) -> Self {
        Self(root.join(PODS).join(id))
    }

    /// Where a namespace is pinned. `kind` is its name in `/proc/PID/ns`.
    pub fn namespace(&self, kind: &str) -> PathBuf {
        self.0.join(kind)
    }

    pub fn shm(&self) -> PathBuf {
        self.0.join("shm")
    }

    pub fn files(&self) -> PodFiles {
        PodFiles::new(self.0.join("etc"))
    }

    fn create(&self, sharing: &Sharing, hostname: &str) -> Result<()> {
        folders::create_for(&self.0, sharing.users)?;
        if sharing.ipc {
            let shm = self.shm();
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            std::fs::create_dir(&shm).cannot_at("create", &shm)?;
            mount("shm", &shm, "tmpfs", flags, c"mode=1777,size=65536k")
                .cannot_at("mount", &shm)?;
        }
        namespaces::create(self, sharing, hostname)
    }

    /// Lets the root of the pod's user namespace edit the pod's files.
    fn hand_over_files(&self, users: Users) -> Result<()> {
        for file in std::fs::read_dir(self.0.join("etc"))? {
            chown(file?.path(), Some(users.uids.root), Some(users.gids.root))?;
        }
        Ok(())
    }

    fn remove(&self) -> Result<()> {
        PINS.map(|kind| self.namespace(kind))
            .iter()
            .chain([&self.shm()])
            .try_for_each(|path| folders::unmount(path))?;
        folders::remove(&self.0)
    }
}

impl Oci {
    pub fn pod(&self, sandbox: &Sandbox) -> Pod {
        Pod::new(&self.root, sandbox.id())
    }

    pub async fn set_up_pod(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        let (pod, config) = (self.pod(sandbox), sandbox.config());
        let sharing = Sharing::of(config)?;
        let sysctls = sysctl::sysctls(config, &sharing)?;
        self.host.cgroup_of(&config.linux().cgroup_parent, sandbox.id())?;
        if sharing.users.is_some() && !self.handler(sandbox)?.features.user_namespaces {
            return Err(Error::failed_precondition(
                "this OCI runtime or kernel is too old for user namespaces",
            ));
        }
        let (new, hostname) = (pod.clone(), config.hostname.clone());
        unblock(move || new.create(&sharing, &hostname)).await?;

        let network = async {
            match sharing.network {
                true => self.cni.add(sandbox.id(), config, &pod.namespace("net")).await,
                false => Ok(Vec::new()),
            }
        };
        let the_rest = async {
            pod.files().write(config).await?;
            match sharing.pid {
                NamespaceMode::Pod => self.start_pause(sandbox).await,
                _ => Ok(None),
            }
        };
        // Not `try_join`: clean-up must not begin while either is still at work.
        let (ips, pid) = tokio::join!(network, the_rest);
        let mut info = SandboxInfo::new().with_ips(ips?);
        info.pid = pid?;
        // After CNI, because a parameter may belong to an interface.
        unblock(move || {
            sharing.users.map_or(Ok(()), |users| pod.hand_over_files(users))?;
            namespaces::tune(&pod, &sharing, sysctls)
        })
        .await?;
        Ok(info)
    }

    pub async fn pod_is_intact(&self, sandbox: &Sandbox) -> Result<bool> {
        let (pod, sharing) = (self.pod(sandbox), Sharing::of(sandbox.config())?);
        if sharing.pid == NamespaceMode::Pod {
            return Ok(matches!(
                self.keeper.adopt(self.bundle(sandbox.id()).dir()).await?,
                Adopted::Running(_)
            ));
        }
        unblock(move || {
            Ok(namespaces::kinds(&sharing)
                .all(|(kind, _)| namespaces::is_pinned(&pod.namespace(kind))))
        })
        .await
    }

    pub async fn wait_for_pause(&self, sandbox: &Sandbox) -> Result<()> {
        if sandbox.namespaces().pid != NamespaceMode::Pod {
            return std::future::pending().await;
        }
        self.keeper.wait(self.bundle(sandbox.id()).dir()).await.map(drop)
    }

    pub async fn tear_down_pod(&self, sandbox: &Sandbox) -> Result<()> {
        let (pause, network) = tokio::join!(self.destroy(sandbox.id()), self.cni.del(sandbox.id()));
        pause.and(network)?;
        let pod = self.pod(sandbox);
        unblock(move || pod.remove()).await
    }
}

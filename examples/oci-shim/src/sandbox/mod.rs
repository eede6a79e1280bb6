//! Sandboxes: pinned namespaces, a network, shared files, and a pause process only for a shared PID
//! namespace.

mod pause;

use std::sync::Arc;

use cri_api::v1::NamespaceMode;
use cri_api::{Error, Result};
use cri_server_kit::backend::{Adopted, Sandbox, SandboxInfo};
use cri_server_kit::cni::Cni;
use cri_server_kit::oci::{PodNamespaces, Sysctl};
use examples_common::unblock;

use crate::container::Containers;
use crate::pod::namespaces;

pub struct Sandboxes {
    pub containers: Arc<Containers>,
    pub cni: Cni,
    pub pause_image: String,
}

impl Sandboxes {
    pub async fn run(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        let config = sandbox.config();
        let own = PodNamespaces::of(config)?;
        let sysctls = Sysctl::of(config)?;
        self.containers.host.cgroups_path(config, sandbox.id())?;
        if own.user.is_some() && !self.containers.handlers.of(sandbox)?.features.user_namespaces {
            return Err(Error::failed_precondition(
                "this OCI runtime or kernel is too old for user namespaces",
            ));
        }
        let pod = self.containers.pod(sandbox);
        let new = pod.clone();
        let hostname = config.hostname.clone();
        unblock(move || new.create(&own, &hostname)).await?;

        let network = async {
            match own.network {
                true => self.cni.add(sandbox.id(), config, pod.netns()).await,
                false => Ok(Vec::new()),
            }
        };
        let the_rest = async {
            pod.files().write(config).await?;
            match own.pid {
                NamespaceMode::Pod => {
                    pause::start(&self.containers, &self.pause_image, sandbox).await
                }
                _ => Ok(None),
            }
        };
        // Not `try_join`: clean-up must not begin while either is still at work.
        let (ips, pid) = tokio::join!(network, the_rest);
        let mut info = SandboxInfo::new().with_ips(ips?);
        info.pid = pid?;
        // After CNI, because a parameter may belong to an interface.
        unblock(move || {
            own.user.map_or(Ok(()), |users| pod.chown_files(users))?;
            namespaces::apply_sysctls(pod.dir(), &own, sysctls)
        })
        .await?;
        Ok(info)
    }

    pub async fn is_intact(&self, sandbox: &Sandbox) -> Result<bool> {
        let own = PodNamespaces::of(sandbox.config())?;
        if own.pid == NamespaceMode::Pod {
            return Ok(matches!(self.containers.adopt(sandbox.id()).await?, Adopted::Running(_)));
        }
        let pod = self.containers.pod(sandbox);
        unblock(move || Ok(namespaces::are_pinned(pod.dir(), &own))).await
    }

    /// Only a sandbox with a pause process can die.
    pub async fn wait(&self, sandbox: &Sandbox) -> Result<()> {
        if sandbox.namespaces().pid != NamespaceMode::Pod {
            return std::future::pending().await;
        }
        let bundle = self.containers.bundle(sandbox.id());
        self.containers.keeper.wait(bundle.dir()).await.map(drop)
    }

    pub async fn stop(&self, sandbox: &Sandbox) -> Result<()> {
        let id = sandbox.id();
        let (pause, network) = tokio::join!(self.containers.destroy(id), self.cni.del(id));
        pause.and(network)?;
        let pod = self.containers.pod(sandbox);
        unblock(move || pod.remove()).await
    }
}

//! The first process of a shared PID namespace. The namespace ends with it.

use cri_api::Result;
use cri_api::v1::{
    Capability, ContainerConfig, LinuxContainerConfig, LinuxContainerResources,
    LinuxContainerSecurityContext, NamespaceMode, NamespaceOption,
};
use cri_server_kit::backend::Sandbox;

use super::namespaces;
use crate::backend::Oci;
use crate::container::Recipe;
use crate::error::unblock;

/// Killing it frees nothing and takes the whole pod along.
const OOM_SCORE: i64 = -998;
const MINIMUM_CPU_SHARES: i64 = 2;

impl Oci {
    /// Runs the pause image as a container, because the pod's processes can see into it, and
    /// returns its pid.
    pub(super) async fn start_pause(&self, sandbox: &Sandbox) -> Result<Option<u32>> {
        let id = sandbox.id();
        let image = match self.images.lease(id, &self.pause_image).await {
            Err(error) if error.is_not_found() => {
                let pulled = self.images.pull(&self.pause_image).await;
                let pulled = pulled.map_err(|error| error.context("pulling the pause image"))?;
                self.images.lease(id, &pulled.id).await?
            }
            leased => leased?,
        };
        let pod = sandbox.config().linux().security_context();
        let mut security = LinuxContainerSecurityContext::new()
            .with_namespace_options(NamespaceOption::new().with_pid(NamespaceMode::Container))
            .with_capabilities(Capability::new().with_drop_capabilities(["ALL"]))
            .with_readonly_rootfs(true)
            .with_no_new_privs(true);
        (security.seccomp, security.apparmor) = (pod.seccomp.clone(), pod.apparmor.clone());
        security.run_as_user = pod.run_as_user.clone();
        // A pod may name only a group, and leave the user to each image.
        security.run_as_group = pod.run_as_group.clone().filter(|_| pod.run_as_user.is_some());
        let resources = LinuxContainerResources::new()
            .with_oom_score_adj(OOM_SCORE)
            .with_cpu_shares(MINIMUM_CPU_SHARES);
        let linux =
            LinuxContainerConfig::new().with_security_context(security).with_resources(resources);
        let config = ContainerConfig::new().with_linux(linux);
        let recipe = Recipe {
            id: id.to_string(),
            config: config.clone(),
            command: [&image.config.entrypoint[..], &image.config.cmd].concat(),
            env: Vec::new(),
            working_dir: image.config.working_dir.clone(),
            mounts: Vec::new(),
            target: None,
            image,
        };
        self.prepare(sandbox, recipe).await?;
        let pid = self.launch(sandbox, id, &config, None).await?.process.pid();
        if let Some(pid) = pid {
            let pin = self.pod(sandbox).namespace("pid");
            unblock(move || namespaces::pin(format!("/proc/{pid}/ns/pid").as_ref(), &pin)).await?;
        }
        Ok(pid)
    }
}

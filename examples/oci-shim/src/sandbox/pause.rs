//! The first process of a shared PID namespace. The namespace ends with it.

use cri_api::Result;
use cri_api::v1::{
    Capability, ContainerConfig, LinuxContainerConfig, LinuxContainerResources,
    LinuxContainerSecurityContext, NamespaceMode, NamespaceOption,
};
use cri_server_kit::backend::{ImageDefaults, Sandbox};
use examples_common::unblock;

use crate::container::{BundleInput, Containers};
use crate::pod::namespaces;

/// containerd's `defaultSandboxOOMAdj`. Killing the pause process would free no memory, and would
/// end the whole pod.
const OOM_SCORE: i64 = -998;
/// containerd's `DefaultSandboxCPUshares`.
const MINIMUM_CPU_SHARES: i64 = 2;

/// Runs the pause image and returns its pid. It runs as a confined container, because the pod's
/// processes share its PID namespace and can reach its files through `/proc`.
pub async fn start(containers: &Containers, name: &str, sandbox: &Sandbox) -> Result<Option<u32>> {
    let id = sandbox.id();
    let images = &containers.images;
    let image = match images.lease(id, name).await {
        Err(error) if error.is_not_found() => {
            let pulled = images.pull(name).await;
            let pulled = pulled.map_err(|error| error.context("pulling the pause image"))?;
            images.lease(id, &pulled.id).await?
        }
        leased => leased?,
    };
    let defaults = &ImageDefaults::from(image.config.clone());
    let config = &config(sandbox);
    let input = BundleInput { id, config, image, defaults, pod_files: Vec::new(), target: None };
    containers.prepare(sandbox, input).await?;
    let pid = containers.launch(sandbox, id, config, None).await?.process.pid();
    if let Some(pid) = pid {
        let pin = containers.pod(sandbox).namespace("pid");
        unblock(move || namespaces::pin(format!("/proc/{pid}/ns/pid").as_ref(), &pin)).await?;
    }
    Ok(pid)
}

fn config(sandbox: &Sandbox) -> ContainerConfig {
    let pod = sandbox.config().linux().security_context();
    let mut security = LinuxContainerSecurityContext::new()
        .with_namespace_options(NamespaceOption::new().with_pid(NamespaceMode::Container))
        .with_capabilities(Capability::new().with_drop_capabilities(["ALL"]))
        .with_readonly_rootfs(true)
        .with_no_new_privs(true);
    security.seccomp = pod.seccomp.clone();
    security.apparmor = pod.apparmor.clone();
    security.run_as_user = pod.run_as_user.clone();
    // A pod may set a group and no user, which a container's config cannot. The group is then left
    // out.
    security.run_as_group = pod.run_as_group.clone().filter(|_| pod.run_as_user.is_some());
    let resources = LinuxContainerResources::new()
        .with_oom_score_adj(OOM_SCORE)
        .with_cpu_shares(MINIMUM_CPU_SHARES);
    let linux = LinuxContainerConfig::new().with_security_context(security);
    ContainerConfig::new().with_linux(linux.with_resources(resources))
}

//! A lab with the shim in it, and the check that nothing is left behind.

use std::time::Duration;

use cri_api::v1::{
    ContainerConfig, ContainerMetadata, LinuxContainerConfig, LinuxContainerSecurityContext,
    LinuxPodSandboxConfig, LinuxSandboxSecurityContext, NamespaceMode, NamespaceOption,
    PodSandboxConfig, PodSandboxMetadata,
};
use cri_api::{ContainerId, Result, SandboxId};
use cri_client::Client;
use cri_e2e::{Daemon, REGISTRY, eventually, hide_cgroup_v2, keeper_pid, oci_shim_leftovers, sh};

pub const BUSYBOX: &str = "busybox:1.36";

pub struct Node {
    pub shim: Daemon,
    pub cri: Client,
}

pub struct Pod {
    pub cri: Client,
    pub id: SandboxId,
    pub config: PodSandboxConfig,
}

impl Node {
    pub async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    pub async fn with_flags(flags: &[&str]) -> Self {
        let node = Self::launch(&[&["--registry-mirror", REGISTRY], flags].concat()).await;
        node.cri.pull(BUSYBOX).await.unwrap();
        node
    }

    pub async fn mirroring(registry: &str) -> Self {
        Self::launch(&["--registry-mirror", registry]).await
    }

    async fn launch(flags: &[&str]) -> Self {
        hide_cgroup_v2().await;
        let shim = Daemon::shim("oci-shim", flags).await;
        let cri = Client::connect(shim.socket()).await.unwrap();
        Self { shim, cri }
    }

    pub async fn run(&self, config: PodSandboxConfig, handler: &str) -> Result<Pod> {
        let id = self.cri.run_sandbox(config.clone(), handler).await?;
        Ok(Pod { cri: self.cri.clone(), id, config })
    }

    pub async fn remove_pods(&self) {
        let pods = self.cri.sandboxes().await.unwrap();
        futures::future::try_join_all(pods.iter().map(|pod| self.cri.remove_sandbox(&pod.id)))
            .await
            .unwrap();
    }

    /// A network namespace that still existed would keep its veth.
    pub async fn assert_clean(&self) {
        eventually("nothing to be left", async || match oci_shim_leftovers().await {
            left if left.is_empty() => Ok(()),
            left => Err(left),
        })
        .await;
    }
}

impl Pod {
    pub async fn create(&self, config: ContainerConfig) -> Result<ContainerId> {
        self.cri.create_container(&self.id, config, self.config.clone()).await
    }

    pub async fn start(&self, config: ContainerConfig) -> ContainerId {
        let id = self.create(config).await.unwrap();
        self.cri.start_container(&id).await.unwrap();
        id
    }

    /// Runs a script that must succeed in a container, and returns its output.
    pub async fn exec(&self, container: &ContainerId, script: &str) -> String {
        let output = self
            .cri
            .exec_sync(container, ["sh", "-ec", script], Some(Duration::from_secs(60)))
            .await
            .unwrap();
        assert_eq!(output.exit_code, 0, "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    /// The text of each record in a container's log.
    pub fn log(&self, name: &str) -> Vec<String> {
        let log =
            std::fs::read_to_string(format!("{}/{name}.log", self.config.log_directory)).unwrap();
        // The last one may be half written.
        let whole = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.filter_map(|record| record.splitn(4, ' ').nth(3)).map(Into::into).collect()
    }
}

/// The guardian first, or it would start another keeper.
pub async fn kill_keeper_and_guardian() {
    let keeper = keeper_pid().await;
    sh(&format!("kill -9 $(ps -o ppid= {keeper}) {keeper}")).await;
}

/// As the kubelet asks for by default: a PID namespace for each container.
pub fn separate_pids() -> NamespaceOption {
    NamespaceOption::new().with_pid(NamespaceMode::Container)
}

pub fn pod(name: &str, namespaces: NamespaceOption) -> PodSandboxConfig {
    let security = LinuxSandboxSecurityContext::new().with_namespace_options(namespaces);
    PodSandboxConfig::new()
        .with_metadata(
            PodSandboxMetadata::new().with_name(name).with_namespace("test").with_uid(name),
        )
        .with_hostname(name)
        .with_log_directory(format!("/var/log/pods/{name}"))
        .with_linux(LinuxPodSandboxConfig::new().with_security_context(security))
}

pub fn container(name: &str, script: &str) -> ContainerConfig {
    ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name(name))
        .with_image(BUSYBOX)
        .with_command(["sh", "-c", script])
        .with_log_path(format!("{name}.log"))
}

pub fn secured(
    config: ContainerConfig,
    security: LinuxContainerSecurityContext,
) -> ContainerConfig {
    config.with_linux(LinuxContainerConfig::new().with_security_context(security))
}

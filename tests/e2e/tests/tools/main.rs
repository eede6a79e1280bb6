//! `cri-node`, its shipper and the `cri` command, on containerd and `oci-shim`.

mod command;
mod index;
mod shipper;

use cri_client::v1::{ContainerConfig, ContainerMetadata, PodSandboxConfig, PodSandboxMetadata};
use cri_client::{Client, ContainerId, SandboxId};
use cri_e2e::{Containerd, Daemon, REGISTRY, eventually};

const IMAGE: &str = "busybox:1.36";

struct Node {
    runtime: Daemon,
    cri: Client,
}

impl Node {
    async fn containerd() -> Self {
        Self::on(Daemon::containerd(Containerd::V2).await).await
    }

    async fn oci_shim() -> Self {
        Self::on(Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await).await
    }

    async fn on(runtime: Daemon) -> Self {
        let cri = eventually("the runtime", async || Client::connect(runtime.socket()).await).await;
        cri.pull(IMAGE).await.unwrap();
        Self { runtime, cri }
    }

    async fn pod(&self, name: &str) -> (SandboxId, PodSandboxConfig) {
        let metadata =
            PodSandboxMetadata::new().with_name(name).with_namespace("test").with_uid(name);
        let config = PodSandboxConfig::new().with_metadata(metadata).with_labels([("app", name)]);
        let config = config.with_log_directory(format!("/var/log/pods/{name}"));
        (self.cri.run_sandbox(config.clone(), "").await.unwrap(), config)
    }

    async fn start(
        &self,
        pod: &(SandboxId, PodSandboxConfig),
        config: ContainerConfig,
    ) -> ContainerId {
        let id = self.cri.create_container(&pod.0, config, pod.1.clone()).await.unwrap();
        self.cri.start_container(&id).await.unwrap();
        id
    }
}

fn container(name: &str, attempt: u32, script: &str) -> ContainerConfig {
    ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name(name).with_attempt(attempt))
        .with_image(IMAGE)
        .with_command(["sh", "-c", script])
        .with_log_path(format!("{name}-{attempt}.log"))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn shipper_on_containerd() {
    shipper::delivers_each_line_once(&Node::containerd().await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn shipper_on_oci_shim() {
    shipper::delivers_each_line_once(&Node::oci_shim().await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn index_and_command_on_containerd() {
    let node = Node::containerd().await;
    index::knows_each_process(&node).await;
    command::does_each_job(&node).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn index_and_command_on_oci_shim() {
    let node = Node::oci_shim().await;
    index::knows_each_process(&node).await;
    command::does_each_job(&node).await;
}

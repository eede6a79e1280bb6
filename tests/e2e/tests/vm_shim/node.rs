//! A lab with the shim in it, and the check that nothing is left behind.

use std::time::Duration;

use cri_api::v1::{
    ContainerConfig, ContainerMetadata, PodSandboxConfig, PodSandboxMetadata, PodSandboxState,
};
use cri_api::{ContainerId, Result, SandboxId};
use cri_client::Client;
use cri_e2e::{Daemon, REGISTRY, SCRATCH, eventually, eventually_within, make_vm_image, sh};

pub const BUSYBOX: &str = "busybox:1.36";
/// For a step inside an emulated machine on a busy node.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub struct Node {
    pub shim: Daemon,
    pub cri: Client,
}

pub struct Pod {
    pub cri: Client,
    pub id: SandboxId,
    config: PodSandboxConfig,
}

impl Node {
    pub async fn start(flags: &[&str]) -> Self {
        let kernel = make_vm_image().await;
        let usual = ["--registry-mirror", REGISTRY, "--kernel", &kernel, "--accel", "tcg"];
        let shim = Daemon::shim("vm-shim", &[&usual, flags].concat()).await;
        let cri = Client::connect(shim.socket()).await.unwrap();
        cri.pull(BUSYBOX).await.unwrap();
        Self { shim, cri }
    }

    pub async fn run(&self, config: PodSandboxConfig) -> Result<Pod> {
        let id = self.cri.run_sandbox(config.clone(), "").await?;
        Ok(Pod { cri: self.cri.clone(), id, config })
    }

    /// Removes every pod, and checks that no process, mount, device, cgroup, lease or file stays.
    pub async fn assert_removable(&self) {
        for pod in self.cri.sandboxes().await.unwrap() {
            self.cri.remove_sandbox(&pod.id).await.unwrap();
        }
        let script = format!(
            r#"set +e
            pgrep --list-name --runstates R,S,D,T '^(qemu-system|virtiofsd)'
            grep -e /vm-shim/ -e /netns/ /proc/self/mountinfo
            ip -oneline link show type veth
            find /sys/fs/cgroup -regextype egrep -regex '.*/[0-9a-f]{{64}}'
            find /var/lib/cni -name '10.88.*'
            find /run/netns {SCRATCH}/vm-shim/{{cni,images/leases,sandboxes,containers}} -mindepth 1 ! -name .cache
            true"#
        );
        eventually("nothing to be left", async || match sh(&script).await {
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
        let output = self.cri.exec(container, ["sh", "-ec", script]).output().await.unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub async fn is_ready(&self) -> bool {
        self.cri.sandbox_status(&self.id).await.unwrap().state == PodSandboxState::Ready
    }

    pub async fn until_not_ready(&self) {
        eventually_within(PATIENCE, "the sandbox to be not ready", async || !self.is_ready().await)
            .await;
    }

    /// The process id of its `qemu-system` or its `virtiofsd`.
    pub async fn process(&self, name: &str) -> String {
        sh(&format!("pgrep ^{name} | grep -xFf <(cat $(find /sys/fs/cgroup -path '*/{}/cgroup.procs')) | head -n 1", self.id)).await
    }

    pub fn log_path(&self, name: &str) -> String {
        format!("{}/{name}.log", self.config.log_directory)
    }
}

pub fn pod(name: &str) -> PodSandboxConfig {
    let metadata = PodSandboxMetadata::new().with_name(name).with_namespace("test").with_uid(name);
    let config = PodSandboxConfig::new().with_metadata(metadata).with_hostname(name);
    config.with_log_directory(format!("/var/log/pods/{name}"))
}

pub fn container(name: &str, script: &str) -> ContainerConfig {
    let config = ContainerConfig::new().with_metadata(ContainerMetadata::new().with_name(name));
    config
        .with_image(BUSYBOX)
        .with_command(["sh", "-c", script])
        .with_log_path(format!("{name}.log"))
}

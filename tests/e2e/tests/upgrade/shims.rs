//! Each shim, upgraded under a pod that has a container in every state.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use cri_api::v1::*;
use cri_api::{ContainerId, SandboxId};
use cri_client::Client;
use cri_e2e::{Daemon, REGISTRY, eventually, hide_cgroup_v2, oci_runtime_of, oci_shim_leftovers};

use crate::{
    BUSYBOX, GATE, GATES, exec, images, lines, open_gate, stop_registry, until_counted, until_gone,
};

#[tokio::test]
#[ignore = "needs the lab"]
async fn oci_shim() {
    // So that the default runtime changes from runc to crun with the upgrade.
    hide_cgroup_v2().await;
    let shim = Daemon::released_shim("oci-shim", &["--registry-mirror", REGISTRY]).await;
    upgrade(shim, BUSYBOX, Parent::Monitor).await;
    eventually("nothing to be left", async || match oci_shim_leftovers().await {
        left if left.is_empty() => Ok(()),
        left => Err(left),
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn docker_shim() {
    Daemon::docker().await;
    let shim = Daemon::released_shim("docker-shim", &["--registry-mirror", REGISTRY]).await;
    upgrade(shim, BUSYBOX, Parent::Monitor).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn process_shim() {
    upgrade(Daemon::released_shim("process-shim", &[]).await, "host", Parent::Shim).await;
}

/// Whose children the containers are.
#[derive(PartialEq)]
enum Parent {
    /// A process that outlives the shim: the keeper, or Docker.
    Monitor,
    /// The old shim itself. Exit codes die with it, and it left nobody to hold the pipes of a
    /// container that ends before the new shim has opened them.
    Shim,
}

async fn upgrade(mut shim: Daemon, image: &'static str, parent: Parent) {
    let adopted_code = |code| Some(if parent == Parent::Monitor { code } else { 255 });
    let quitter_lines = if parent == Parent::Monitor { 2 } else { 1 };
    fs::create_dir(GATES).unwrap();
    let cri = Client::connect(shim.socket()).await.unwrap();
    cri.pull(image).await.unwrap();
    let pod = Pod::run(&cri, "old", image).await;
    let count = "trap 'echo last; exit 5' TERM; echo mine >kept
        seq 1000; gate down; seq 1001 2000; gate up; seq 2001 3000; gate never";
    let counter = pod.start("counter", count).await;
    let finished = pod.start("finished", "echo 1; exit 7").await;
    let quit = format!("echo 1; gate down; seq 2 {quitter_lines}; exit 42");
    let quitter = pod.start("quitter", &quit).await;
    let created = pod.create("created", "echo 1; exit 8").await;
    let finished_before = cri.wait_for_exit(&finished).await.unwrap();
    until_counted(&pod.log("counter"), 1000).await;
    until_counted(&pod.log("quitter"), 1).await;
    let sandbox_before = cri.sandbox_status(&pod.id).await.unwrap();
    let counter_before = cri.container_status(&counter).await.unwrap();
    let counter_pid = cri.container_pid(&counter).await.unwrap();
    let quitter_pid = cri.container_pid(&quitter).await.unwrap();
    let images_before = images(&cri).await;

    shim.kill().await;
    stop_registry().await;
    open_gate("down");
    until_gone(quitter_pid).await;
    shim.upgrade().await;
    open_gate("up");

    // What was there is as it was.
    let sandbox = eventually("the shim", async || cri.sandbox_status(&pod.id).await).await;
    assert_eq!((sandbox.state, sandbox.ips), (PodSandboxState::Ready, sandbox_before.ips));
    assert_eq!(images(&cri).await, images_before);
    let status = cri.container_status(&counter).await.unwrap();
    assert_eq!(status.state, ContainerState::Running);
    assert_eq!(status.started_at, counter_before.started_at);
    assert_eq!(cri.container_pid(&counter).await.unwrap(), counter_pid);
    let status = cri.container_status(&finished).await.unwrap();
    assert_eq!((status.exit_code, status.finished_at), (Some(7), finished_before.finished_at));
    assert_eq!(cri.wait_for_exit(&quitter).await.unwrap().exit_code, adopted_code(42));
    until_counted(&pod.log("finished"), 1).await;
    until_counted(&pod.log("quitter"), quitter_lines).await;
    until_counted(&pod.log("counter"), 3000).await;

    // An old container can be entered, have its log rotated, and be stopped.
    assert_eq!(exec(&cri, &counter, "cat kept").await, "mine");
    let output = cri.exec(&counter, ["sh", "-c", "echo hi; exit 3"]).output().await.unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (3, &b"hi\n"[..]));
    fs::rename(pod.log("counter"), pod.log("rotated")).unwrap();
    cri.reopen_container_log(&counter).await.unwrap();

    // New containers start, in the old pod and in a new one, while the old ones still run.
    cri.start_container(&created).await.unwrap();
    let added = pod.start("added", "echo 1; exit 9").await;
    let new_pod = Pod::run(&cri, "new", image).await;
    let fresh = new_pod.start("fresh", "echo 1; exit 10").await;
    if shim.name() == "oci-shim" {
        let runtimes = [&counter, &created, &added, &fresh].map(|id| oci_runtime_of(id));
        assert_eq!(runtimes, ["runc", "crun", "crun", "crun"]);
        let limit = LinuxContainerResources::new().with_memory_limit_in_bytes(64 << 20);
        cri.update_container_resources(&counter, limit).await.unwrap();
        let script = "cat /sys/fs/cgroup/memory/memory.limit_in_bytes";
        assert_eq!(exec(&cri, &counter, script).await, (64 << 20).to_string());
    }
    for (id, log, code) in [
        (created, pod.log("created"), 8),
        (added, pod.log("added"), 9),
        (fresh, new_pod.log("fresh"), 10),
    ] {
        assert_eq!(cri.wait_for_exit(&id).await.unwrap().exit_code, Some(code));
        assert_eq!(lines(&log), ["1"]);
    }

    cri.stop_container(&counter, Duration::from_secs(60)).await.unwrap();
    assert_eq!(cri.container_status(&counter).await.unwrap().exit_code, adopted_code(5));
    assert_eq!(lines(&pod.log("counter")), ["last"]);
    cri.remove_sandbox(&pod.id).await.unwrap();
    cri.remove_sandbox(&new_pod.id).await.unwrap();
    assert!(cri.containers().await.unwrap().is_empty());
}

struct Pod {
    cri: Client,
    id: SandboxId,
    config: PodSandboxConfig,
    image: &'static str,
}

impl Pod {
    async fn run(cri: &Client, name: &str, image: &'static str) -> Self {
        let metadata = PodSandboxMetadata::new().with_name(name).with_namespace("n").with_uid(name);
        let config = PodSandboxConfig::new()
            .with_metadata(metadata)
            .with_hostname(name)
            .with_log_directory(format!("/var/log/pods/{name}"));
        let id = cri.run_sandbox(config.clone(), "").await.unwrap();
        Self { cri: cri.clone(), id, config, image }
    }

    async fn create(&self, name: &str, script: &str) -> ContainerId {
        let config = ContainerConfig::new()
            .with_metadata(ContainerMetadata::new().with_name(name))
            .with_image(self.image)
            .with_command(["sh", "-c", &format!("{GATE}; {script}")])
            .with_mounts([Mount::new().with_host_path(GATES).with_container_path(GATES)])
            .with_log_path(format!("{name}.log"));
        self.cri.create_container(&self.id, config, self.config.clone()).await.unwrap()
    }

    async fn start(&self, name: &str, script: &str) -> ContainerId {
        let id = self.create(name, script).await;
        self.cri.start_container(&id).await.unwrap();
        id
    }

    fn log(&self, name: &str) -> PathBuf {
        format!("{}/{name}.log", self.config.log_directory).into()
    }
}

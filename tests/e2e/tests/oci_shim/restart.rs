//! Containers outlive the shim, and even the keeper.

use std::path::Path;

use cri_api::v1::{ContainerState, Mount, NamespaceOption, PodSandboxState};
use cri_e2e::{eventually, sh};

use crate::node::{BUSYBOX, Node, container, pod, separate_pids};

/// Far more than a pipe holds.
const LINES: usize = 200_000;

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_lost_while_the_shim_is_dead() {
    let mut node = Node::start().await;
    let plain = node.run(pod("plain", separate_pids()), "").await.unwrap();
    let shared = node.run(pod("shared", NamespaceOption::new()), "").await.unwrap();
    let gated = |name: &str, script: &str| {
        let script = format!("until [ -e /gate/{name} ]; do sleep 0.05; done; {script}");
        container(name, &script)
            .with_mounts([Mount::new().with_host_path("/run/gate").with_container_path("/gate")])
    };
    let burst = plain.start(gated("burst", &format!("seq {LINES}; exit 42"))).await;
    let counter = shared
        .start(gated("counter", "i=0; while true; do echo $((i += 1)); sleep 0.01; done"))
        .await;
    let waiting = plain.create(container("waiting", "cat /etc/hostname")).await.unwrap();
    let burst_process = format!("/proc/{}", node.cri.container_pid(&burst).await.unwrap());
    let exec = node.cri.exec(&counter, ["sleep", "603"]).await.unwrap();
    let execs = async || sh("pgrep --count --full '^sleep 603' || true").await;
    eventually("the exec", async || execs().await == "1").await;
    let before = node.cri.sandbox_status(&plain.id).await.unwrap();
    node.cri.remove_image(BUSYBOX).await.unwrap();

    node.shim.kill().await;
    sh("touch /run/gate/burst /run/gate/counter").await;
    eventually("the burst to end", async || !Path::new(&burst_process).exists()).await;
    eventually("the exec to end with its client", async || execs().await == "0").await;
    drop(exec);
    node.shim.start_again().await;

    let after = eventually("the shim", async || node.cri.sandbox_status(&plain.id).await).await;
    assert_eq!((after.state, after.ips), (PodSandboxState::Ready, before.ips));
    assert_eq!(node.cri.wait_for_exit(&burst).await.unwrap().exit_code, Some(42));
    assert_eq!(count(plain.log("burst")), LINES);
    node.cri.start_container(&waiting).await.unwrap();
    node.cri.wait_for_exit(&waiting).await.unwrap();
    assert_eq!(plain.log("waiting"), ["plain"], "it runs although its image was removed");

    // A new keeper takes over the pipes.
    eventually("the counter", async || count(shared.log("counter")) > 0).await;
    sh(&format!("kill -9 {}", cri_e2e::keeper_pid().await)).await;
    let logged = shared.log("counter").len();
    eventually("logging to resume", async || shared.log("counter").len() > logged + 20).await;
    assert_eq!(shared.exec(&counter, "hostname").await, "shared");
    assert_eq!(node.cri.container_status(&counter).await.unwrap().state, ContainerState::Running);
    assert_eq!(node.cri.sandbox_status(&shared.id).await.unwrap().state, PodSandboxState::Ready);
    node.cri.stop_sandbox(&shared.id).await.unwrap();
    assert_eq!(node.cri.container_status(&counter).await.unwrap().exit_code, Some(137));
    assert!(count(shared.log("counter")) > logged);

    node.remove_pods().await;
    node.assert_clean().await;
    assert_eq!(node.shim.terminate().await, Some(0));
    eventually("the idle keeper to end", async || {
        sh("pgrep --count --exact 'oci-keeper|oci-guardian' || true").await == "0"
    })
    .await;
}

/// Checks that the lines count up from one with none missing, and returns how many there are.
fn count(lines: Vec<String>) -> usize {
    assert_eq!(lines.iter().zip(1..).find(|(line, number)| line.parse() != Ok(*number)), None);
    lines.len()
}

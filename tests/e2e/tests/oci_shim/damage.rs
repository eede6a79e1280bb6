//! Hostile workloads, damaged records and reboots leave nothing that cannot be removed.

use cri_api::v1::{ContainerState, NamespaceMode, PodSandboxState};
use cri_e2e::{SCRATCH, eventually, sh};

use crate::node::{Node, container, kill_keeper_and_guardian, pod, separate_pids};

/// Nests 15,000 directories. No path may be that long, so the tree is moved into each new part.
const NEST: &str = "p=$(yes d/ | head -n 1000 | tr -d '\n'); mkdir /tree
    for i in $(seq 15); do mkdir -p /new/$p && mv /tree /new/$p && mv /new /tree || exit; done
    echo nested; exec sleep 600";

#[tokio::test]
#[ignore = "needs the lab"]
async fn every_container_can_be_removed() {
    let mut node = Node::start().await;
    let pod = node.run(pod("damaged", separate_pids()), "").await.unwrap();
    let deep = pod.start(container("deep", NEST)).await;
    eventually("the directories", async || pod.log("deep") == ["nested"]).await;
    eventually("the directories to be counted", async || {
        let stats = node.cri.container_stats(&deep).await.unwrap();
        stats.writable_layer().inodes_used().value > 15_000
    })
    .await;

    let damages =
        ["truncate -s 100", "truncate -s 0", "rm", r#"sed -i 's/"id":"/&x/; s/"birth":"/&x/'"#];
    let mut damaged = Vec::new();
    for (index, damage) in damages.iter().enumerate() {
        damaged.push((damage, pod.start(container(&format!("c{index}"), "exec sleep 604")).await));
    }
    node.shim.kill().await;
    kill_keeper_and_guardian().await;
    for (damage, id) in &damaged {
        sh(&format!("{damage} {SCRATCH}/oci-shim/bundles/{id}/keeper.json")).await;
    }
    node.shim.start_again().await;

    for (damage, id) in &damaged {
        let status = eventually("the shim", async || node.cri.container_status(id).await).await;
        assert_ne!(status.state, ContainerState::Running, "{damage}");
        // As the kubelet does with a container whose state is unknown.
        if status.state == ContainerState::Unknown {
            node.cri.stop_container(id, std::time::Duration::ZERO).await.unwrap();
        }
    }
    assert_eq!(sh("pgrep --count --full '^sleep 604' || true").await, "0");
    assert_eq!(pod.exec(&deep, "echo alive").await, "alive");
    node.remove_pods().await;
    node.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pod_on_the_nodes_namespaces_is_not_ready_after_a_reboot() {
    let mut node = Node::start().await;
    let shared = separate_pids().with_network(NamespaceMode::Node).with_ipc(NamespaceMode::Node);
    let pod = node.run(pod("on-node", shared), "").await.unwrap();
    let state =
        async || eventually("the shim", async || pod.cri.sandbox_status(&pod.id).await).await.state;
    node.shim.crash_and_restart().await;
    assert_eq!(state().await, PodSandboxState::Ready);

    sh("echo another >/run/lab/boot; mount --bind /run/lab/boot /proc/sys/kernel/random/boot_id")
        .await;
    node.shim.crash_and_restart().await;
    assert_eq!(state().await, PodSandboxState::NotReady);
    node.remove_pods().await;
    node.assert_clean().await;
}

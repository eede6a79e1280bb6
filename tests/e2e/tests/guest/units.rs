//! Stopping, restarting and killing the units.

use cri_e2e::{eventually_within, keeper_pid, oci_runtime_of, sh};
use futures::TryStreamExt;
use serde_json::json;

use crate::node::{BUSYBOX, Node, PATIENCE, app};

#[tokio::test]
#[ignore = "needs the guest"]
async fn pods_outlive_restarts() {
    let node = Node::start().await;
    let counter = "i=0; while true; do echo $i; i=$((i + 1)); sleep 1; done";
    node.add_pod("counter", json!({ "containers": [app(counter)] }));
    let script = "trap 'echo bye; exit 42' USR1; touch /armed; sleep 1000 & wait";
    let job = node.cri.run(BUSYBOX).host_network().command(["sh", "-c", script]).await.unwrap();
    let job_pid = node.cri.container_pid(&job.container_id).await.unwrap();
    let armed = async || std::fs::exists(format!("/proc/{job_pid}/root/armed")).unwrap();
    eventually_within(PATIENCE, "the trap", armed).await;
    let before = node.app_of("counter").await;
    let keeper = keeper_pid().await;

    // The job ends while neither unit runs.
    sh("systemctl stop node-agent oci-shim").await;
    assert_eq!(
        sh("systemctl show --value -p Result node-agent oci-shim | xargs").await,
        "success success"
    );
    sh(&format!("kill -USR1 {job_pid}; while [ -e /proc/{job_pid} ]; do sleep 0.1; done")).await;
    sh("systemctl start oci-shim node-agent").await;
    assert_eq!(node.cri.wait_for_exit(&job.container_id).await.unwrap().exit_code, Some(42));
    assert_eq!(lines(&node, &job.container_id).await, ["bye"]);

    sh("systemctl kill --kill-whom main --signal KILL oci-shim node-agent").await;
    eventually_within(PATIENCE, "systemd to restart both", async || {
        let shown =
            sh("systemctl show --value -p NRestarts,SubState oci-shim node-agent | xargs").await;
        if shown == "1 running 1 running" || shown == "running 1 running 1" {
            Ok(())
        } else {
            Err(shown)
        }
    })
    .await;
    // Once the new agent runs a new pod, it has also had its say about the old one.
    node.add_pod("later", json!({ "hostNetwork": true, "containers": [app("sleep 1000")] }));
    node.app_of("later").await;

    assert_eq!((node.app_of("counter").await.id, keeper_pid().await), (before.id.clone(), keeper));
    assert_eq!(oci_runtime_of(&before.id), "crun");

    // This kernel tells an exit code to nobody but the parent, which is the guardian after the kill.
    let job = node.cri.run(BUSYBOX).host_network().command(["sleep", "1000"]).await.unwrap();
    let job_pid = node.cri.container_pid(&job.container_id).await.unwrap();
    sh(&format!("kill -9 {keeper}; kill -9 {job_pid}")).await;
    assert_eq!(node.cri.wait_for_exit(&job.container_id).await.unwrap().exit_code, Some(137));

    let counted = lines(&node, &before.id).await;
    assert!(
        counted.len() > 2 && counted.iter().zip(0..).all(|(line, i)| *line == i.to_string()),
        "{counted:?}"
    );
    node.clear().await;
}

async fn lines(node: &Node, id: &cri_api::ContainerId) -> Vec<String> {
    let records = node.cri.logs(id).await.unwrap();
    records.map_ok(|record| record.text().into_owned()).try_collect().await.unwrap()
}

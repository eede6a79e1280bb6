//! A power cut while pods are starting.

use std::collections::BTreeSet;
use std::fs;

use cri_e2e::{SCRATCH, eventually_within, sh};
use serde_json::json;

use crate::node::{BUSYBOX, MANIFESTS, Node, PATIENCE, app};

const STARTING: [&str; 4] = ["first", "second", "third", "fourth"];
const LEASES: &str = "/var/lib/cni/networks/lab";

/// The runner starts a test again at the next boot if it did not end.
#[tokio::test]
#[ignore = "needs the guest"]
async fn every_pod_comes_back_and_no_address_leaks() {
    let node = Node::start().await;
    match fs::exists(init_runs()).unwrap() {
        false => before(&node).await,
        true => after(&node).await,
    }
}

/// A file with a line for each run of an init container.
fn init_runs() -> String {
    format!("{SCRATCH}/init-runs")
}

async fn before(node: &Node) {
    // With these two namespaces shared, a reboot takes nothing from the sandbox that would give it away.
    let init = json!({
        "name": "init", "image": BUSYBOX, "command": ["sh", "-c", "echo ran >>/node/init-runs"],
        "volumeMounts": [{ "name": "node", "mountPath": "/node" }],
    });
    let on_host = json!({
        "hostNetwork": true, "hostIPC": true, "initContainers": [init], "containers": [app("sleep 1000")],
        "volumes": [{ "name": "node", "hostPath": { "path": SCRATCH } }],
    });
    node.add_pod("on-host", on_host);
    node.add_pod("settled", json!({ "containers": [app("sleep 1000")] }));
    tokio::join!(node.app_of("on-host"), node.app_of("settled"));
    sh("sync").await;

    for name in STARTING {
        node.add_pod(name, json!({ "containers": [app("sleep 1000")] }));
    }
    sh(&format!("sync {MANIFESTS}/*")).await;
    eventually_within(PATIENCE, "two more addresses", async || leases().len() >= 3).await;
    let running = node.cri.containers().running().await.unwrap().len();
    assert!(running < 2 + STARTING.len(), "too late: every pod has started");
    // Any program's fsync commits ext4's journal. That keeps the names of new files, but not their contents.
    let marker = fs::File::create(format!("{SCRATCH}/commit")).unwrap();
    marker.sync_all().unwrap();
    fs::write("/proc/sysrq-trigger", "b").unwrap();
    unreachable!("the power is still on");
}

async fn after(node: &Node) {
    for name in ["on-host", "settled"].iter().chain(&STARTING) {
        node.app_of(name).await;
    }
    assert_eq!(fs::read_to_string(init_runs()).unwrap(), "ran\nran\n");
    let restarted =
        |status: &serde_json::Value| status["containerStatuses"][0]["restartCount"] == 1;
    node.pod_status("settled", restarted).await;

    let mut in_use = BTreeSet::new();
    for sandbox in node.cri.sandboxes().await.unwrap() {
        let status = node.cri.sandbox_status(&sandbox.id).await.unwrap();
        in_use.extend(status.ips.iter().map(ToString::to_string));
    }
    for container in node.cri.containers().await.unwrap() {
        node.cri.container_status(&container.id).await.unwrap();
    }
    assert_eq!((in_use.len(), leases()), (1 + STARTING.len(), in_use));
    let status = node.cri.status().await.unwrap();
    assert!(status.conditions.iter().all(|condition| condition.status), "{status:?}");
    let journal = sh("journalctl --boot --output cat --unit oci-shim --unit node-agent").await;
    assert!(!journal.contains("ERROR") && !journal.contains("damaged"), "{journal}");
    node.clear().await;
}

fn leases() -> BTreeSet<String> {
    let names = fs::read_dir(LEASES).unwrap().map(|file| file.unwrap().file_name());
    names
        .filter_map(|name| name.into_string().ok())
        .filter(|name| name.starts_with("10."))
        .collect()
}

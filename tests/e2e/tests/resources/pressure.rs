//! Exclusive CPUs, disk limits and disk pressure, with real pods.

use std::fs;

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, NODE_NAME, SCRATCH, eventually, kubectl, sh};
use serde_json::{Value, json};

use crate::node::{SOCKET, add_pod, configure, get, pid_of, start_agent, until};

const STATE: &str = "{.status.phase} {.status.reason} {.status.message}";
const DISRUPTION: &str = "{.status.conditions[?(@.type==\"DisruptionTarget\")].reason}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_exclusive_cpu_survives_a_kill_and_returns_to_the_pool_on_preemption() {
    let cores = std::thread::available_parallelism().unwrap().get();
    if cores < 2 {
        return println!("SKIPPED: this needs two CPUs");
    }
    tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    configure(&format!("cpuManagerPolicy: static\nreservedSystemCPUs: 0-{}\n", cores - 2));
    let mut agent = start_agent(NODE_NAME).await;
    let cpus = async |pod: &str| {
        sh(&format!(
            "awk '/^Cpus_allowed_list/ {{ print $2 }}' /proc/{}/status",
            pid_of(pod, "a").await
        ))
        .await
    };
    add_pod(NODE_NAME, "shared", json!({"containers": [{"name": "a"}]})).await;
    let all = cpus("shared").await;
    let whole = json!({"name": "a", "resources": {"limits": {"cpu": "1", "memory": "32Mi"}}});
    add_pod(NODE_NAME, "owner", json!({"containers": [whole]})).await;
    assert_eq!(cpus("owner").await, (cores - 1).to_string());
    eventually("the pool to shrink", async || cpus("shared").await != all).await;
    let owner = pid_of("owner", "a").await;

    agent.crash_and_restart().await;
    add_pod(NODE_NAME, "late", json!({"containers": [{"name": "a"}]})).await;
    assert_eq!(cpus("late").await, cpus("shared").await);
    assert_ne!(cpus("late").await, all);
    assert_eq!(pid_of("owner", "a").await, owner);

    let small = json!({"name": "a", "resources": {"requests": {"cpu": "100m"}}});
    add_pod(
        NODE_NAME,
        "vital",
        json!({"priorityClassName": "system-node-critical", "containers": [small]}),
    )
    .await;
    until("pod/owner", STATE, "Failed Preempting").await;
    assert_eq!(get("pod/owner", DISRUPTION).await, "TerminationByKubelet");
    eventually("the pool to grow", async || cpus("shared").await == all).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_full_disk_costs_only_the_pod_that_filled_it() {
    tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    let root = format!("{SCRATCH}/{NODE_NAME}");
    sh(&format!("mkdir {root} && mount -t tmpfs -o size=64m tmpfs {root}")).await;
    configure(
        "evictionHard: {nodefs.available: 50%}\nevictionPressureTransitionPeriod: 8s\nvolumeStatsAggPeriod: 1s\n",
    );
    start_agent(NODE_NAME).await;
    let writer = |mebibytes: u32, empty_dir: Value| {
        let script = format!("head -c {} /dev/zero >/v/file; exec sleep 9999", mebibytes << 20);
        let mounts = json!([{"name": "v", "mountPath": "/v"}]);
        json!({"volumes": [{"name": "v", "emptyDir": empty_dir}],
               "containers": [{"name": "a", "command": ["sh", "-c", script], "volumeMounts": mounts}]})
    };
    add_pod(NODE_NAME, "modest", writer(2, json!({"sizeLimit": "4Mi"}))).await;
    add_pod(NODE_NAME, "over", writer(6, json!({"sizeLimit": "4Mi"}))).await;
    let modest = pid_of("modest", "a").await;
    until("pod/over", STATE, "Failed Evicted the emptyDir volume v exceeds").await;

    add_pod(NODE_NAME, "filler", writer(40, json!({}))).await;
    let node = format!("node/{NODE_NAME}");
    let pressure = "{.status.conditions[?(@.type==\"DiskPressure\")].status}";
    until(&node, pressure, "True").await;
    add_pod(NODE_NAME, "late", writer(1, json!({}))).await;
    until("pod/late", STATE, "Failed Evicted the node has DiskPressure").await;
    until("pod/filler", STATE, "Failed Evicted the node was low on ephemeral-storage").await;
    assert_eq!(get("pod/filler", DISRUPTION).await, "TerminationByKubelet");
    until(&node, pressure, "False").await;

    assert_eq!(pid_of("modest", "a").await, modest);
    let client = Client::connect(SOCKET).await.unwrap();
    assert_eq!(client.containers().await.unwrap().len(), 1, "evicted pods keep no writable layer");
    kubectl(&["delete", "pods", "--all", "--timeout=60s"]).await;
    let pod_cgroups = "find /sys/fs/cgroup -path '*/kubepods/*' -type d -name 'pod*' || true";
    eventually("the pods' cgroups to go", async || sh(pod_cgroups).await.is_empty()).await;
    assert_eq!(fs::read_dir(format!("{root}/pods")).unwrap().count(), 0);
}

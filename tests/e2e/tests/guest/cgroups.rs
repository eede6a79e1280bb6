//! Limits, OOM kills, stats and PID lookup on cgroup v2.

use std::fs;

use cri_api::v1::{CgroupDriver, LinuxContainerConfig, LinuxContainerResources};
use cri_client::{Client, Started};
use cri_e2e::{Containerd, Daemon, eventually_within, sh};
use serde_json::json;

use crate::node::{BUSYBOX, Node, PATIENCE, app};

const MIB: i64 = 1 << 20;
/// `tail` keeps all of an endless line.
const HOG: &str = "tail /dev/zero";

#[tokio::test]
#[ignore = "needs the guest"]
async fn with_the_systemd_driver() {
    let node = Node::start().await;
    assert_eq!(node.cri.cgroup_driver().await.unwrap(), Some(CgroupDriver::Systemd));
    let cgroup = exercise(&node).await;
    assert!(cgroup.starts_with("/cri_client.slice/") && cgroup.ends_with(".scope"), "{cgroup}");
    node.clear().await;
}

#[tokio::test]
#[ignore = "needs the guest"]
async fn with_the_cgroupfs_driver() {
    let node = Node::start().await;
    node.restart_with("--cgroup-driver cgroupfs").await;
    let cgroup = exercise(&node).await;
    assert!(cgroup.starts_with("/k8s.io/"), "{cgroup}");
    node.clear().await;
}

/// 1.7 cannot say which driver it uses, and 2 can.
#[tokio::test]
#[ignore = "needs the guest"]
async fn the_client_runs_a_pod_on_containerd_with_the_systemd_driver() {
    for release in [Containerd::V1_7, Containerd::V2] {
        let containerd = Daemon::containerd(release).await;
        let connect = async || Client::connect(containerd.socket()).await;
        let cri = eventually_within(PATIENCE, "containerd", connect).await;
        let (started, cgroup) = run_with_limits(&cri).await;
        assert!(cgroup.starts_with("/cri_client.slice/cri-containerd-"), "{cgroup}");
        cri.stop_sandbox(&started.sandbox_id).await.unwrap();
        cri.remove_sandbox(&started.sandbox_id).await.unwrap();
        containerd.terminate().await;
    }
}

/// Returns the cgroup that `Client::run` got.
async fn exercise(node: &Node) -> String {
    // The shell would outlive its child, but for `memory.oom.group`.
    let mut hog = app(&format!("{HOG}; sleep 1000"));
    hog["resources"] = json!({ "limits": { "memory": "24Mi" } });
    node.add_pod(
        "hog",
        json!({ "hostNetwork": true, "restartPolicy": "Never", "containers": [hog] }),
    );

    let (started, cgroup) = run_with_limits(&node.cri).await;
    let id = &started.container_id;
    // The unit's own score is -999. The container has a cgroup namespace of its own.
    let inside = "cat /proc/1/oom_score_adj /proc/self/oom_score_adj /proc/1/cgroup /sys/fs/cgroup/memory.max";
    assert_eq!(node.exec(id, inside).await, format!("0\n0\n0::/\n{}", 64 * MIB));
    let more = LinuxContainerResources::new()
        .with_memory_limit_in_bytes(96 * MIB)
        .with_memory_swap_limit_in_bytes(96 * MIB);
    node.cri.update_container_resources(id, more).await.unwrap();
    // A reload makes systemd write its own idea of the limits.
    sh("systemctl daemon-reload").await;
    assert_eq!(setting(&cgroup, "memory.max"), (96 * MIB).to_string());
    assert_eq!(setting(&cgroup, "cpu.max"), "50000 100000");
    let pod = node.cri.sandbox_stats(&started.sandbox_id).await.unwrap();
    assert!(pod.linux().memory().working_set_bytes().value > 0, "{pod:?}");

    let status = node.pod_status("hog", |status| status["phase"] == "Failed").await;
    let end = &status["containerStatuses"][0]["state"]["terminated"];
    assert_eq!((&end["reason"], &end["exitCode"]), (&json!("OOMKilled"), &json!(137)));
    cgroup
}

/// Checks a container's limits, its stats and the way from a PID to it. Returns its cgroup too.
async fn run_with_limits(cri: &Client) -> (Started, String) {
    let limits = LinuxContainerResources::new()
        .with_memory_limit_in_bytes(64 * MIB)
        .with_memory_swap_limit_in_bytes(64 * MIB)
        .with_cpu_period(100_000)
        .with_cpu_quota(50_000);
    let limits = LinuxContainerConfig::new().with_resources(limits);
    let script = "head -c 4194304 /dev/zero >/dev/shm/ballast; sleep 1000 & wait";
    let run = cri.run(BUSYBOX).host_network().command(["sh", "-c", script]);
    let started = run.container(|config| config.with_linux(limits)).await.unwrap();
    let id = &started.container_id;

    let pid = cri.container_pid(id).await.unwrap();
    let cgroup = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let cgroup = cgroup.trim_end().strip_prefix("0::").unwrap().to_owned();
    let settings = ["memory.max", "memory.swap.max", "cpu.max"].map(|name| setting(&cgroup, name));
    assert_eq!(settings, [&(64 * MIB).to_string(), "0", "50000 100000"]);

    let sleeper = async || sh(&format!("pgrep -P {pid} sleep || true")).await.parse::<u32>();
    let sleeper = eventually_within(PATIENCE, "the container's child", sleeper).await;
    assert_eq!(cri.container_of_pid(sleeper).await.unwrap().unwrap().id, *id);
    assert_eq!(cri.container_of_pid(1).await.unwrap(), None);

    let stats = cri.container_stats(id).await.unwrap();
    let used = stats.memory().working_set_bytes().value.cast_signed();
    assert!((4 * MIB..64 * MIB).contains(&used), "{stats:?}");
    assert_eq!(stats.memory().available_bytes().value.cast_signed(), 64 * MIB - used);
    assert!(stats.cpu().usage_core_nano_seconds().value > 0, "{stats:?}");
    (started, cgroup)
}

fn setting(cgroup: &str, name: &str) -> String {
    fs::read_to_string(format!("/sys/fs/cgroup{cgroup}/{name}")).unwrap().trim_end().into()
}

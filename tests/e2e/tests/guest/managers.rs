//! The resource managers on cgroup v2, under both drivers, and with systemd-logind.
//!
//! Only pods from an API server can be resized or evicted, and the guest is too slow for one. So
//! the tests run `pod-runtime` themselves, and are its source of pods.

use std::fs;
use std::time::Duration;

use cri_api::PodUid;
use cri_e2e::{eventually_within, sh};
use cri_server_kit::cgroup::Hierarchy;
use pod_runtime::k8s_openapi::api::core::v1::Pod;
use pod_runtime::manager::{
    CgroupSettings, EvictionManager, EvictionSettings, NodeShutdown, Signal, Threshold,
    ThresholdValue,
};
use pod_runtime::spec::{PodExt, Quantity};
use pod_runtime::syncloop_core::{Feed, Update};
use pod_runtime::{Builder, DesiredPod, PodRuntime, Pods, StateDir};
use serde_json::{Value, json};

use crate::node::{Node, PATIENCE, app};

const MIB: u64 = 1 << 20;
const SLEEP: &str = "trap exit TERM; sleep 1000 & wait";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the guest"]
async fn a_tree_of_slices_a_resize_and_an_eviction() {
    let node = Node::start().await;
    let class = "/kubepods.slice/kubepods-burstable.slice";
    exercise(&node, "/kubepods.slice", &format!("{class}/kubepods-burstable-podweb_1.slice")).await;
    assert_eq!(
        sh("systemctl list-units --plain --no-legend --state=active 'kubepods-*pod*'").await,
        ""
    );
    assert_eq!(sh("ls /run/systemd/system.control | grep -e -pod || true").await, "");
    node.clear().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the guest"]
async fn the_same_with_the_cgroupfs_driver() {
    let node = Node::start().await;
    node.restart_with("--cgroup-driver cgroupfs").await;
    exercise(&node, "/kubepods", "/kubepods/burstable/podweb-1").await;
    node.clear().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the guest"]
async fn pods_stop_by_priority_before_logind_halts_the_node() {
    let node = Node::start().await;
    // With an empty target in place of the real one, logind does its part and the guest lives on.
    fs::write("/run/systemd/system/halt.target", "[Unit]\nDefaultDependencies=no\n").unwrap();
    sh("systemctl unmask systemd-logind && systemctl start systemd-logind").await;
    let shutdown = NodeShutdown::new(Duration::from_secs(90), Duration::from_secs(45));
    let agent = Agent::start(&node, |builder| builder.manager(shutdown)).await;
    let slow = "trap 'sleep 3; exit' TERM; sleep 1000 & wait";
    agent.put("plain", json!({"containers": [app(slow)]}));
    agent.put("vital", json!({"priority": 2_000_000_000, "containers": [app(SLEEP)]}));
    agent.until("plain", "Running").await;
    agent.until("vital", "Running").await;
    let holds_lock = async || sh("systemd-inhibit --list").await.contains("pod-runtime");
    eventually_within(PATIENCE / 4, "the lock", holds_lock).await;
    let ids = [node.app_of("plain").await.id, node.app_of("vital").await.id];

    sh("busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager Halt b false").await;
    let has_halted = async || sh("systemctl is-active halt.target || true").await == "active";
    eventually_within(PATIENCE / 2, "the halt", has_halted).await;
    assert_eq!(["plain", "vital"].map(|name| agent.state(name)), ["Failed Terminated"; 2]);
    let plain = node.cri.container_status(&ids[0]).await.unwrap();
    let vital = node.cri.container_status(&ids[1]).await.unwrap();
    assert!(plain.finished_at.unwrap() < vital.finished_at.unwrap(), "{plain:?} {vital:?}");

    agent.clear().await;
    node.clear().await;
    sh("systemctl stop halt.target systemd-logind; rm -f /run/systemd/system/halt.target /run/nologin").await;
}

async fn exercise(node: &Node, top: &str, web: &str) {
    let used = Hierarchy::detect().cgroup("/").unwrap().memory().unwrap().working_set_bytes().value;
    let total =
        sh("awk '/^MemTotal/ { print $2 }' /proc/meminfo").await.parse::<u64>().unwrap() << 10;
    let mut cgroups = CgroupSettings::default();
    cgroups.reserved.set("memory", Quantity::from_units(16 * MIB));
    cgroups.pod_pids_limit = Some(100);
    let mut eviction = EvictionSettings::default();
    let threshold = ThresholdValue::Quantity(Quantity::from_units(total - used - 400 * MIB));
    eviction.thresholds = vec![Threshold::hard(Signal::MemoryAvailable, threshold)];
    let agent = Agent::start(node, |builder| {
        builder.cgroups(cgroups).manager(EvictionManager::new(eviction))
    })
    .await;

    let sized = |cpu: &str, memory: &str| {
        let mut container = app(SLEEP);
        let requests = json!({"cpu": "100m", "memory": "32Mi"});
        container["resources"] =
            json!({"requests": requests, "limits": {"cpu": cpu, "memory": memory}});
        json!({"priority": 2_000_000_000, "containers": [container]})
    };
    agent.put("web-1", sized("500m", "64Mi"));
    agent.put("victim", json!({"containers": [app(SLEEP)]}));
    agent.until("web-1", "Running").await;
    let id = node.app_of("web-1").await.id;
    let pid = node.cri.container_pid(&id).await.unwrap();
    let own = Hierarchy::detect().of_process(pid).unwrap().path().display().to_string();
    assert_eq!(own.rsplit_once('/').unwrap().0, web);
    let class = web.rsplit_once('/').unwrap().0;
    assert_eq!(settings(top, "memory.max"), (total - 16 * MIB).to_string());
    assert_eq!(settings(class, "cpu.weight"), "4");
    assert_eq!(settings(web, "cpu.weight pids.max hugetlb.2MB.max"), "4, 100, 0");
    assert_eq!(settings(&own, "memory.oom.group memory.swap.max"), "1, 0");

    let limits = || [web, &own].map(|cgroup| settings(cgroup, "cpu.max memory.max"));
    assert_eq!(limits(), ["50000 100000, 67108864"; 2]);
    agent.put("web-1", sized("300m", "96Mi"));
    let resized = ["30000 100000, 100663296"; 2];
    let is_resized = async || if limits() == resized { Ok(()) } else { Err(limits()) };
    eventually_within(PATIENCE / 2, "the resize", is_resized).await;
    let cached = agent.pods.pleg().cache().get("web-1").unwrap();
    let cached = cached.container("app").unwrap();
    assert_eq!(
        (&cached.id, cached.status.resources().linux().memory_limit_in_bytes),
        (&id, 96 << 20)
    );
    // A reload makes systemd write its own idea of the limits.
    sh("systemctl daemon-reload").await;
    assert_eq!(limits(), resized);

    agent.until("victim", "Running").await;
    let ballast = std::hint::black_box(vec![1_u8; 550 << 20]);
    agent.until("victim", "Failed Evicted").await;
    drop(ballast);
    assert_eq!(agent.state("web-1"), "Running");
    agent.clear().await;
    assert!(!fs::exists(format!("/sys/fs/cgroup{web}")).unwrap());
}

fn settings(cgroup: &str, files: &str) -> String {
    let read =
        |file| fs::read_to_string(format!("/sys/fs/cgroup{cgroup}/{file}")).unwrap_or_default();
    Vec::from_iter(files.split(' ').map(|file| read(file).trim().to_owned())).join(", ")
}

struct Agent {
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
}

impl Agent {
    async fn start(node: &Node, add: impl FnOnce(Builder) -> Builder) -> Self {
        // It would set the limits of `kubepods` too.
        sh("systemctl stop node-agent").await;
        let state = StateDir::open(format!("{}/managers", cri_e2e::SCRATCH)).unwrap();
        let mut runtime = add(PodRuntime::builder(node.cri.clone(), state)).build().await.unwrap();
        let feed = runtime.sync_loop.feed("test");
        feed.send(Update::set([]));
        let pods = runtime.pods().clone();
        tokio::spawn(runtime.run(std::future::pending::<()>()));
        Self { pods, feed }
    }

    fn put(&self, name: &str, mut spec: Value) {
        spec["hostNetwork"] = true.into();
        let metadata =
            json!({"name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"});
        let pod =
            serde_json::from_value::<Pod>(json!({"metadata": metadata, "spec": spec})).unwrap();
        self.feed.send(Update::put(name.into(), DesiredPod::new(pod)));
    }

    fn state(&self, name: &str) -> String {
        let status = self.pods.list().into_iter().find(|(pod, _)| pod.name() == name);
        let status = status.map(|(_, status)| status).unwrap_or_default();
        let phase = status.phase.unwrap_or_default();
        format!("{phase} {}", status.reason.unwrap_or_default()).trim().into()
    }

    async fn until(&self, name: &str, expected: &str) {
        eventually_within(PATIENCE / 2, &format!("{name} to be {expected}"), async || {
            let details =
                || (self.pods.list(), self.pods.workers().workers(), self.pods.workers().health());
            if self.state(name) == expected { Ok(()) } else { Err(details()) }
        })
        .await;
    }

    async fn clear(&self) {
        self.feed.send(Update::set([]));
        eventually_within(PATIENCE / 2, "the pods to go", async || {
            if self.pods.list().is_empty() { Ok(()) } else { Err(self.pods.workers().workers()) }
        })
        .await;
        sh("systemctl start node-agent").await;
    }
}

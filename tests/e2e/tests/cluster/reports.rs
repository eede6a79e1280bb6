//! The node's reports beside the kubelet's, and who may read them.

use std::collections::BTreeSet;
use std::time::Duration;

use cri_e2e::{
    Containerd, Daemon, KUBECONFIG, NODE_IP, apply, eventually, eventually_within, kubectl, sh,
    try_sh,
};

use crate::control_plane::{ControlPlane, NODE_KUBECONFIG};
use crate::{READY, ROOT, until};

/// Holds 32 MiB, is throttled, and has 2 MiB in a volume.
const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: busy}, spec: {
    nodeName: lab-node, terminationGracePeriodSeconds: 1, volumes: [{name: v, emptyDir: {}}],
    containers: [{name: c, image: 'busybox:1.36', volumeMounts: [{name: v, mountPath: /v}],
      resources: {limits: {cpu: 20m, memory: 128Mi}},
      command: [sh, -c, 'head -c 2097152 /dev/zero >/v/file; dd if=/dev/zero bs=32M count=1 | sleep 9999 &
        while true; do :; done']}]}}";

fn get(path: &str) -> String {
    format!("kubectl get --raw /api/v1/nodes/lab-node/proxy{path}")
}

/// The fields of the summary, and each metric with the names of its labels.
async fn names() -> BTreeSet<String> {
    let series = r#"grep -v '^#' | sed -E 's/="([^"\\]|\\.)*"//g; s/ .*//' | tr -d '}' |
        awk -F '[{,]' '{ print $1; for (i = 2; i <= NF; i++) print $1 "/" $i }'"#;
    let script = format!(
        r#"{} | jq -r 'paths(scalars) | map(strings) | join(".")'
        {{ {}; {}; {} | grep ^kubelet_; }} | {series}"#,
        get("/stats/summary"),
        get("/metrics/resource"),
        get("/metrics/cadvisor"),
        get("/metrics"),
    );
    sh(&script).await.lines().map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_reports_have_the_kubelets_names_and_true_figures() {
    let (runtime, _) = tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    #[rustfmt::skip]
    let flags = [
        "--config", "lab/config/kubelet.yaml", "--container-runtime-endpoint", runtime.socket(),
        "--root", ROOT, "--node-ip", NODE_IP, "--kubeconfig", KUBECONFIG,
    ];
    let agent = Daemon::start("node-agent", &flags).await;
    apply(POD).await;
    let figures = format!(
        "{} | jq -e '.node.memory.availableBytes > 0 and .node.cpu.usageNanoCores > 0 and (.pods[0] |
          (.containers[0].memory.workingSetBytes | . > 32 * 1048576 and . < 48 * 1048576)
          and .cpu.usageNanoCores > 0 and .network.name == \"eth0\" and .volume[0].usedBytes > 0)'",
        get("/stats/summary")
    );
    eventually("the pod's figures", async || try_sh(&figures).await.success()).await;
    let ours = names().await;
    for needed in [
        "node_cpu_usage_seconds_total",
        "node_memory_working_set_bytes",
        "container_start_time_seconds/container",
        "container_cpu_cfs_throttled_periods_total/pod",
        "container_network_receive_bytes_total/interface",
        "kubelet_pleg_relist_duration_seconds_bucket/le",
        "kubelet_running_pods",
        "pods.ephemeral-storage.usedBytes",
    ] {
        assert!(ours.contains(needed), "{needed} is missing from {ours:#?}");
    }
    kubectl(&["delete", "pod", "busy"]).await;
    agent.terminate().await;

    Daemon::kubelet(runtime.socket(), &["--volume-stats-agg-period=2s"]).await;
    apply(POD).await;
    until("pod/busy", READY, "True").await;
    // The kubelet has the first only after a call has failed, and the second only for some runtimes.
    let is_certain =
        |name: &&String| !name.contains("operations_errors") && !name.starts_with("container_fs_");
    eventually_within(Duration::from_secs(180), "the same names from the kubelet", async || {
        let theirs = names().await;
        let unknown: Vec<_> = ours.difference(&theirs).filter(is_certain).cloned().collect();
        if unknown.is_empty() { Ok(()) } else { Err(unknown) }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_token_reads_only_what_its_role_allows() {
    let (runtime, mut control_plane) =
        tokio::join!(Daemon::containerd(Containerd::V2), ControlPlane::prepare());
    control_plane.start().await;
    let token = sh("printf 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n' >/run/lab/defaults.yaml
        { kubectl create serviceaccount scraper
          kubectl create clusterrole metrics --verb get --resource nodes/metrics
          kubectl create clusterrolebinding metrics --clusterrole metrics --serviceaccount default:scraper; } >&2
        kubectl create token scraper")
    .await;
    #[rustfmt::skip]
    let flags = [
        "--config", "/run/lab/defaults.yaml", "--container-runtime-endpoint", runtime.socket(),
        "--root", ROOT, "--node-ip", NODE_IP, "--kubeconfig", NODE_KUBECONFIG,
    ];
    let agent = Daemon::start("node-agent", &flags).await;
    let status = async |token: &str, path: &str| {
        let header = if token.is_empty() {
            String::new()
        } else {
            format!("-H 'Authorization: Bearer {token}'")
        };
        sh(&format!(
            "curl -sko /dev/null -w '%{{http_code}}' {header} https://{NODE_IP}:10250{path} || true"
        ))
        .await
    };
    eventually("the metrics", async || status(&token, "/metrics/resource").await == "200").await;
    assert_eq!(status(&token, "/stats/summary").await, "403");
    assert_eq!(status(&token, "/containerLogs/default/a/b").await, "403");
    assert_eq!(status("forged", "/metrics/resource").await, "401");
    assert_eq!(status("", "/metrics/resource").await, "401");
    assert!(!agent.log().contains(&token));
}

//! The kubelet and the agent compared in what takes a node to itself: its addresses and capacity, static
//! pods, a full node, and a reboot.

use std::fs;

use cri_client::Client;
use cri_e2e::{
    Containerd, Daemon, KUBECONFIG, MANIFESTS, NODE_IP, NODE_NAME, SCRATCH, apply, eventually, sh,
    try_sh,
};

const NODE_IPS: &str = "2001:db8::1,192.0.2.1";
/// Gives each pod two IPv4 addresses and then an IPv6 one. The bridge cannot be the gateway of both.
const MORE_RANGES: &str = r#".plugins[0] |= (.isGateway = false | del(.ipam.routes) |
    .ipam.ranges += [[{subnet: "10.89.0.0/16"}], [{subnet: "fd00:88::/64"}]])"#;

const FILLER: &str =
    "{apiVersion: v1, kind: Pod, metadata: {name: filler-NODE}, spec: {nodeName: NODE,
  terminationGracePeriodSeconds: 1, containers: [{name: app, image: 'busybox:1.36',
    command: [sh, -c, 'echo up; exec sleep 600'], resources: {requests: {cpu: CORES}}}]}}";
const DATABASE: &str = "{apiVersion: v1, kind: Pod, metadata: {name: database-NODE}, spec: {
  nodeName: NODE, securityContext: {runAsUser: 1000, fsGroup: 2000},
  volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: 9Mi}}],
  containers: [{name: app, image: 'busybox:1.36', volumeMounts: [{name: v, mountPath: /v}],
    command: [sh, -c, 'echo holds [$(ls /v)] $(touch /v/f; stat -c %a:%g /v /v/f); exec sleep 600']}]}}";
/// Without the first line, the kubelet would take it for JSON.
const STATIC: &str = r#"---
{apiVersion: v1, kind: Pod, metadata: {name: NAME-NODE, annotations: {note: null}},
  spec: {priorityClassName: system-node-critical, priority: 2000001000, terminationGracePeriodSeconds: 1,
  containers: [{name: app, image: 'busybox:1.36', ports: [{containerPort: 80, hostPort: PORT}],
    resources: {requests: {cpu: 100m}},
    env: [{name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['note']"}}}],
    command: [sh, -c, 'echo "note [$NOTE], spared $(($(cat /proc/self/oom_score_adj) < 900))"; exec sleep 600']}]}}"#;

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_agent_is_the_node_that_the_kubelet_is() {
    let network = "/etc/cni/net.d/10-lab.conflist";
    fs::write(network, sh(&format!("jq '{MORE_RANGES}' {network}")).await).unwrap();
    sh("ip addr add 2001:db8::1/64 dev node0 nodad").await;
    let (containerd, _) = tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    let socket = containerd.socket();
    let client = Client::connect(socket).await.unwrap();

    let kubelet = on_one_cpu(Daemon::kubelet(socket, &["--node-ip", NODE_IPS])).await;
    let expected = round(kubelet, NODE_NAME, 30_101, &client).await;
    assert!(expected.contains("Failed Preempting"), "{expected}");

    let root = format!("{SCRATCH}/agent");
    #[rustfmt::skip]
    let flags = [
        "--kubeconfig", KUBECONFIG, "--runtime-endpoint", socket, "--manifests", MANIFESTS,
        "--root", &root, "--node-name", "agent", "--node-ip", NODE_IPS,
    ];
    let agent = on_one_cpu(Daemon::start("node-agent", &flags)).await;
    assert_eq!(round(agent, "agent", 30_102, &client).await, expected);

    // The kubelet finds no address on a node that has no default route.
    sh("ip route del default").await;
    Daemon::start("node-agent", &flags[..flags.len() - 2]).await;
    let address = async || get("node agent", "{.status.addresses[0].address}").await;
    eventually("the node's own address", async || address().await == NODE_IP).await;
}

/// Starts a program as an operator does who keeps the node's daemons on reserved CPUs.
async fn on_one_cpu(start: impl Future<Output = Daemon>) -> Daemon {
    let own = std::process::id();
    let all = sh(&format!("taskset -cp {own} | sed 's/.*: //'")).await;
    let first = all.split([',', '-']).next().unwrap();
    sh(&format!("taskset -acp {first} {own}")).await;
    let daemon = start.await;
    sh(&format!("taskset -acp {all} {own}")).await;
    daemon
}

async fn round(mut daemon: Daemon, node: &str, port: u16, client: &Client) -> String {
    let of_node = async |path| get(&format!("node {node}"), path).await;
    eventually("the node", async || !of_node("{.status.allocatable.cpu}").await.is_empty()).await;
    let mut report = vec![of_node("{.status.capacity.cpu} {.status.addresses[0,1].address}").await];
    let cores = of_node("{.status.allocatable.cpu}").await;
    apply(&format!("{FILLER}\n---\n{DATABASE}").replace("NODE", node).replace("CORES", &cores))
        .await;
    output("filler", node).await;
    report.push(output("database", node).await);
    let database = &format!("pod database-{node}");
    eventually("its addresses", async || !get(database, "{.status.podIP}").await.is_empty()).await;
    let addresses = get(database, "{.status.podIP} {.status.podIPs[*].ip}").await;
    report.extend(addresses.split(' ').map(|ip| ip[..5].to_owned()));
    report.push(get(database, "{.status.hostIPs[*].ip}").await);

    let manifest = format!("{MANIFESTS}/vital.yaml");
    let write_static = |name| {
        let text = STATIC.replace("NAME", name).replace("NODE", node);
        fs::write(format!("{MANIFESTS}/.draft"), text.replace("PORT", &port.to_string())).unwrap();
        fs::rename(format!("{MANIFESTS}/.draft"), &manifest).unwrap();
    };
    write_static("blue");
    report.push(output("blue", node).await);
    let filler =
        async || get(&format!("pod filler-{node}"), "{.status.phase} {.status.reason}").await;
    eventually("the filler's end", async || filler().await.starts_with("Failed")).await;
    report.push(filler().await);

    // The static pod is renamed and keeps its port, and the database loses what a reboot takes.
    daemon.kill().await;
    write_static("green");
    for sandbox in client.sandboxes().await.unwrap() {
        if sandbox.pod.name == format!("database-{node}") {
            client.stop_sandbox(&sandbox.id).await.unwrap();
            client.remove_sandbox(&sandbox.id).await.unwrap();
        }
    }
    let uid = get(database, "{.metadata.uid}").await;
    sh(&format!("awk '/{uid}/ {{print $2}}' /proc/mounts | xargs umount")).await;
    sh(&format!("rm /var/log/pods/*_{uid}/app/*.log")).await;
    daemon.start_again().await;
    report.push(output("green", node).await);
    report.push(output("database", node).await);
    daemon.kill().await;
    fs::remove_file(&manifest).unwrap();
    report.join("\n")
}

async fn get(object: &str, path: &str) -> String {
    try_sh(&format!("kubectl get {object} -o jsonpath='{path}'")).await.stdout
}

/// Waits for a pod's line of output, and reads it as a log collector would.
async fn output(pod: &str, node: &str) -> String {
    let read = format!("cat /var/log/containers/{pod}-{node}*_default_app-*.log | cut -d' ' -f4-");
    eventually(&format!("output from {pod} on {node}"), async || {
        Some(try_sh(&read).await.stdout).filter(|line| !line.is_empty())
    })
    .await
}

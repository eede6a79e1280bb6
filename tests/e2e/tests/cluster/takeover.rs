//! The agent takes a kubelet's pods over, sees them through an outage, and hands them back.

use std::fs;

use cri_e2e::{
    Containerd, Daemon, MANIFESTS, NODE_IP, apply, eventually, kubectl, program, run, sh, try_sh,
};
use serde_json::json;

use crate::control_plane::{ControlPlane, NODE_KUBECONFIG};
use crate::{READY, field, until};

const OBJECTS: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: words}, data: {word: plum}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {PASSWORD: correct-horse}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: empty}, spec: {devices: {}}}";
/// Its process is `sleep NUMBER`, and each run adds a line to `/scratch/runs`.
const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: NAME}, spec: {
  nodeName: lab-node, terminationGracePeriodSeconds: 1,
  volumes: [{name: words, configMap: {name: words}}, {name: scratch, emptyDir: {}}],
  containers: [{name: app, image: 'busybox:1.36', envFrom: [{secretRef: {name: login}}],
    command: [sh, -c, 'echo ${#PASSWORD} | tee -a /scratch/runs; exec sleep NUMBER'],
    volumeMounts: [{name: words, mountPath: /words}, {name: scratch, mountPath: /scratch}]}]}}";
const UNSUPPORTED: &str = "resourceClaims: [{name: none, resourceClaimName: empty}], volumes:";
/// Without the first line, the kubelet would take it for JSON.
const STATIC: &str = "---
{apiVersion: v1, kind: Pod, metadata: {name: NAME}, spec: {terminationGracePeriodSeconds: 1,
  containers: [{name: app, image: 'busybox:1.36', command: [sleep, 'NUMBER']}]}}";
const STATE: &str =
    "{.status.containerStatuses[0].ready} {.status.containerStatuses[0].restartCount}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_agent_takes_over_from_the_kubelet_and_hands_back() {
    let (runtime, mut control_plane) =
        tokio::join!(Daemon::containerd(Containerd::V2), ControlPlane::prepare());
    control_plane.start().await;
    apply(OBJECTS).await;
    apply(&fill(POD, "web", 7001)).await;
    apply(&fill(POD, "unsupported", 7007).replace("volumes:", UNSUPPORTED)).await;
    let uid = field("pod/unsupported", "{.metadata.uid}").await;
    let user = json!({"resource": "pods", "name": "unsupported", "uid": uid});
    let status = json!({"status": {"allocation": {}, "reservedFor": [user]}});
    sh(&format!(
        "kubectl patch resourceclaim empty --subresource status --type merge -p '{status}'"
    ))
    .await;
    // An old copy beside a manifest, which the kubelet passes over because it sorts first.
    fs::write(
        format!("{MANIFESTS}/fixed.bak"),
        fill(STATIC, "fixed", 7009).replace("busybox:1.36", "old"),
    )
    .unwrap();
    for (name, number) in [("fixed", 7002), ("edited", 7003), ("removed", 7004)] {
        write_static(name, number);
    }
    let mut kubelet = Daemon::kubelet(runtime.socket(), &["--kubeconfig", NODE_KUBECONFIG]).await;
    for pod in ["web", "unsupported", "fixed-lab-node", "edited-lab-node", "removed-lab-node"] {
        until(&format!("pod/{pod}"), READY, "True").await;
    }
    let kept = [pid(7001).await, pid(7002).await];
    let mirror = field("pod/fixed-lab-node", "{.metadata.uid}").await;

    #[rustfmt::skip]
    let flags = [
        "--config", "lab/config/kubelet.yaml", "--container-runtime-endpoint", runtime.socket(),
        "--node-ip", NODE_IP, "--kubeconfig", NODE_KUBECONFIG,
    ];
    let refusal = run(program("node-agent"), &flags, b"").await.stderr;
    assert!(refusal.contains("a kubelet is using /var/lib/kubelet"), "{refusal}");
    kubelet.kill().await;
    let refusal = run(program("node-agent"), &flags[..6], b"").await.stderr;
    assert!(refusal.contains("the kubelet has left the pod"), "{refusal}");

    write_static("edited", 7005);
    fs::remove_file(format!("{MANIFESTS}/removed.yaml")).unwrap();
    let mut agent = Daemon::start("node-agent", &flags).await;
    apply(&fill(POD, "later", 7006)).await;
    until("pod/later", STATE, "true 0").await;
    until(
        "pod/edited-lab-node",
        "{.spec.containers[0].command[1]} {.status.phase}",
        "7005 Running",
    )
    .await;
    kubectl(&["wait", "--for=delete", "pod/removed-lab-node", "--timeout=60s"]).await;
    eventually("the old static pods to end", async || {
        !try_sh("pgrep -fx 'sleep 700[34]'").await.success()
    })
    .await;
    sh(r#"kubectl patch configmap words -p '{"data": {"word": "fig"}}'"#).await;
    eventually("the new word", async || exec("web", "cat /words/word").await == "fig").await;
    assert_eq!([pid(7001).await, pid(7002).await], kept);
    assert_eq!(field("pod/fixed-lab-node", "{.metadata.uid}").await, mirror);
    assert_eq!(sh("kubectl logs web").await, "13");
    assert_eq!(field("pod/unsupported", STATE).await, "true 0");
    sh(&format!("kill -9 {}", pid(7007).await)).await;
    let waiting = "{.status.containerStatuses[0].state.waiting.reason}";
    until("pod/unsupported", waiting, "CreateContainerConfigError").await;
    kubectl(&["delete", "pod", "unsupported", "--timeout=60s"]).await;

    restarts_a_container_after_a_start_without_the_api_server(&mut control_plane, &mut agent).await;

    let running = [pid(7001).await, pid(7002).await, pid(7006).await];
    assert_eq!(agent.terminate().await, Some(0));
    let refusal = run(program("node-agent"), &flags[..6], b"").await.stderr;
    assert!(refusal.contains("this node has pods of a cluster"), "{refusal}");
    kubelet.start_again().await;
    sh(r#"kubectl patch configmap words -p '{"data": {"word": "date"}}'"#).await;
    for pod in ["web", "later"] {
        // A change to a pod has the kubelet sync it, and so refresh its volumes.
        eventually("the kubelet to serve the pod", async || {
            sh(&format!("kubectl annotate --overwrite pod {pod} nudge=$RANDOM")).await;
            exec(pod, "cat /words/word").await == "date"
        })
        .await;
    }
    assert_eq!([pid(7001).await, pid(7002).await, pid(7006).await], running);
    assert_eq!(exec("web", "cat /scratch/runs").await, "13\n13");
    assert_eq!(exec("later", "cat /scratch/runs").await, "13");
}

async fn restarts_a_container_after_a_start_without_the_api_server(
    control_plane: &mut ControlPlane,
    agent: &mut Daemon,
) {
    // The Secret's value, as it is and in base64.
    let find_secret = async |root: &str| {
        try_sh(&format!("grep -rlsE 'correct-horse|Y29ycmVjdC1ob3JzZQ' {root}")).await.stdout
    };
    eventually("the copies", async || {
        let pods = sh("ls /var/lib/kubelet/cluster | grep -c ^pod- || true").await;
        pods == "2" && !find_secret("/run/node-agent").await.is_empty()
    })
    .await;
    assert_eq!(find_secret("/var/lib/kubelet").await, "");
    control_plane.kill().await;
    agent.kill().await;
    let before = pid(7001).await;
    sh(&format!("kill -9 {before}")).await;
    write_static("edited", 7008);
    agent.start_again().await;
    eventually("the restart", async || pid(7001).await != before).await;
    pid(7008).await;
    assert!(!try_sh("pgrep -fx 'sleep 7005'").await.success(), "the old static pod runs beside it");
    control_plane.start().await;
    until("pod/web", STATE, "true 1").await;
}

fn fill(manifest: &str, name: &str, number: u32) -> String {
    manifest.replace("NAME", name).replace("NUMBER", &number.to_string())
}

fn write_static(name: &str, number: u32) {
    fs::write(format!("{MANIFESTS}/{name}.yaml"), fill(STATIC, name, number)).unwrap();
}

async fn pid(number: u32) -> String {
    eventually("the process", async || {
        Some(try_sh(&format!("pgrep -fx 'sleep {number}'")).await.stdout)
            .filter(|pid| !pid.is_empty())
    })
    .await
}

async fn exec(pod: &str, command: &str) -> String {
    try_sh(&format!("kubectl exec {pod} -- {command}")).await.stdout.trim_end().into()
}

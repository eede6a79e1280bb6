//! The device manager with a real plugin.

use cri_e2e::{
    Containerd, Daemon, KUBECONFIG, NODE_IP, apply, eventually, have, kubectl, sh, try_sh,
};

use crate::{ROOT, field, until};

const OFFERED: &str =
    r"{.status.capacity.lab\.example/widget} {.status.allocatable.lab\.example/widget}";
const PROTO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../pod-runtime/proto");

async fn submit(name: &str) {
    apply(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{
          nodeName: lab-node, terminationGracePeriodSeconds: 0,
          containers: [{{name: c, image: 'busybox:1.36', resources: {{limits: {{lab.example/widget: 1}}}},
            command: [sh, -c, 'stat -c %t:%T /dev/widget; exec sleep 9999']}}]}}}}"
    ))
    .await;
}

/// The numbers of the device that the pod was given.
async fn device(pod: &str) -> String {
    until(&format!("pod/{pod}"), "{.status.phase}", "Running").await;
    let log = async || Some(kubectl(&["logs", pod]).await).filter(|log| !log.is_empty());
    eventually("its output", log).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_device_is_given_twice_across_a_kill() {
    if !have("generic-device-plugin") {
        return;
    }
    let (runtime, _) = tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    #[rustfmt::skip]
    let flags = [
        "--config", "lab/config/kubelet.yaml", "--container-runtime-endpoint", runtime.socket(),
        "--root", ROOT, "--node-ip", NODE_IP, "--kubeconfig", KUBECONFIG,
    ];
    let mut agent = Daemon::start("node-agent", &flags).await;
    until("node/lab-node", crate::READY, "True").await;
    let plugin = sh(r#"generic-device-plugin --listen 127.0.0.1:8080 --domain lab.example --device '{"name": "widget", "groups": [
        {"paths": [{"path": "/dev/zero", "mountPath": "/dev/widget"}]},
        {"paths": [{"path": "/dev/full", "mountPath": "/dev/widget"}]}]}' >/run/lab/plugin.log 2>&1 </dev/null & echo $!"#)
    .await;
    until("node/lab-node", OFFERED, "2 2").await;
    submit("first").await;
    let first = device("first").await;

    agent.crash_and_restart().await;
    submit("second").await;
    let second = device("second").await;
    assert!(
        [&first, &second] == ["1:5", "1:7"] || [&first, &second] == ["1:7", "1:5"],
        "{first} {second}"
    );
    submit("third").await;
    until("pod/third", "{.status.reason}", "OutOflab.example/widget").await;

    let holders = try_sh(&format!(
        "grpcurl -plaintext -import-path {PROTO} -proto podresources.proto \
          unix:///var/lib/kubelet/pod-resources/kubelet.sock v1.PodResourcesLister/List |
        jq -ce '[.podResources[] | [.name, .containers[0].devices[0].resourceName]] | sort ==
          [[\"first\", \"lab.example/widget\"], [\"second\", \"lab.example/widget\"]]'"
    ))
    .await;
    assert!(holders.success(), "{holders:?}");

    kubectl(&["delete", "pod", "first", "--grace-period=1"]).await;
    submit("fourth").await;
    assert_eq!(device("fourth").await, first);
    sh(&format!("kill {plugin}")).await;
    until("node/lab-node", OFFERED, "2 0").await;
    assert_eq!(field("pod/second", "{.status.containerStatuses[0].restartCount}").await, "0");
}

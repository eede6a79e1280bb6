//! An agent that is configured as a kubelet is, and its pods.

use std::fs;

use cri_client::Client;
use cri_e2e::{Daemon, KUBECONFIG, NODE_IP, SCRATCH, apply, eventually, kubectl};
use serde_json::{Value, json};

pub const CONFIG: &str = "/run/lab/resources.yaml";
pub const SOCKET: &str = "/run/containerd/containerd.sock";

/// Writes the lab's own configuration with these settings in it.
pub fn configure(settings: &str) {
    let is_replaced =
        |line: &&str| line.split_once(": ").is_some_and(|(key, _)| settings.contains(key));
    let usual =
        include_str!("../../lab/config/kubelet.yaml").lines().filter(|line| !is_replaced(line));
    fs::write(CONFIG, Vec::from_iter(usual.chain([settings])).join("\n")).unwrap();
}

pub async fn start_agent(node: &str) -> Daemon {
    let root = format!("{SCRATCH}/{node}");
    let cluster = ["--kubeconfig", KUBECONFIG, "--node-name", node, "--node-ip", NODE_IP];
    let own = ["--config", CONFIG, "--runtime-endpoint", SOCKET, "--root", &root];
    Daemon::start("node-agent", &[&cluster[..], &own].concat()).await
}

/// Applies a pod whose containers sleep, unless they have a command.
pub async fn add_pod(node: &str, name: &str, mut spec: Value) {
    spec["nodeName"] = node.into();
    spec["terminationGracePeriodSeconds"] = 1.into();
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            container["image"] = "busybox:1.36".into();
            if container.get("command").is_none() {
                container["command"] = json!(["sleep", "9999"]);
            }
        }
    }
    apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
            .to_string(),
    )
    .await;
}

pub async fn get(object: &str, path: &str) -> String {
    kubectl(&["get", object, "--ignore-not-found", "-o", &format!("jsonpath={path}")]).await
}

/// Waits until what `path` selects in the object starts with `expected`.
pub async fn until(object: &str, path: &str, expected: &str) {
    eventually(&format!("{object} to have {expected}"), async || {
        let seen = get(object, path).await;
        if seen.starts_with(expected) { Ok(()) } else { Err(seen) }
    })
    .await;
}

/// Waits until a container runs.
pub async fn pid_of(pod: &str, container: &str) -> u32 {
    let client = Client::connect(SOCKET).await.unwrap();
    eventually(&format!("{container} of {pod} to run"), async || {
        let running = client.containers().pod_name(pod).running().await.ok()?;
        client.container_pid(&running.iter().find(|it| it.name == container)?.id).await.ok()
    })
    .await
}

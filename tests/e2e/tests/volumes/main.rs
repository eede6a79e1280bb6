//! Persistent volumes under `node-agent`, on containerd and with a kubelet's permissions.

#[allow(dead_code)]
#[path = "../cluster/control_plane.rs"]
mod control_plane;
mod csi;
mod database;
mod takeover;

use cri_e2e::{
    CLIENT_CA, Containerd, Daemon, HostPathDriver, NODE_IP, NODE_NAME, apply, eventually, sh,
    try_sh,
};
use serde_json::{Value, json};

use self::control_plane::{ControlPlane, NODE_KUBECONFIG};

const ROOT: &str = "/var/lib/kubelet";

/// Starts a cluster of one node, and gives its agent.
async fn start_node() -> Daemon {
    let (runtime, mut control_plane) =
        tokio::join!(Daemon::containerd(Containerd::V2), ControlPlane::prepare());
    control_plane.start().await;
    start_agent(&runtime, NODE_KUBECONFIG).await
}

async fn start_agent(runtime: &Daemon, kubeconfig: &str) -> Daemon {
    #[rustfmt::skip]
    let flags = [
        "--runtime-endpoint", runtime.socket(), "--root-dir", ROOT, "--node-ip", NODE_IP,
        "--kubeconfig", kubeconfig, "--client-ca", CLIENT_CA,
    ];
    Daemon::start("node-agent", &flags).await
}

fn claim(name: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": name}})
}

fn local(path: &str, node: &str) -> Value {
    let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
    json!({"local": {"path": path}, "nodeAffinity": {"required": required}})
}

/// A pod that has these volumes at `/0`, `/1` and so on, runs a script, and then stays.
fn pod(name: &str, sources: &[Value], script: &str) -> Value {
    let mut volumes = sources.to_vec();
    let mut mounts = Vec::new();
    for (index, volume) in volumes.iter_mut().enumerate() {
        volume["name"] = format!("v{index}").into();
        mounts.push(json!({"name": volume["name"], "mountPath": format!("/{index}")}));
    }
    let script = format!("trap exit TERM; {script}; echo END; sleep 9999 & wait");
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeName": NODE_NAME,
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 1,
        "volumes": volumes,
        "containers": [{
            "name": "c", "image": "busybox:1.36", "command": ["sh", "-c", script], "volumeMounts": mounts,
        }],
    }})
}

/// Creates a pod, and gives what its script printed.
async fn output(pod: &Value) -> String {
    apply(&pod.to_string()).await;
    printed(pod["metadata"]["name"].as_str().unwrap()).await
}

async fn printed(pod: &str) -> String {
    eventually(&format!("the output of {pod}"), async || {
        let log = try_sh(&format!("cut -d ' ' -f 4- /var/log/pods/default_{pod}_*/c/0.log")).await;
        log.stdout.strip_suffix("END\n").map(|text| text.trim_end().to_owned())
    })
    .await
}

/// Waits until a script prints exactly this.
async fn until(script: &str, expected: &str) {
    eventually(&format!("`{script}` to print {expected:?}"), async || {
        let seen = try_sh(script).await;
        if seen.stdout.trim_end() == expected { Ok(()) } else { Err(seen) }
    })
    .await;
}

async fn until_record(driver: &HostPathDriver, expected: [usize; 3]) {
    eventually(&format!("the driver's record to be {expected:?}"), async || {
        match driver.record() {
            Some(record) if record == expected => Ok(()),
            other => Err(other),
        }
    })
    .await;
}

async fn assert_no_pod_is_left() {
    until(&format!("ls {ROOT}/pods; grep -e {ROOT}/pods -e {ROOT}/plugins /proc/mounts"), "").await;
}

/// Has the kernel free a loop device once the lab's processes and mounts have let go of it.
async fn free_with_the_lab(device: &str) {
    std::mem::forget(std::fs::File::open(device).unwrap());
    sh(&format!("losetup -d {device}")).await;
}

/// Loop devices belong to the machine and not to a lab, so the tests that use them take turns.
async fn has_loop_devices() -> bool {
    let turn = std::fs::File::open(env!("CARGO_MANIFEST_DIR")).unwrap();
    turn.lock().unwrap();
    std::mem::forget(turn);
    let found = try_sh("test -b \"$(losetup -f)\"").await.success();
    if !found {
        println!("NOTE: there is no loop device, so block devices were not tried");
    }
    found
}

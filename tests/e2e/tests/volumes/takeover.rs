//! The agent undoes the volumes that the real kubelet has set up, and the kubelet the agent's.

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, HostPathDriver, KUBECONFIG, apply, bind_claim, sh};
use serde_json::{Value, json};

use crate::{
    ROOT, assert_no_pod_is_left, claim, free_with_the_lab, has_loop_devices, local, pod,
    start_agent, until, until_record,
};

const DRIVER: &str = HostPathDriver::NAME;
const LOCAL: &str = "/var/lib/lab/local";

struct Node {
    runtime: Daemon,
    driver: HostPathDriver,
    /// An inline CSI volume, claims on a CSI volume and a directory, and perhaps on two devices.
    sources: Vec<Value>,
    has_devices: bool,
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_agent_and_the_kubelet_undo_each_others_volumes() {
    if !HostPathDriver::is_installed() {
        return;
    }
    let (runtime, _) = tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    let (kubelet, driver) =
        tokio::join!(Daemon::kubelet(runtime.socket(), &[]), HostPathDriver::start());
    let mut node = Node::new(runtime, driver).await;
    let id = node.driver.create_volume("disk", "mount").await;
    bind_claim("disk", json!({"csi": {"driver": DRIVER, "volumeHandle": id}})).await;
    node.add_devices().await;

    node.run_two_pods_and_kill(&kubelet, "kubelet").await;
    let agent = start_agent(&node.runtime, KUBECONFIG).await;
    node.expect_both_undone("kubelet").await;

    node.run_two_pods_and_kill(&agent, "agent").await;
    Daemon::kubelet(node.runtime.socket(), &[]).await;
    node.expect_both_undone("agent").await;

    for volume in [format!("{}/{id}", HostPathDriver::DATA), LOCAL.into()] {
        let names = sh(&format!("sort -u {volume}/sub/names | xargs")).await;
        assert_eq!(names, "agent-gone agent-kept kubelet-gone kubelet-kept");
    }
}

impl Node {
    async fn new(runtime: Daemon, driver: HostPathDriver) -> Self {
        apply(&format!(
            "{{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {{name: {DRIVER}}}, spec: {{
              attachRequired: false, podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral]}}}}"
        ))
        .await;
        std::fs::create_dir(LOCAL).unwrap();
        bind_claim("local", local(LOCAL, "lab-node")).await;
        let sources = vec![json!({"csi": {"driver": DRIVER}}), claim("disk"), claim("local")];
        Self { runtime, driver, sources, has_devices: has_loop_devices().await }
    }

    async fn add_devices(&mut self) {
        if !self.has_devices {
            return;
        }
        let device = sh("cd /var/lib/lab; truncate -s 16M disk; losetup -f --show disk").await;
        free_with_the_lab(&device).await;
        bind_claim("device", local(&device, "lab-node")).await;
        let id = self.driver.create_volume("raw", "block").await;
        free_with_the_lab(&sh(&format!("losetup -j {}/{id} -nO NAME", HostPathDriver::DATA)).await)
            .await;
        let source = json!({"driver": DRIVER, "volumeHandle": id});
        bind_claim("raw", json!({"volumeMode": "Block", "csi": source})).await;
        self.sources.extend([claim("device"), claim("raw")]);
    }

    /// Leaves the mounts of two pods, one of which is deleted before the successor starts.
    async fn run_two_pods_and_kill(&self, program: &Daemon, prefix: &str) {
        until("kubectl get csinode lab-node -o 'jsonpath={.spec.drivers[*].name}'", DRIVER).await;
        for name in [format!("{prefix}-gone"), format!("{prefix}-kept")] {
            let script = format!("echo {name} | tee -a /1/names /2/names");
            let mut pod = pod(&name, &self.sources, &script);
            let container = &mut pod["spec"]["containers"][0];
            container["volumeMounts"][1]["subPath"] = "sub".into();
            container["volumeMounts"][2]["subPath"] = "sub".into();
            if self.has_devices {
                container["volumeMounts"].as_array_mut().unwrap().pop();
                container["volumeDevices"] = json!([{"name": "v4", "devicePath": "/dev/raw"}]);
            }
            apply(&pod.to_string()).await;
        }
        until(&format!("grep -c {prefix} {LOCAL}/sub/names"), "2").await;
        program.kill().await;
        let client = Client::connect(self.runtime.socket()).await.unwrap();
        for sandbox in client.sandboxes().await.unwrap() {
            client.stop_sandbox(&sandbox.id).await.unwrap();
            client.remove_sandbox(&sandbox.id).await.unwrap();
        }
        sh(&format!("kubectl delete pod {prefix}-gone --force")).await;
    }

    async fn expect_both_undone(&self, prefix: &str) {
        let claims = 1 + usize::from(self.has_devices);
        until(&format!("grep -c {prefix}-kept {LOCAL}/sub/names"), "2").await;
        until_record(&self.driver, [claims + 1, claims, claims + 1]).await;
        sh(&format!("kubectl delete pod {prefix}-kept --timeout 60s")).await;
        until_record(&self.driver, [claims, 0, 0]).await;
        assert_no_pod_is_left().await;
        let files = format!("find {ROOT}/plugins/kubernetes.io ! -type d");
        until(&format!("{files}; losetup -nO BACK-FILE | grep {ROOT}"), "").await;
    }
}

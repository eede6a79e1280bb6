//! The kit's example `runc_shim`, under the real kubelet and API server.

use std::time::Duration;

use cri_api::v1::{
    LinuxContainerConfig, LinuxContainerResources, LinuxContainerSecurityContext, NamespaceOption,
};
use cri_client::Client;
use cri_e2e::{Daemon, NODE_NAME, REGISTRY, SCRATCH, apply, eventually, kubectl, sh, try_sh};
use serde_json::json;

use crate::node::{BUSYBOX, Node, container, pod, separate_pids};

const SOCKET: &str = "/run/runc-shim.sock";

#[test]
fn the_example_stays_short() {
    let lines = include_str!("../../../../cri-server-kit/examples/runc_shim.rs").lines().count();
    assert!(lines < 200, "{lines}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_example_runs_a_pulled_image_under_the_kubelet() {
    let root = format!("{SCRATCH}/runc-shim");
    let args = [SOCKET, &root, REGISTRY];
    let (shim, _) = tokio::join!(Daemon::start("examples/runc_shim", &args), Daemon::apiserver());
    let node =
        Node { cri: eventually("the shim", async || Client::connect(SOCKET).await).await, shim };
    node.cri.pull(BUSYBOX).await.unwrap();
    endings(&node).await;
    node.remove_pods().await;
    node.cri.remove_image(BUSYBOX).await.unwrap();

    Daemon::kubelet(SOCKET, &[]).await;
    let script = "echo serving $(hostname); httpd -h /etc; trap exit TERM; sleep 600 & wait";
    let probe = json!({"exec": {"command": ["test", "-e", "/dev/shm/seen"]}, "periodSeconds": 1});
    let spec = json!({
        "nodeName": NODE_NAME,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": [{"name": "init", "image": BUSYBOX, "command": ["touch", "/dev/shm/seen"]}],
        "containers": [
            {"name": "web", "image": BUSYBOX, "command": ["sh", "-c", script], "readinessProbe": probe},
        ],
    });
    let manifest =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    apply(&manifest.to_string()).await;
    let ready = "kubectl get pod web -o 'jsonpath={.status.containerStatuses[0].ready}'";
    eventually("the pod", async || try_sh(ready).await.stdout == "true").await;
    assert_eq!(kubectl(&["logs", "web", "-c", "web"]).await, "serving web");
    assert_eq!(kubectl(&["exec", "web", "-c", "web", "--", "hostname"]).await, "web");
    let fetch = "curl -s $(kubectl get pod web -o 'jsonpath={.status.podIP}')/hostname";
    eventually("the server", async || try_sh(fetch).await.stdout == "web\n").await;

    kubectl(&["delete", "pod", "web"]).await;
    node.remove_pods().await;
    let left = format!(
        "grep {root}/ /proc/self/mountinfo; ls /run/runc-shim; ip -oneline link show type veth"
    );
    eventually("nothing to be left", async || try_sh(&left).await.stdout.is_empty()).await;
}

/// Each way to end, with the OCI runtime in the foreground.
async fn endings(node: &Node) {
    let refusal = node.run(pod("shared", NamespaceOption::new()), "").await.err().unwrap();
    assert!(refusal.message().contains("SharedPid"), "{refusal}");
    let pod = node.run(pod("endings", separate_pids()), "").await.unwrap();

    let typo = pod.create(container("typo", "").with_command(["no-such-program"])).await.unwrap();
    let error = node.cri.start_container(&typo).await.unwrap_err();
    assert!(error.message().contains("no-such-program"), "{error}");

    let failing = pod.start(container("failing", "echo bye; exit 3")).await;
    assert_eq!(node.cri.wait_for_exit(&failing).await.unwrap().exit_code, Some(3));
    assert_eq!(pod.log("failing"), ["bye"]);

    let security = LinuxContainerSecurityContext::new().with_namespace_options(separate_pids());
    let limits = LinuxContainerResources::new().with_memory_limit_in_bytes(32 << 20);
    let linux = LinuxContainerConfig::new().with_security_context(security).with_resources(limits);
    let hog = container("hog", "dd if=/dev/zero of=/dev/null bs=128M count=1").with_linux(linux);
    let hog = pod.start(hog).await;
    assert_eq!(node.cri.wait_for_exit(&hog).await.unwrap().reason, "OOMKilled");

    let deaf = pod.start(container("deaf", "exec sleep 605")).await;
    let terminal = node.cri.exec(&deaf, ["tty"]).stdin(true).tty(true).await.unwrap();
    assert!(terminal.wait_with_output().await.unwrap().stdout.starts_with(b"/dev/pts/"));
    node.cri.exec_sync(&deaf, ["sleep", "606"], Some(Duration::from_secs(1))).await.unwrap_err();
    let count = async |number| sh(&format!("pgrep --count --full '^sleep {number}' || true")).await;
    eventually("the exec to be killed", async || count(606).await == "0").await;
    node.cri.stop_container(&deaf, Duration::from_secs(1)).await.unwrap();
    assert_eq!(node.cri.container_status(&deaf).await.unwrap().exit_code, Some(137));
    assert_eq!(count(605).await, "0");
}

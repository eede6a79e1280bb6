//! cri-proxy in front of a real runtime and one of our shims at once.

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, NODE_NAME, apply, critest, eventually, kubectl, try_sh};
use serde_json::{Value, json};

const AUDIT: &str = "/run/lab/audit.json";

/// Returns the proxy and the shim, whose handler is `other`.
async fn start(runtime: &Daemon, shim: &str) -> [Daemon; 2] {
    let shim = Daemon::shim(shim, &[]).await;
    let default = format!("--backend=default={}", runtime.socket());
    let other = format!("--backend=other={}", shim.socket());
    [Daemon::server("cri-proxy", &[&default, &other, "--audit", AUDIT]).await, shim]
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn critest_passes_through_the_proxy() {
    // The proxy claims only the features that both runtimes have, and critest skips the rest.
    let [proxy, _] = start(&Daemon::containerd(Containerd::V2).await, "oci-shim").await;
    let Some(specs) = critest(proxy.socket(), &[], &[]).await else { return };
    assert_eq!(specs.failed, [""; 0]);
    if std::env::var_os("CRITEST_FOCUS").is_none() {
        assert!(specs.passed.len() >= 105, "left out: {:#?}", specs.skipped);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kubelet_reaches_containerd_and_a_shim() {
    route_by_runtime_class(Daemon::containerd(Containerd::V2).await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kubelet_reaches_crio_and_a_shim() {
    let Some(crio) = Daemon::crio(&[]).await else { return };
    route_by_runtime_class(crio).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kubelet_reaches_cri_dockerd_and_a_shim() {
    let Some(cri_dockerd) = Daemon::cri_dockerd().await else { return };
    route_by_runtime_class(cri_dockerd).await;
}

async fn route_by_runtime_class(runtime: Daemon) {
    let ([mut proxy, shim], _) = tokio::join!(start(&runtime, "process-shim"), Daemon::apiserver());
    Daemon::kubelet(proxy.socket(), &[]).await;
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
        "metadata": { "name": "process" }, "handler": "other",
    });
    apply(&class.to_string()).await;
    let pods = [("contained", "busybox:1.36", None), ("bare", "host", Some("process"))];
    for (name, image, class) in pods {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name },
            "spec": {
                "nodeName": NODE_NAME, "runtimeClassName": class, "hostNetwork": class.is_some(),
                "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
                "containers": [{
                    "name": "app", "image": image, "imagePullPolicy": "IfNotPresent",
                    "command": ["sleep", "3600"],
                    "env": [{ "name": "TOKEN", "value": "s3cret" }],
                }],
            },
        });
        apply(&pod.to_string()).await;
    }
    kubectl(&["wait", "--for=condition=Ready", "--timeout=60s", "pod/contained", "pod/bare"]).await;
    let pods_in = async |runtime: &Daemon| -> Vec<String> {
        let client = Client::connect(runtime.socket()).await.unwrap();
        let request = cri_api::v1::ListPodSandboxRequest::new();
        let list = client.raw().list_pod_sandbox(&cri_api::Context::new(), request).await.unwrap();
        let ready =
            list.items.iter().filter(|pod| pod.state == cri_api::v1::PodSandboxState::Ready);
        ready.map(|pod| pod.metadata().name.clone()).collect()
    };
    assert_eq!(pods_in(&runtime).await, ["contained"]);
    assert_eq!(pods_in(&shim).await, ["bare"]);

    proxy.crash_and_restart().await;
    for (name, ..) in pods {
        let exec = format!("kubectl exec {name} -- sh -c 'test $TOKEN = s3cret'");
        eventually("an exec through the new proxy", async || try_sh(&exec).await.success()).await;
    }
    let restarts = "-o=jsonpath={.items[*].status.containerStatuses[*].restartCount}";
    assert_eq!(kubectl(&["get", "pods", restarts]).await, "0 0");
    kubectl(&["delete", "pods", "--all", "--timeout=60s"]).await;
    assert_eq!([pods_in(&runtime).await, pods_in(&shim).await].concat(), [""; 0]);

    assert_eq!(proxy.terminate().await, Some(0));
    let audit = std::fs::read_to_string(AUDIT).unwrap();
    assert!(!audit.contains("s3cret"));
    let lines = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut runs: Vec<_> = lines.filter(|line| line["rpc"] == "RunPodSandbox").collect();
    runs.sort_by_key(|line| line["pod"].to_string());
    let runs: Vec<_> = runs.iter().map(|line| json!([line["pod"], line["handler"]])).collect();
    assert_eq!(runs, [json!(["default/bare", "other"]), json!(["default/contained", null])]);
}

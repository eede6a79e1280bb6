//! A full node under the real kubelet and API server.

use std::time::Duration;

use cri_e2e::{Daemon, NODE_NAME, apply, eventually, eventually_within, kubectl};
use serde_json::{Value, json};

use crate::node::Node;

const PODS: usize = 110;
const PATIENCE: Duration = Duration::from_secs(300);

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kubelet_runs_a_full_node() {
    let (mut node, _) = tokio::join!(Node::start(), Daemon::apiserver());
    let flags = ["--kube-api-qps=500", "--kube-api-burst=500", "--event-qps=500"];
    Daemon::kubelet(node.shim.socket(), &flags).await;
    let pods: Vec<_> = (0..PODS).map(manifest).collect();
    apply(&json!({"apiVersion": "v1", "kind": "List", "items": pods}).to_string()).await;
    let ready = r#"jsonpath={.items[*].status.containerStatuses[?(@.ready==true)].restartCount}"#;
    let restarts = async || kubectl(&["get", "pods", "--output", ready]).await;
    let none_restarted = vec!["0"; PODS].join(" ");
    eventually_within(PATIENCE, "every pod", async || restarts().await == none_restarted).await;
    let running = async |node: &Node| {
        let mut ids: Vec<_> =
            node.cri.containers().running().await?.into_iter().map(|it| it.id).collect();
        ids.sort();
        Ok::<_, cri_api::Error>(ids)
    };
    let before = running(&node).await.unwrap();
    node.shim.crash_and_restart().await;

    let address = kubectl(&["get", "pod", "web-109", "--output", "jsonpath={.status.podIP}"]).await;
    let fetch = format!("kubectl exec web-0 -- wget -qO- http://{address}/hostname");
    eventually("one pod to reach another", async || {
        cri_e2e::try_sh(&fetch).await.stdout == "web-109\n"
    })
    .await;
    assert_eq!(kubectl(&["logs", "web-57"]).await, "serving web-57");
    let summary = format!("/api/v1/nodes/{NODE_NAME}/proxy/stats/summary");
    eventually("figures for every container", async || {
        let summary: Value =
            serde_json::from_str(&kubectl(&["get", "--raw", &summary]).await).unwrap();
        let measured = |pod: &&Value| {
            let figures =
                ["/cpu/usageCoreNanoSeconds", "/memory/workingSetBytes", "/rootfs/inodesUsed"];
            figures.iter().all(|figure| {
                pod["containers"][0].pointer(figure).and_then(Value::as_u64) > Some(0)
            })
        };
        let count = summary["pods"].as_array().into_iter().flatten().filter(measured).count();
        if count == PODS { Ok(()) } else { Err((count, summary["pods"][0].to_string())) }
    })
    .await;
    assert_eq!((before.len(), running(&node).await.unwrap()), (PODS, before));

    kubectl(&["delete", "--raw", "/api/v1/namespaces/default/pods"]).await;
    eventually_within(PATIENCE, "the kubelet to stop every pod", async || {
        kubectl(&["get", "pods", "--output", "name"]).await.is_empty()
    })
    .await;
    // The kubelet collects stopped sandboxes only once a minute.
    assert!(node.cri.sandboxes().ready().await.unwrap().is_empty());
    node.remove_pods().await;
    node.assert_clean().await;
}

fn manifest(index: usize) -> Value {
    let script = "echo serving $HOSTNAME; httpd -h /etc; trap exit TERM; sleep 3600 & wait";
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("web-{index}")},
        "spec": {
            "nodeName": NODE_NAME,
            "shareProcessNamespace": index == 0,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "web",
                "image": crate::node::BUSYBOX,
                "command": ["sh", "-c", script],
                "resources": {"requests": {"cpu": "1m", "memory": "1Mi"}, "limits": {"memory": "64Mi"}},
            }],
        },
    })
}

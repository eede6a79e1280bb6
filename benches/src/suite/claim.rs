//! node-agent beside the kubelet, each alone on containerd 2 with an API server and the CSI hostpath
//! driver, which stages and publishes and needs no attachment.
//!
//! From just before `curl` posts a pod with a bound claim, to the time at which the runtime writes
//! the pod's first line to its log. The pod reads that line from the volume. Pods run one at a time
//! after one that is not counted, and each is deleted and its volume unstaged before the next.

use std::fs;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use cri_client::Client;
use cri_e2e::{
    Containerd, Daemon, HostPathDriver, KUBECONFIG, NODE_IP, NODE_NAME, apply, bind_claim,
    eventually, sh, try_sh,
};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

const CURL: &str = r#"curl -skf -H "Authorization: Bearer $(cut -d, -f1 /run/lab/tokens.csv)""#;
const PODS: &str = "https://127.0.0.1:6443/api/v1/namespaces/default/pods";

pub const BENCHMARKS: &[Benchmark] = &[Benchmark {
    name: "agent-claim",
    peer: "kubelet 1.34",
    needs_lab: true,
    figures: &[Figure {
        work: "Pod with a bound claim to first output, median",
        unit: "ms",
        target: Target::AtMost(0.4),
    }],
    measure: |trial| first_output(trial).boxed_local(),
}];

async fn first_output(trial: Trial) -> Result<Vec<f64>> {
    ensure!(HostPathDriver::is_installed(), "the CSI hostpath driver is not installed");
    let (containerd, _) = tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    let socket = containerd.socket();
    Client::connect(socket).await?.pull("busybox:1.36").await?;
    #[rustfmt::skip]
    let flags = [
        "--runtime-endpoint", socket, "--root-dir", "/var/lib/kubelet", "--node-ip", NODE_IP, "--kubeconfig", KUBECONFIG,
    ];
    let _agent = match trial.side {
        Side::Ours => Daemon::start("node-agent", &flags).await,
        Side::Peer => Daemon::kubelet(socket, &[]).await,
    };
    let name = HostPathDriver::NAME;
    apply(&format!(
        "{{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {{name: {name}}}, spec: {{attachRequired: false}}}}"
    ))
    .await;
    let driver = HostPathDriver::start().await;
    let id = driver.create_volume("disk", "mount").await;
    fs::write(format!("{}/{id}/word", HostPathDriver::DATA), "plum\n")?;
    bind_claim("disk", json!({"csi": {"driver": name, "volumeHandle": id}})).await;
    eventually("the driver's registration", async || {
        try_sh("kubectl get csinode -o json").await.stdout.contains(name)
    })
    .await;

    let mut times = Vec::new();
    for index in 0..=trial.size(7, 1) {
        times.push(run_pod(&format!("pod-{index}")).await?);
        // The driver has its one volume, staged and published at no path.
        eventually("the unstaging", async || driver.record() == Some([1, 0, 0])).await;
    }
    Ok(vec![median(&times[1..])])
}

async fn run_pod(name: &str) -> Result<f64> {
    let pod = json!({"metadata": {"name": name}, "spec": {
        "nodeName": NODE_NAME,
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "disk"}}],
        "containers": [{
            "name": "app",
            "image": "busybox:1.36",
            "command": ["sh", "-c", "trap exit TERM; cat /v/word; sleep 3600 & wait"],
            "volumeMounts": [{"name": "v", "mountPath": "/v"}],
        }],
    }});
    let posted = SystemTime::now();
    let reply = sh(&format!("{CURL} -H 'Content-Type: application/json' -d '{pod}' {PODS}")).await;
    let reply: Value = serde_json::from_str(&reply)?;
    let uid = reply["metadata"]["uid"].as_str().unwrap_or_default();
    let log = format!("/var/log/pods/default_{name}_{uid}/app/0.log");
    eventually("the output", async || fs::read_to_string(&log).is_ok_and(|it| it.contains("plum")))
        .await;
    let printed = fs::metadata(&log)?.modified()?;
    sh(&format!("{CURL} -X DELETE {PODS}/{name}")).await;
    Ok(printed.duration_since(posted)?.as_secs_f64() * 1000.0)
}

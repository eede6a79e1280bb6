//! The pods in `pods/` under the kubelet, then under the agent, through one API server.
//!
//! A pod's `e2e/expect` annotation is the summary at which it has settled, and the kubelet is held
//! to it too. With `e2e/first` and `e2e/then`, a command is run when it reaches that first summary.
//! In the files, `NODE` stands for the node and its namespace, and `PORT1` and `PORT2` for its ports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::time::Duration;

use cri_client::Client;
use cri_client::logs::Stream;
use cri_e2e::{
    Containerd, Daemon, KUBECONFIG, NODE_IP, NODE_NAME, REGISTRY, SCRATCH, eventually,
    eventually_within, kubectl, run, sh, try_sh,
};
use serde_json::Value;

const PODS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agent/pods");
const PATIENCE: Duration = Duration::from_secs(120);

/// Everything that must be the same, by pod.
type Reports = BTreeMap<String, String>;

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_agent_does_what_the_kubelet_does() {
    let (containerd, _) = tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    let kubelet = Daemon::kubelet(containerd.socket(), &[]).await;
    let expected = round(NODE_NAME, 30_100, containerd.socket()).await;
    assert!(expected.len() >= 20);
    // It would remove the agent's pods as orphans. Its own stay, for the agent to leave alone.
    kubelet.kill().await;
    let client = Client::connect(containerd.socket()).await.unwrap();
    let theirs = async || client.sandboxes().namespace(NODE_NAME).await.unwrap().len();
    let before = theirs().await;

    let agent = start_agent("on-containerd", containerd.socket()).await;
    compare(&expected, &round("on-containerd", 30_200, containerd.socket()).await, "containerd");
    assert_eq!(theirs().await, before);
    assert_eq!(agent.terminate().await, Some(0));

    let shim =
        Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY, "--handler", "runc=runc"]).await;
    start_agent("on-oci-shim", shim.socket()).await;
    compare(&expected, &round("on-oci-shim", 30_300, shim.socket()).await, "oci-shim");
}

async fn start_agent(node: &str, socket: &str) -> Daemon {
    let root = format!("{SCRATCH}/{node}");
    let cluster = ["--kubeconfig", KUBECONFIG, "--node-name", node, "--node-ip", NODE_IP];
    Daemon::start(
        "node-agent",
        &[&cluster[..], &["--runtime-endpoint", socket, "--root", &root]].concat(),
    )
    .await
}

fn compare(expected: &Reports, actual: &Reports, runtime: &str) {
    let differing = expected.iter().filter(|(pod, report)| actual[*pod] != **report);
    let shown = |(pod, report)| format!("== {pod}\n-- kubelet\n{report}-- agent\n{}", actual[pod]);
    let differences: Vec<_> = differing.map(shown).collect();
    assert!(differences.is_empty(), "on {runtime}:\n{}", differences.concat());
    println!("NOTE: {} pods under node-agent on {runtime} match the kubelet's", expected.len());
}

/// Runs all the pods at once on one node.
async fn round(node: &str, ports: u16, socket: &str) -> Reports {
    let files =
        fs::read_dir(PODS).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let pods: Vec<_> = files.collect();
    let manifests = format!("{}---\n{}", include_str!("objects.yaml"), pods.join("---\n"))
        .replace("NODE", node)
        .replace("PORT1", &(ports + 1).to_string())
        .replace("PORT2", &(ports + 2).to_string());
    eventually("the node", async || try_sh(&format!("kubectl get node {node}")).await.success())
        .await;
    let applied = run("kubectl", &["apply", "-n", node, "-f-"], manifests.as_bytes()).await;
    assert!(applied.success(), "{}", applied.stderr);

    let client = Client::connect(socket).await.unwrap();
    let (mut reports, mut acted) = (Reports::new(), BTreeSet::new());
    eventually_within(PATIENCE, &format!("the pods on {node} to settle"), async || {
        let list = kubectl(&["get", "--raw", &format!("/api/v1/namespaces/{node}/pods")]).await;
        let list: Value = serde_json::from_str(&list).unwrap();
        let mut unsettled = Vec::new();
        for pod in items(&list["items"]) {
            let (name, notes) = (text(&pod["metadata"]["name"]), &pod["metadata"]["annotations"]);
            let now = summary(&pod["status"]);
            if reports.contains_key(name) {
                continue;
            }
            if now == notes["e2e/first"] && acted.insert(name.to_owned()) {
                sh(text(&notes["e2e/then"])).await;
            }
            if now != notes["e2e/expect"] {
                unsettled.push(format!("{name} is {now:?}, not {}", notes["e2e/expect"]));
                continue;
            }
            match report(&client, pod).await {
                Ok(report) => _ = reports.insert(name.into(), report.replace(node, "NODE")),
                Err(error) => unsettled.push(format!("{name}: {error}")),
            }
        }
        if reports.len() == pods.len() {
            return Ok(());
        }
        // Asking more often would take the CPU that the pods need.
        tokio::time::sleep(Duration::from_millis(500)).await;
        Err(unsettled.join("; "))
    })
    .await;
    reports
}

/// The phase and readiness, and each container as `name[#restarts]=state`.
fn summary(status: &Value) -> String {
    if let Some(reason) = status["reason"].as_str() {
        return format!("{}:{reason}", text(&status["phase"]));
    }
    let mut words = vec![text(&status["phase"]).to_owned()];
    if items(&status["conditions"]).any(|c| c["type"] == "Ready" && c["status"] == "True") {
        words.push("ready".into());
    }
    for container in containers(status) {
        let (name, state) = (text(&container["name"]), &container["state"]);
        let run = match container["restartCount"].as_u64() {
            Some(count @ 1..) => format!("{name}#{count}"),
            _ => name.into(),
        };
        words.push(match (state["waiting"]["reason"].as_str(), &state["terminated"]) {
            (Some("ErrImagePull"), _) => format!("{name}=ImagePullBackOff"),
            (Some(reason), _) => format!("{name}={reason}"),
            (_, Value::Null) => format!("{run}=running"),
            (_, end) => format!("{run}={}:{}", end["exitCode"], text(&end["reason"])),
        });
    }
    words.join(" ")
}

/// The summary, the conditions, the start order, and each container's details and output.
async fn report(client: &Client, pod: &Value) -> cri_client::Result<String> {
    let status = &pod["status"];
    let mut report = format!("{} {}\n", summary(status), status["qosClass"]);
    if status["reason"].is_string() {
        return Ok(report);
    }
    let mut starts = Vec::new();
    for container in containers(status) {
        let (name, end) = (text(&container["name"]), &container["state"]["terminated"]);
        // The text of a start error is the runtime's own.
        let message = if end["reason"] == "StartError" { &Value::Null } else { &end["message"] };
        let (ready, before) =
            (&container["ready"], &container["lastState"]["terminated"]["exitCode"]);
        writeln!(report, "{name}: ready {ready}, exit before {before}, message {message}").unwrap();

        let id = text(&container["containerID"]).split_once("://").map(|(_, id)| id);
        let readable =
            pod["metadata"]["deletionTimestamp"].is_null() && end["reason"] != "StartError";
        let Some(id) = id.filter(|_| readable) else { continue };
        starts.push((client.container_status(id).await?.started_at, name));
        // A running container may have yet to print.
        for stream in [Stream::Stdout, Stream::Stderr].into_iter().filter(|_| end.is_object()) {
            let mut logs = client.logs(id).only(stream).await?;
            while let Some(batch) = logs.next_batch().await? {
                batch
                    .iter()
                    .for_each(|line| writeln!(report, "  {stream:?} {}", line.text()).unwrap());
            }
        }
    }
    starts.sort();
    writeln!(report, "started {:?}", Vec::from_iter(starts.iter().map(|(_, name)| name))).unwrap();
    for kind in ["Initialized", "ContainersReady", "Ready"] {
        let condition = items(&status["conditions"]).find(|condition| condition["type"] == kind);
        let condition = condition.unwrap_or(&Value::Null);
        writeln!(report, "{kind} {} {}", condition["status"], condition["reason"]).unwrap();
    }
    Ok(report)
}

fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    lists.into_iter().flat_map(|list| items(&status[list]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

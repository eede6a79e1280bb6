//! The pods in `pods/` under the kubelet, then under the agent, through one API server.
//!
//! A pod's `e2e/expect` annotation is the summary at which it has settled, and the kubelet is held
//! to it too. The command in `e2e/then` is run once for each summary in a line of `e2e/first`.
//! A pod with `e2e/warning` has not settled until a warning Event about it holds that word.
//! In the files, `NODE` stands for the node and its namespace, and `PORT1` and `PORT2` for its ports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::time::{Duration, Instant};

use cri_client::Client;
use cri_client::logs::Stream;
use cri_e2e::{
    Containerd, Daemon, KUBECONFIG, NODE_IP, NODE_NAME, PRIVATE_REGISTRY, REGISTRY, SCRATCH,
    eventually, kubectl, run, sh, try_sh,
};
use serde_json::Value;

const PODS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agent/pods");
const PATIENCE: Duration = Duration::from_secs(90);
const UNSETTLED: &str = "never settled: ";
const SYSCTLS: &str = "--allowed-unsafe-sysctls=net.core.somaxconn,kernel.msg*";
const DOCKER_CONFIG: &str = r#"{"auths": {"127.0.0.1:5001/library/nginx": {"username": "lab", "password": "open-sesame"}}}"#;

/// Everything that must be the same, by pod.
type Reports = BTreeMap<String, String>;

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_agent_does_what_the_kubelet_does() {
    let (containerd, ..) = tokio::join!(
        Daemon::containerd(Containerd::V2),
        Daemon::apiserver(),
        Daemon::private_registry()
    );
    fs::write("/var/lib/kubelet/config.json", DOCKER_CONFIG).unwrap();
    let kubelet = Daemon::kubelet(containerd.socket(), &[SYSCTLS]).await;
    let expected = round(NODE_NAME, 30_100, containerd.socket()).await;
    let unsettled = Vec::from_iter(expected.iter().filter(|(_, text)| text.starts_with(UNSETTLED)));
    assert!(expected.len() >= 20 && unsettled.is_empty(), "under the kubelet: {unsettled:#?}");
    // It would remove the agent's pods as orphans. Its own stay, for the agent to leave alone.
    kubelet.kill().await;

    let agent = start_agent("on-containerd", containerd.socket()).await;
    let on_containerd = round("on-containerd", 30_200, containerd.socket()).await;
    let client = Client::connect(containerd.socket()).await.unwrap();
    let theirs = client.containers().namespace(NODE_NAME).pod_name("network-probes").running();
    assert_eq!(theirs.await.unwrap().len(), 1);
    assert_eq!(agent.terminate().await, Some(0));

    let shim = Daemon::shim(
        "oci-shim",
        &[
            "--registry-mirror",
            REGISTRY,
            "--insecure-registry",
            PRIVATE_REGISTRY,
            "--handler",
            "runc=runc",
        ],
    )
    .await;
    start_agent("on-oci-shim", shim.socket()).await;
    let on_shim = round("on-oci-shim", 30_300, shim.socket()).await;

    let differences = differences(&expected, &on_containerd, "containerd")
        + &differences(&expected, &on_shim, "oci-shim");
    assert!(differences.is_empty(), "\n{differences}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_crio() {
    let Some(crio) = Daemon::crio(&[]).await else { return };
    compare_on(&crio).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_cri_dockerd() {
    let Some(cri_dockerd) = Daemon::cri_dockerd().await else { return };
    compare_on(&cri_dockerd).await;
}

/// The kubelet and then the agent, on one runtime.
async fn compare_on(runtime: &Daemon) {
    tokio::join!(Daemon::apiserver(), Daemon::private_registry());
    fs::write("/var/lib/kubelet/config.json", DOCKER_CONFIG).unwrap();
    let kubelet = Daemon::kubelet(runtime.socket(), &[SYSCTLS]).await;
    let mut expected = round(NODE_NAME, 30_100, runtime.socket()).await;
    // The annotations say what happens on containerd, and other runtimes differ in a few pods.
    for (pod, _) in expected.extract_if(.., |_, report| report.starts_with(UNSETTLED)) {
        println!("NOTE: {pod} is not compared: the kubelet does not run it as on containerd");
    }
    assert!(expected.len() >= 25, "{:?}", expected.keys());
    kubelet.kill().await;

    start_agent("agent", runtime.socket()).await;
    let actual = round("agent", 30_200, runtime.socket()).await;
    let differences = differences(&expected, &actual, runtime.name());
    assert!(differences.is_empty(), "\n{differences}");
}

async fn start_agent(node: &str, socket: &str) -> Daemon {
    let root = format!("{SCRATCH}/{node}");
    fs::create_dir(&root).unwrap();
    fs::write(format!("{root}/config.json"), DOCKER_CONFIG).unwrap();
    let cluster = ["--kubeconfig", KUBECONFIG, "--node-name", node, "--node-ip", NODE_IP];
    Daemon::start(
        "node-agent",
        &[&cluster[..], &["--runtime-endpoint", socket, "--root", &root, SYSCTLS]].concat(),
    )
    .await
}

fn differences(expected: &Reports, actual: &Reports, runtime: &str) -> String {
    let differing = expected.iter().filter(|(pod, report)| actual[*pod] != **report);
    let shown = |(pod, report)| {
        format!("== {pod}: kubelet\n{report}-- agent on {runtime}\n{}", actual[pod])
    };
    differing.map(shown).collect()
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
    let (began, mut last) = (Instant::now(), String::new());
    while reports.len() < pods.len() {
        // Asking more often would take the CPU that the pods need.
        tokio::time::sleep(Duration::from_millis(500)).await;
        let overdue = began.elapsed() > PATIENCE;
        let list = kubectl(&["get", "--raw", &format!("/api/v1/namespaces/{node}/pods")]).await;
        let list: Value = serde_json::from_str(&list).unwrap();
        for pod in items(&list["items"]) {
            let (name, notes) = (text(&pod["metadata"]["name"]), &pod["metadata"]["annotations"]);
            let now = summary(&pod["status"]);
            if reports.contains_key(name) {
                continue;
            }
            name.clone_into(&mut last);
            let is_cue = text(&notes["e2e/first"]).lines().any(|cue| cue == now);
            if is_cue && acted.insert((name.to_owned(), now.clone())) {
                sh(text(&notes["e2e/then"])).await;
            }
            let report = match now == notes["e2e/expect"] && was_warned(pod).await {
                true => report(&client, pod).await.map_err(|error| error.to_string()),
                false => Err(format!("{now:?} is not {}: {}", notes["e2e/expect"], pod["status"])),
            };
            match report {
                Ok(report) => _ = reports.insert(name.into(), report.replace(node, "NODE")),
                Err(why) if overdue => {
                    _ = reports.insert(name.into(), format!("{UNSETTLED}{why}\n"))
                }
                Err(_) => {}
            }
        }
        assert!(!overdue || reports.len() == pods.len(), "some pods have vanished");
    }
    println!("NOTE: {} pods settled on {node} in {:.0?}, {last} last", pods.len(), began.elapsed());
    reports
}

async fn was_warned(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    let Some(word) = metadata["annotations"]["e2e/warning"].as_str() else { return true };
    let about =
        format!("--field-selector=type=Warning,involvedObject.uid={}", text(&metadata["uid"]));
    kubectl(&["get", "events", "-A", &about, "-ojsonpath={.items[*].message}"]).await.contains(word)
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
            // Where the kubelet shows only that a pod waits, the agent may say why.
            (Some("UnsupportedPodSpec"), _) => format!("{name}=ContainerCreating"),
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
        // When a pod ends, the kubelet may or may not have removed the run before.
        let last = if end.is_object() { &Value::Null } else { &container["lastState"] };
        let (ready, before) = (&container["ready"], &last["terminated"]["exitCode"]);
        writeln!(report, "{name}: ready {ready}, exit before {before}, message {message}").unwrap();
        // The kubelet's other fields depend on whether it has removed a dead run yet.
        let is_steady = container["state"]["waiting"].is_null();
        let details = ["volumeMounts", "resources", "allocatedResources", "user"];
        for field in &details[..if is_steady { 4 } else { 1 }] {
            writeln!(report, "  {field} {}", container[field]).unwrap();
        }

        let id = text(&container["containerID"]).split_once("://").map(|(_, id)| id);
        let readable =
            pod["metadata"]["deletionTimestamp"].is_null() && end["reason"] != "StartError";
        let Some(id) = id.filter(|_| readable) else { continue };
        starts.push((client.container_status(id).await?.started_at, name));
        let [pod, namespace] = ["name", "namespace"].map(|key| text(&pod["metadata"][key]));
        let link = format!("/var/log/containers/{pod}_{namespace}_{name}-{id}.log");
        writeln!(report, "  linked {}", fs::exists(link).unwrap()).unwrap();
        // A running container may have yet to print.
        for stream in [Stream::Stdout, Stream::Stderr].into_iter().filter(|_| end.is_object()) {
            let mut logs = client.logs(id).only(stream).await?;
            while let Some(batch) = logs.next_batch().await? {
                // Under CRI-O, runc's own timestamped warnings land in the container's log.
                for line in batch.iter().filter(|line| !line.text().starts_with("time=\"")) {
                    writeln!(report, "  {stream:?} {}", line.text()).unwrap();
                }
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

//! `node-agent` on `oci-shim`, both upgraded at once beside the old keeper.

use std::fs;
use std::path::PathBuf;

use cri_api::ContainerId;
use cri_client::Client;
use cri_e2e::{Daemon, REGISTRY, eventually, oci_shim_leftovers, sh};
use serde_json::Value;

use crate::{GATE, GATES, exec, images, open_gate, stop_registry, until_counted, until_gone};

const ROOT: &str = "/var/lib/lab/agent";
const MANIFESTS: &str = "/var/lib/lab/manifests";
const NEW_POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: new}, spec: {
  restartPolicy: Never, containers: [{name: job, image: 'busybox:1.36', command: [echo, '1']}]}}";
const READ_VOLUMES: &str = "cat /disk/a /sub/b /disk/sub/b /memory/c /secret/word";

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_oci_shim() {
    fs::create_dir(GATES).unwrap();
    fs::create_dir(MANIFESTS).unwrap();
    write_settings("old");
    write_manifest("pods", &include_str!("pods.yaml").replace("GATE", GATE));
    let mut shim = Daemon::released_shim("oci-shim", &["--registry-mirror", REGISTRY]).await;
    let cri = Client::connect(shim.socket()).await.unwrap();
    let flags = ["--runtime-endpoint", shim.socket(), "--manifests", MANIFESTS, "--root", ROOT];
    let mut agent = Daemon::released("node-agent", &flags).await;

    let server_before = until_ready(0).await;
    until_phase("succeeded", "Succeeded").await;
    until_phase("failed", "Failed").await;
    let quitter = container_id(&until_phase("quitter", "Running").await);
    let quitter_pid = cri.container_pid(&quitter).await.unwrap();
    let server = container_id(&server_before);
    let server_pid = cri.container_pid(&server).await.unwrap();
    exec(&cri, &server, "echo a >/disk/a; echo b >/sub/b; echo c >/memory/c").await;
    until_counted(&log(&cri, &server_before).await, 1000).await;
    let images_before = images(&cri).await;

    agent.kill().await;
    shim.kill().await;
    stop_registry().await;
    open_gate("down");
    until_gone(quitter_pid).await;
    shim.upgrade().await;
    agent.upgrade().await;
    open_gate("up");

    // Each of these needs the new agent, so after them it has had its chance to do harm.
    let quitter = until_phase("quitter", "Failed").await;
    write_manifest("new", NEW_POD);
    let new = until_phase("new", "Succeeded").await;
    write_settings("new");
    let setting = async || exec(&cri, &server, "cat /settings/word").await;
    eventually("the new setting", async || setting().await == "new").await;

    let server_after = until_ready(0).await;
    assert_eq!(container_id(&server_after), server);
    assert_eq!(cri.container_pid(&server).await.unwrap(), server_pid);
    for field in ["podIP", "startTime"] {
        assert_eq!(server_after[field], server_before[field], "{field}");
    }
    let succeeded = until_phase("succeeded", "Succeeded").await;
    let failed = until_phase("failed", "Failed").await;
    for (status, code) in [(&succeeded, 0), (&failed, 3), (&quitter, 42)] {
        assert_eq!(status["containerStatuses"][0]["state"]["terminated"]["exitCode"], code);
    }
    for (status, last) in [(&server_after, 3000), (&succeeded, 1), (&quitter, 2), (&new, 1)] {
        until_counted(&log(&cri, status).await, last).await;
    }
    assert_eq!(exec(&cri, &server, READ_VOLUMES).await, "a\nb\nb\nc\nsecret");
    assert_eq!(images(&cri).await, images_before);
    let runs = async || sh(&format!("sort {GATES}/runs | xargs")).await;
    assert_eq!(runs().await, "failed init post-start quitter server succeeded");

    // The old pod's next container is made by the new programs, and finds the old volumes.
    sh(&format!("kill -TERM {server_pid}")).await;
    let restarted = until_ready(1).await;
    assert_eq!(restarted["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 5);
    assert_eq!(restarted["podIP"], server_before["podIP"]);
    assert_eq!(exec(&cri, &container_id(&restarted), READ_VOLUMES).await, "a\nb\nb\nc\nsecret");
    until_counted(&log(&cri, &restarted).await, 3000).await;
    assert_eq!(runs().await, "failed init post-start post-start quitter server server succeeded");

    sh(&format!("rm {MANIFESTS}/pods.yaml {MANIFESTS}/new.yaml")).await;
    eventually("nothing to be left", async || {
        let files = sh(&format!("find {ROOT}/pods /var/log/pods -mindepth 1 -prune")).await;
        match files + &oci_shim_leftovers().await {
            left if left.is_empty() => Ok(()),
            left => Err(left),
        }
    })
    .await;
    assert!(fs::exists(format!("{GATES}/pre-stop")).unwrap());
}

fn write_manifest(name: &str, text: &str) {
    let hidden = format!("{MANIFESTS}/.{name}");
    fs::write(&hidden, text).unwrap();
    fs::rename(hidden, format!("{MANIFESTS}/{name}.yaml")).unwrap();
}

fn write_settings(word: &str) {
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}";
    write_manifest("settings", &format!("{head}\ndata: {{word: {word}}}"));
}

fn status(pod: &str) -> Option<Value> {
    let files = fs::read_dir(format!("{ROOT}/status")).ok()?.flatten().map(|file| file.path());
    let mut pods = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .filter_map(|path| serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok());
    Some(pods.find(|found| found["name"] == pod)?["status"].take())
}

async fn until_status(pod: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the status of {pod}"), async || match status(pod) {
        Some(status) if wanted(&status) => Ok(status),
        other => Err(other.unwrap_or_default().to_string()),
    })
    .await
}

async fn until_phase(pod: &str, phase: &str) -> Value {
    until_status(pod, |status| status["phase"] == phase).await
}

async fn until_ready(restarts: u32) -> Value {
    until_status("server", |status| {
        let container = &status["containerStatuses"][0];
        container["ready"] == true && container["restartCount"] == restarts
    })
    .await
}

fn container_id(status: &Value) -> ContainerId {
    let url = status["containerStatuses"][0]["containerID"].as_str().unwrap();
    url.split_once("://").unwrap().1.into()
}

async fn log(cri: &Client, status: &Value) -> PathBuf {
    cri.container_status(&container_id(status)).await.unwrap().log_path.unwrap()
}

//! Pull secrets, log rotation and both garbage collectors, on real runtimes.

use std::collections::BTreeSet;
use std::fs;

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, PRIVATE_REGISTRY, SCRATCH, eventually, sh};

const PODS: &str = include_str!("managers.yaml");
const SPARE: &str = "{apiVersion: v1, kind: Pod, metadata: {name: spare}, spec: {
  imagePullSecrets: [{name: login}], restartPolicy: Never, containers: [{name: app,
    image: '127.0.0.1:5001/k8s-staging-cri-tools/test-image-1', command: ['true']}]}}";
const FOREIGN: &str = "127.0.0.1:5000/k8s-staging-cri-tools/test-image-2:latest";

/// Both at once, because most of the time goes in waiting for the managers' periods.
#[tokio::test]
#[ignore = "needs the lab"]
async fn on_containerd_and_oci_shim() {
    let plain = ["--insecure-registry", PRIVATE_REGISTRY, "--insecure-registry", "127.0.0.1:5000"];
    let (containerd, shim, _) = tokio::join!(
        Daemon::containerd(Containerd::V2),
        Daemon::shim("oci-shim", &plain),
        Daemon::private_registry(),
    );
    tokio::join!(exercise("first", containerd.socket()), exercise("second", shim.socket()));
}

/// cri-dockerd is left out, because it cannot reopen a log.
#[tokio::test]
#[ignore = "needs the lab"]
async fn on_crio() {
    let Some(crio) = Daemon::crio(&[]).await else { return };
    Daemon::private_registry().await;
    exercise("crio", crio.socket()).await;
}

async fn exercise(name: &str, socket: &str) {
    let client = Client::connect(socket).await.unwrap();
    client.pull(FOREIGN).await.unwrap();
    let [root, directory, logs] =
        ["root", "pods", "logs"].map(|it| format!("{SCRATCH}/{name}/{it}"));
    fs::create_dir_all(&directory).unwrap();
    fs::write(format!("{directory}/pods.yaml"), PODS).unwrap();
    fs::write(format!("{directory}/spare.yaml"), SPARE).unwrap();
    #[rustfmt::skip]
    let flags = [
        "--runtime-endpoint", socket, "--manifests", &directory, "--root", &root,
        "--pod-logs-dir", &logs, "--container-log-max-size", "1000",
    ];
    let agent = Daemon::start("node-agent", &flags).await;
    let status = async |pod: &str, path: &str| {
        let filter = format!(r#"select(.name == "{pod}") | .status | {path}"#);
        sh(&format!("find {root} -path '*/status/*.json' -exec jq -r '{filter}' {{}} + || true"))
            .await
    };

    eventually("a pull with a secret", async || status("spare", ".phase").await == "Succeeded")
        .await;
    fs::remove_file(format!("{directory}/spare.yaml")).unwrap();
    eventually("a refused pull", async || {
        let reason = status("no-secret", ".containerStatuses[0].state.waiting.reason").await;
        matches!(&*reason, "ErrImagePull" | "ImagePullBackOff")
    })
    .await;

    let chatty = format!("{logs}/default_chatty_*/app");
    eventually("lines in a second log file", async || {
        let rotated =
            format!("set -- {chatty}/0.log.*; [ -s $1 -a -s {chatty}/0.log ] && echo yes; true");
        sh(&rotated).await == "yes"
    })
    .await;

    let runs = async || {
        let runs = client.containers().pod_name("third-try").await.unwrap();
        BTreeSet::from_iter(runs.iter().map(|run| run.attempt))
    };
    eventually("the first run's removal", async || runs().await == [1, 2].into()).await;
    assert_eq!(sh(&format!("ls {logs}/default_third-try_*/app")).await, "1.log\n2.log");
    eventually("the spare pod's removal", async || status("spare", ".phase").await.is_empty())
        .await;
    assert_eq!(agent.terminate().await, Some(0));

    // The rotations lost no line and doubled none.
    let lines = sh(&format!("cd {chatty}; cut -d' ' -f4 0.log.* $(ls 0.log)")).await;
    let numbers: Vec<u32> = lines.lines().filter_map(|line| line.parse().ok()).collect();
    assert!(numbers.len() > 10 && numbers.windows(2).all(|it| it[0] + 1 == it[1]), "{numbers:?}");

    let has = async |part: &str| {
        let images = client.images().await.unwrap();
        images.iter().flat_map(|image| &image.repo_tags).any(|tag| tag.contains(part))
    };
    assert!(has("test-image-1").await && !has("nginx").await);
    let eager = ["--image-gc-threshold", "0", "--image-gc-min-age", "0"];
    let agent = Daemon::start("node-agent", &[&flags[..], &eager].concat()).await;
    let pulled = format!("jq '.pulled | length' {root}/images.json");
    eventually("the unused image's removal", async || sh(&pulled).await == "1").await;
    assert_eq!(agent.terminate().await, Some(0));
    assert!(!has("test-image-1").await && has("busybox").await && has(FOREIGN).await);
    assert!(!agent.log().contains("open-sesame"));
}

//! The agent with a manifest directory and no API server.

use std::fs;

use cri_client::{Client, Container};
use cri_e2e::{Containerd, Daemon, REGISTRY, SCRATCH, eventually, program, run, sh};
use serde_json::Value;

const WEB_SERVER: &str = include_str!("../../../../examples/pods/busybox.yaml");
/// Leaves mounts in the agent's directory, one of them of the node's own files.
const JOB: &str = "{apiVersion: v1, kind: Pod, metadata: {name: job}, spec: {
  volumes: [{name: host, hostPath: {path: /var/lib/lab}}, {name: memory, emptyDir: {medium: Memory}}],
  containers: [{name: app, image: 'busybox:1.36', command: [sh, -c, 'echo hi | tee /out/kept; exit 3'],
    volumeMounts: [{name: host, mountPath: /out, subPath: job}, {name: memory, mountPath: /m}]}]}}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_containerd() {
    exercise(&mut Daemon::containerd(Containerd::V2).await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_containerd_without_events() {
    exercise(&mut Daemon::containerd(Containerd::V1_6).await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_oci_shim() {
    exercise(&mut Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_crio() {
    let Some(mut crio) = Daemon::crio(&[]).await else { return };
    exercise(&mut crio).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn on_cri_dockerd() {
    let Some(mut cri_dockerd) = Daemon::cri_dockerd().await else { return };
    exercise(&mut cri_dockerd).await;
}

async fn exercise(runtime: &mut Daemon) {
    let socket = &runtime.socket().to_owned();
    let client = Client::connect(socket.as_str()).await.unwrap();
    let (root, directory) = (format!("{SCRATCH}/agent"), format!("{SCRATCH}/manifests"));
    fs::create_dir(&directory).unwrap();
    fs::write(format!("{directory}/web.yaml"), WEB_SERVER).unwrap();
    let flags = ["--runtime-endpoint", socket, "--manifests", &directory, "--root", &root];
    let mut agent = Daemon::start("node-agent", &flags).await;

    let first = serving(&client, &root, 0).await;
    sh(&format!("kill -9 {}", client.container_pid(&first.id).await.unwrap())).await;
    let second = serving(&client, &root, 1).await;
    assert_eq!(second.sandbox_id, first.sandbox_id);
    let last = &status(&root).unwrap()["containerStatuses"][0]["lastState"];
    assert_eq!(last["terminated"]["exitCode"], 137);

    // Neither a crash of either side nor a second agent disturbs the pod.
    runtime.crash_and_restart().await;
    agent.kill().await;
    let logged = agent.log().len();
    agent.start_again().await;
    let job = format!("{SCRATCH}/job.yaml");
    fs::write(&job, JOB).unwrap();
    let once = ["--runtime-endpoint", socket, "--manifests", &job, "--once"];
    let once = run(program("node-agent"), &once, b"").await;
    assert!(once.code == Some(1) && once.stderr.contains("exited with code 3"), "{once:?}");
    assert!(once.stdout.contains("| hi"), "{once:?}");
    assert_eq!(fs::read_to_string(format!("{SCRATCH}/job/kept")).unwrap(), "hi\n");
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("node-agent-"));
    eventually("adoption", async || agent.log()[logged..].contains("Running and ready")).await;
    assert_eq!(agent.terminate().await, Some(0));
    assert_eq!(serving(&client, &root, 1).await.id, second.id);

    // A pod whose manifest went while no agent ran is an orphan.
    fs::remove_file(format!("{directory}/web.yaml")).unwrap();
    agent.start_again().await;
    eventually("the pod's removal", async || {
        let directories =
            [format!("{root}/pods"), format!("{root}/status"), "/var/log/pods".into()];
        let no_files = directories.iter().all(|path| fs::read_dir(path).unwrap().count() == 0);
        client.sandboxes().await.unwrap().is_empty() && no_files
    })
    .await;
}

/// Waits until this run of the web server is ready, and checks that it answers.
async fn serving(client: &Client, root: &str, attempt: u32) -> Container {
    let status = eventually("a ready web server", async || {
        let ready = |server: &Value| server["ready"] == true && server["restartCount"] == attempt;
        status(root).filter(|status| ready(&status["containerStatuses"][0]))
    })
    .await;
    let page =
        sh(&format!("curl -sf --noproxy '*' http://{}:8080/", status["podIP"].as_str().unwrap()))
            .await;
    assert_eq!(page, "Hello from busybox");
    let [server] = client.containers().running().await.unwrap().try_into().unwrap();
    server
}

fn status(root: &str) -> Option<Value> {
    let mut files = fs::read_dir(format!("{root}/status")).ok()?.flatten().map(|file| file.path());
    let file = files.find(|path| path.extension().is_some_and(|extension| extension == "json"))?;
    Some(serde_json::from_slice::<Value>(&fs::read(file).ok()?).ok()?["status"].take())
}

//! What the agent leaves for its successor. The samples are frozen: later releases must read them.

use std::fs;

use cri_api::rpc::Rpc;
use serde_json::{Value, json};

use crate::rig::{APP, Rig, idle};

const LAYOUT: &str = r#"{"version":1}"#;
const IMAGES: &str = r#"{"version":1,"pulled":["IMAGE","sha256:gone"]}"#;
const STATUS: &str = r#"{"version":1,"namespace":"default","name":"web",
    "status":{"phase":"Succeeded","startTime":"2026-01-02T03:04:05Z"}}"#;

/// A stopped agent that has run its pod, and the three kinds of file that it wrote.
async fn used_root() -> (Rig, [std::path::PathBuf; 3]) {
    let mut rig = Rig::started(APP).await;
    rig.running("app", 0).await;
    rig.kill().await;
    let status = fs::read_dir(rig.path("root/status")).unwrap().next().unwrap().unwrap().path();
    let files = [rig.path("root/layout.json"), rig.path("root/images.json"), status];
    (rig, files)
}

#[tokio::test(start_paused = true)]
async fn version_1_is_read() {
    let (mut rig, [layout, images, status]) = used_root().await;
    let image = rig.client.images().await.unwrap().remove(0).id;
    assert_eq!(fs::read_to_string(&layout).unwrap(), LAYOUT);
    fs::write(&images, IMAGES.replace("IMAGE", &image)).unwrap();
    fs::write(&status, STATUS).unwrap();
    rig.start().await;
    sleep_past_image_gc().await;
    assert_eq!(rig.status().phase.as_deref().unwrap_or_default(), "Succeeded");
    assert_eq!(json!(rig.status().start_time), "2026-01-02T03:04:05Z");
    let kept: Value = serde_json::from_slice(&fs::read(images).unwrap()).unwrap();
    assert_eq!(kept, json!({"version": 1, "pulled": [image.as_str()]}));
}

async fn sleep_past_image_gc() {
    tokio::time::sleep(std::time::Duration::from_secs(310)).await;
}

#[tokio::test(start_paused = true)]
async fn a_newer_version_is_refused_and_left_alone_and_damage_is_passed_over() {
    const NEWER: &str = r#"{"version":2,"status":[],"pulled":{}}"#;
    let (mut rig, files) = used_root().await;
    for file in &files {
        fs::write(file, NEWER).unwrap();
        let error = format!("{:#}", rig.start_with(|_| {}).await.unwrap_err());
        let name = file.file_name().unwrap().display();
        assert!(error.contains(&format!("{name} has format version 2")), "{error}");
        assert_eq!(fs::read_to_string(file).unwrap(), NEWER);
        fs::write(file, "").unwrap();
    }
    rig.start().await;
    idle().await;
    rig.running("app", 0).await;
    assert_eq!(rig.fake.count(Rpc::CreateContainer), 1);
}

#[tokio::test(start_paused = true)]
async fn the_annotations_of_a_container_are_frozen() {
    let side = "{name: side, image: 'app:1', restartPolicy: Always, ports: [{containerPort: 80}],
                 lifecycle: {preStop: {sleep: {seconds: 1}}}}";
    let rig = Rig::started(&format!("initContainers: [{side}], {APP}")).await;
    let status = rig.client.container_status(rig.running("side", 0).await).await.unwrap();
    let expected = json!({
        "io.kubernetes.container.hash": "5102cf30",
        "io.kubernetes.container.ports": r#"[{"containerPort":80}]"#,
        "io.kubernetes.container.preStopHandler": r#"{"sleep":{"seconds":1}}"#,
        "io.kubernetes.container.restartCount": "0",
        "io.kubernetes.container.terminationMessagePath": "/dev/termination-log",
        "io.kubernetes.container.terminationMessagePolicy": "File",
        "io.kubernetes.pod.terminationGracePeriod": "30",
        "node-agent.cri/crashes": "0",
        "node-agent.cri/image": "app:1",
        "node-agent.cri/sidecar": "0",
    });
    assert_eq!(json!(status.annotations), expected);
    assert!(status.labels.contains_key("node-agent.cri/owner"));
}

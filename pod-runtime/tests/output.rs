//! Containers' output reaches a sink, also after the agent has been replaced.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cri_client::Client;
use cri_client::logs::LogRecord;
use cri_server_kit::fake::FakeRuntime;
use pod_runtime::k8s_openapi::api::core::v1::Pod;
use pod_runtime::spec::ParsedPod;
use pod_runtime::syncloop_core::Update;
use pod_runtime::{DesiredPod, PodRuntime, StateDir, StatusSink, async_trait};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

const POD: &str = "{metadata: {name: p, uid: p}, spec: {containers: [{name: c, image: 'i:1'}]}}";

struct Lines(mpsc::Sender<String>);

#[async_trait]
impl StatusSink for Lines {
    fn wants_output(&self) -> bool {
        true
    }

    async fn output(&self, _: &ParsedPod, _: &str, lines: &[LogRecord]) {
        for line in lines {
            _ = self.0.send(line.text().into()).await;
        }
    }
}

/// Runs an agent while the container keeps printing `text`, and returns the sink's first line.
async fn first_line(fake: &FakeRuntime, dir: &Path, text: &str) -> String {
    let (sender, mut lines) = mpsc::channel(1);
    let builder = PodRuntime::builder(fake.clone(), StateDir::open(dir).unwrap());
    let builder = builder.host(|host| host.logs = dir.join("logs"));
    let mut runtime = builder.build().await.unwrap();
    let feed = runtime.sync_loop.feed("test");
    let pod = DesiredPod::new(serde_saphyr::from_str::<Pod>(POD).unwrap())
        .with_sink(Arc::new(Lines(sender)));
    feed.send(Update::set([(pod.uid(), pod)]));

    let client = Client::from_service(fake.clone());
    let print = async {
        loop {
            for container in client.containers().running().await.unwrap() {
                fake.write_stdout(&container.id, format!("{text}\n")).await;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    let mut first = None;
    let receive = async {
        tokio::select! {
            line = timeout(Duration::from_secs(60), lines.recv()) => first = line.ok().flatten(),
            () = print => {}
        }
    };
    runtime.run(receive).await;
    first.expect("the sink got no line")
}

#[tokio::test]
async fn an_adopted_container_shows_its_new_lines() {
    let dir = tempfile::tempdir().unwrap();
    let fake = FakeRuntime::with_logs();
    assert_eq!(first_line(&fake, dir.path(), "old").await, "old");
    assert_eq!(first_line(&fake, dir.path(), "new").await, "new");
    assert_eq!(fake.count(cri_api::rpc::Rpc::StartContainer), 1);
}

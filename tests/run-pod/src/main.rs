//! `run-pod SOCKET DIRECTORY` runs one pod to its end on `process-shim`, and prints its output.

use std::path::Path;

use cri_client::Client;
use cri_client::logs::LogRecord;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use pod_runtime::spec::ParsedPod;
use pod_runtime::{BoxError, DesiredPod, PodRuntime, StateDir, StatusSink, async_trait};
use serde_json::json;
use tokio::sync::watch;

struct Sink {
    status: watch::Sender<PodStatus>,
}

#[async_trait]
impl StatusSink for Sink {
    fn status(&self, _: &ParsedPod, status: &PodStatus) {
        self.status.send_replace(status.clone());
    }

    fn wants_output(&self) -> bool {
        true
    }

    async fn output(&self, _: &ParsedPod, container: &str, lines: &[LogRecord]) {
        for line in lines {
            println!("{container}: {}", line.text());
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [socket, directory] = &args[..] else {
        return Err("usage: run-pod SOCKET DIRECTORY".into());
    };
    let directory = Path::new(directory);
    let pod: Pod = serde_json::from_value(json!({
        "metadata": {"name": "sum", "namespace": "default", "uid": "sum-1"},
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "host", "command": ["expr", "40", "+", "2"]}],
        },
    }))?;

    let (sender, mut status) = watch::channel(PodStatus::default());
    let client = Client::connect(socket.as_str()).await?;
    let runtime = PodRuntime::builder(client, StateDir::open(directory.join("state"))?)
        .host(|host| {
            host.logs = directory.join("logs");
            host.isolates = false;
        })
        .fail_fast(true)
        .status_sink(Sink { status: sender })
        .build()
        .await?;
    let pods = futures::stream::iter([vec![DesiredPod::new(pod)]]);
    let ended = async {
        let is_final = |it: &PodStatus| matches!(it.phase.as_deref(), Some("Succeeded" | "Failed"));
        _ = status.wait_for(is_final).await;
    };
    let stopped = runtime.source("fixed", pods).run(ended).await;
    stopped.output_delivered().await;
    stopped.remove_all().await?;

    let status = status.borrow();
    match status.phase.as_deref() {
        Some("Succeeded") => Ok(()),
        _ => Err(format!("the pod did not succeed: {:?}", *status).into()),
    }
}

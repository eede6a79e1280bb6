//! A whole agent, with a source of pods and a kind of volume of its own.
//!
//! It runs one pod for each name in a text file, and follows changes to the file. Each pod reads a
//! greeting from a volume that this agent fills.
//!
//! ```sh
//! sudo greeter /run/containerd/containerd.sock /var/lib/greeter names.txt
//! ```

use std::time::Duration;

use cri_client::Client;
use futures::Stream;
use pod_runtime::k8s_openapi::api::core::v1::{Pod, PodStatus, Volume};
use pod_runtime::spec::{ParsedPod, PodExt};
use pod_runtime::syncloop_core::Update;
use pod_runtime::volume::{Mounted, SetUp, VolumePlugin};
use pod_runtime::{BoxError, DesiredPod, PodEvent, PodRuntime, StateDir, StatusSink, async_trait};
use serde_json::json;

const DRIVER: &str = "greeting.example.com";

/// A Pod's spec has a fixed list of volume kinds, so a new one takes a driver's name under `csi`.
struct Greeting;

#[async_trait]
impl VolumePlugin for Greeting {
    fn name(&self) -> &str {
        DRIVER
    }

    fn handles(&self, volume: &Volume) -> bool {
        volume.csi.as_ref().is_some_and(|csi| csi.driver == DRIVER)
    }

    /// There is nothing to tear down, because `request.dir` is deleted with the pod.
    async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError> {
        let greeting = format!("Hello, {}!\n", request.context.pod.name());
        tokio::fs::create_dir_all(request.dir).await?;
        tokio::fs::write(request.dir.join("text"), greeting).await?;
        Ok(Mounted::at(request.dir))
    }
}

struct Printer;

impl StatusSink for Printer {
    fn status(&self, pod: &ParsedPod, status: &PodStatus) {
        println!("{:?} is {}", pod.name(), status.phase.as_deref().unwrap_or_default());
    }

    fn event(&self, pod: &ParsedPod, event: &PodEvent) {
        println!("{:?} {}: {:?}", pod.name(), event.reason, event.message);
    }
}

fn pod(name: &str) -> Result<DesiredPod, BoxError> {
    let pod: Pod = serde_json::from_value(json!({
        "metadata": {"name": name, "uid": format!("greeter-{name}")},
        "spec": {
            "terminationGracePeriodSeconds": 2,
            "volumes": [{"name": "greeting", "csi": {"driver": DRIVER}}],
            "containers": [{
                "name": "main",
                "image": "busybox:1.36",
                "command": ["sh", "-c", "cat /greeting/text; exec sleep 86400"],
                "volumeMounts": [{"name": "greeting", "mountPath": "/greeting"}],
            }],
        },
    }))?;
    Ok(DesiredPod::new(pod))
}

async fn read(file: &str) -> Result<Vec<DesiredPod>, BoxError> {
    tokio::fs::read_to_string(file).await?.split_whitespace().map(pod).collect()
}

/// While the file cannot be read, the pods stay as they are.
fn pods(file: String) -> impl Stream<Item = Update<cri_api::PodUid, DesiredPod>> {
    let ticks = tokio::time::interval(Duration::from_secs(1));
    futures::stream::unfold((file, ticks), |(file, mut ticks)| async {
        ticks.tick().await;
        let update = match read(&file).await {
            Ok(pods) => Update::set(pods.into_iter().map(|pod| (pod.uid(), pod))),
            Err(error) => Update::failed(error),
        };
        Some((update, (file, ticks)))
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [socket, root, file] = &args[..] else {
        return Err("usage: greeter SOCKET STATE_DIRECTORY NAMES_FILE".into());
    };
    let client = Client::connect(socket.as_str()).await?;
    let builder = PodRuntime::builder(client, StateDir::open(root)?);
    let mut runtime = builder.volume(Greeting).status_sink(Printer).build().await?;
    runtime.sync_loop = runtime.sync_loop.source("names", pods(file.clone()));
    runtime.run(tokio::signal::ctrl_c()).await;
    Ok(())
}

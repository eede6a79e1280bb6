//! An agent on the fake runtime, with a manifest directory. Made for a paused clock.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use cri_api::PodUid;
use cri_api::rpc::Request;
use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use node_agent::console::Console;
use node_agent::{Agent, Options, Root};
use pod_runtime::spec::{PodExt, container_statuses};
use pod_runtime::{DesiredPod, Pods};
use syncloop_core::Handle;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

pub const APP: &str = "containers: [{name: app, image: 'app:1'}]";
pub const RUN_ONCE: &str = "restartPolicy: Never, containers: [{name: app, image: 'app:1'}]";

pub struct Rig {
    pub fake: FakeRuntime,
    pub client: Client,
    pub handle: Option<Handle<PodUid, DesiredPod>>,
    dir: TempDir,
    agent: Option<(Pods, JoinHandle<anyhow::Result<()>>)>,
}

impl Rig {
    /// A stopped agent whose directory holds the pod `web` with this spec.
    pub fn new(spec: &str) -> Self {
        let fake = FakeRuntime::new();
        let dir = tempfile::tempdir().unwrap();
        let rig = Self {
            client: Client::from_service(fake.clone()),
            fake,
            dir,
            handle: None,
            agent: None,
        };
        std::fs::create_dir(rig.path("manifests")).unwrap();
        rig.write(spec);
        rig
    }

    pub async fn started(spec: &str) -> Self {
        let mut rig = Self::new(spec);
        rig.start().await;
        rig
    }

    pub async fn start(&mut self) {
        self.start_with(|_| {}).await.unwrap();
    }

    /// Lets the caller add to the agent before it runs.
    pub async fn start_with(&mut self, add: impl FnOnce(&mut Agent)) -> anyhow::Result<()> {
        let path = |name| self.path(name).display().to_string();
        let options = Options::parse_from([
            "node-agent".into(),
            "--node-ip=127.0.0.1".into(),
            "--container-log-max-size=1000".into(),
            format!("--runtime-endpoint={}", path("unused.sock")),
            format!("--manifests={}", path("manifests")),
            format!("--root={}", path("root")),
            format!("--pod-logs-dir={}", path("logs")),
        ]);
        let root = Root::open(&options)?;
        let console = Console::new(std::io::sink());
        let mut agent = Agent::new(&options, &root, self.client.clone(), console).await?;
        add(&mut agent);
        self.handle = Some(agent.runtime.sync_loop.handle());
        self.agent =
            Some((agent.runtime.pods().clone(), tokio::spawn(agent.run(std::future::pending()))));
        Ok(())
    }

    /// Ends the agent with no chance to tidy up.
    pub async fn kill(&mut self) {
        sleep(Duration::from_secs(1)).await;
        let (node, task) = self.agent.take().unwrap();
        task.abort();
        task.await.unwrap_err();
        node.pleg().shutdown();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, spec: &str) {
        let pod =
            format!("{{apiVersion: v1, kind: Pod, metadata: {{name: web}}, spec: {{{spec}}}}}");
        self.write_file("web.yaml", &pod);
    }

    pub fn write_file(&self, name: &str, text: &str) {
        std::fs::write(self.path("manifests").join(name), text).unwrap();
    }

    pub fn delete(&self) {
        std::fs::remove_file(self.path("manifests/web.yaml")).unwrap();
    }

    pub fn status(&self) -> PodStatus {
        let pods = self.agent.as_ref().unwrap().0.list();
        pods.into_iter()
            .find(|(pod, _)| pod.name() == "web")
            .map(|(_, status)| status)
            .unwrap_or_default()
    }

    pub fn container(&self, name: &str) -> ContainerStatus {
        container_statuses(&self.status()).find(|c| c.name == name).cloned().unwrap_or_default()
    }

    /// Waits for a condition, and says how long that took.
    pub async fn until(&self, mut holds: impl AsyncFnMut() -> bool) -> Duration {
        let began = Instant::now();
        while !holds().await {
            assert!(began.elapsed().as_secs() < 200, "gave up at {:#?}", self.status());
            sleep(Duration::from_millis(50)).await;
        }
        began.elapsed()
    }

    pub async fn phase(&self, phase: &str) {
        self.until(async || self.status().phase.as_deref().unwrap_or_default() == phase).await;
    }

    pub async fn waiting(&self, name: &str, reason: &str) {
        let current = || self.container(name).state?.waiting?.reason;
        self.until(async || current().as_deref() == Some(reason)).await;
    }

    /// Waits for this run of a container to be reported running, and returns its id.
    pub async fn running(&self, name: &str, attempt: i32) -> String {
        let runs = |c: ContainerStatus| {
            c.restart_count == attempt && c.state.is_some_and(|state| state.running.is_some())
        };
        self.until(async || runs(self.container(name))).await;
        self.container(name)
            .container_id
            .as_deref()
            .unwrap_or_default()
            .split_once("://")
            .unwrap()
            .1
            .into()
    }

    /// Waits until the runtime has no sandbox and the agent no file of any pod.
    pub async fn emptied(&self) -> Duration {
        let empty = |name| std::fs::read_dir(self.path(name)).map_or(0, Iterator::count) == 0;
        let no_files =
            || ["logs", "root/pods", "root/starts", "root/status"].into_iter().all(empty);
        self.until(async || self.client.sandboxes().await.unwrap().is_empty() && no_files()).await
    }

    /// Each container that the agent asked for, as `name#attempt`.
    pub fn created(&self) -> Vec<String> {
        let describe = |call| match call {
            Request::CreateContainer(request) => {
                let metadata = request.config().metadata();
                Some(format!("{}#{}", metadata.name, metadata.attempt))
            }
            _ => None,
        };
        self.fake.calls().into_iter().filter_map(describe).collect()
    }
}

/// Lets the agent run for long enough to do whatever it is going to do.
pub async fn idle() {
    sleep(Duration::from_secs(90)).await;
}

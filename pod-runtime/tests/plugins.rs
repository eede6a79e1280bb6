//! A user's manager and volume plugin, on the fake runtime and a paused clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::PodUid;
use cri_api::rpc::Request;
use cri_api::v1::PodSandboxConfig;
use cri_server_kit::fake::FakeRuntime;
use pod_runtime::k8s_openapi::api::core::v1::{Pod, Volume};
use pod_runtime::manager::ResourceManager;
use pod_runtime::spec::{PodExt, Quantity, container_statuses};
use pod_runtime::syncloop_core::{Feed, Update};
use pod_runtime::volume::{Mounted, SetUp, VolumePlugin};
use pod_runtime::{
    BoxError, DesiredPod, NodeStatus, PodContext, PodRuntime, Pods, Startup, StateDir, async_trait,
};

/// Offers two GPUs, and notes which pods it releases.
#[derive(Clone, Default)]
struct Gpus(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl ResourceManager for Gpus {
    fn name(&self) -> &str {
        "gpus"
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let mut status = NodeStatus::default();
        status.capacity.set("gpu", Quantity::from_units(2));
        startup.pods().report_node_status("gpus", status);
        startup.add_recovered_pod("leftover".into());
        Ok(())
    }

    async fn configure_sandbox(
        &self,
        _: PodContext<'_>,
        config: &mut PodSandboxConfig,
    ) -> Result<(), BoxError> {
        config.linux.get_or_insert_default().cgroup_parent = "/mine".into();
        Ok(())
    }

    async fn release(&self, uid: &str) -> Result<(), BoxError> {
        self.0.lock().unwrap().push(uid.into());
        Ok(())
    }
}

struct HungNfs;

#[async_trait]
impl VolumePlugin for HungNfs {
    fn name(&self) -> &str {
        "nfs"
    }

    fn handles(&self, volume: &Volume) -> bool {
        volume.nfs.is_some()
    }

    async fn set_up(&self, _: SetUp<'_>) -> Result<Mounted, BoxError> {
        std::future::pending().await
    }
}

struct Node {
    fake: FakeRuntime,
    gpus: Gpus,
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    _dir: tempfile::TempDir,
}

impl Node {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let fake = FakeRuntime::new();
        let gpus = Gpus::default();
        let builder = PodRuntime::builder(fake.clone(), StateDir::open(dir.path()).unwrap());
        let builder = builder.host(|host| host.logs = dir.path().join("logs"));
        let mut runtime = builder.manager(gpus.clone()).volume(HungNfs).build().await.unwrap();
        let feed = runtime.sync_loop.feed("test");
        feed.send(Update::set([]));
        let pods = runtime.pods().clone();
        tokio::spawn(runtime.run(std::future::pending::<()>()));
        Self { fake, gpus, pods, feed, _dir: dir }
    }

    /// Adds a pod as an API server would give it, and returns its summary once it has settled.
    async fn put(&self, name: &str, of_pod: &str, of_container: &str) -> String {
        let pod = format!(
            "{{metadata: {{name: {name}, uid: {name}, creationTimestamp: '2026-01-01T00:00:00Z'}},
              spec: {{containers: [{{name: c, image: 'i:1', {of_container}}}], {of_pod}}}}}"
        );
        let pod = DesiredPod::new(serde_saphyr::from_str::<Pod>(&pod).unwrap());
        self.feed.send(Update::put(pod.uid(), pod));
        tokio::time::sleep(Duration::from_secs(10)).await;
        self.summary(name)
    }

    fn summary(&self, name: &str) -> String {
        let (_, status) = self.pods.list().into_iter().find(|(pod, _)| pod.name() == name).unwrap();
        let waiting = container_statuses(&status).find_map(|it| it.state.clone()?.waiting?.reason);
        let resize = status.conditions.iter().flatten().find(|it| it.type_ == "PodResizePending");
        let why = status.reason.clone().or(waiting).or(resize.and_then(|it| it.reason.clone()));
        format!(
            "{} {}",
            status.phase.as_deref().unwrap_or_default(),
            why.as_deref().unwrap_or_default()
        )
        .trim()
        .into()
    }
}

fn gpus(count: u32) -> String {
    format!("resources: {{limits: {{gpu: '{count}'}}}}")
}

#[tokio::test(start_paused = true)]
async fn a_managers_resource_is_counted_resized_and_preempted_for() {
    let node = Node::start().await;
    assert_eq!(node.put("a", "", &gpus(1)).await, "Running");
    assert_eq!(node.put("b", "", &gpus(1)).await, "Running");
    assert_eq!(node.put("c", "", &gpus(1)).await, "Failed OutOfgpu");
    assert_eq!(node.put("a", "", &gpus(3)).await, "Running Infeasible");
    assert_eq!(node.put("a", "", &gpus(2)).await, "Running Deferred");
    node.feed.send(Update::remove("b".into()));
    assert_eq!(node.put("idle", "", "").await, "Running");
    assert_eq!(node.summary("a"), "Running");

    assert_eq!(node.put("vital", "priority: 2000000000", &gpus(1)).await, "Running");
    assert_eq!([node.summary("a"), node.summary("idle")], ["Failed Preempting", "Running"]);
    assert_eq!(*node.gpus.0.lock().unwrap(), ["leftover", "c", "b", "a"]);
    let is_placed = |call: &Request| matches!(call, Request::RunPodSandbox(run) if run.config().linux().cgroup_parent == "/mine");
    assert!(node.fake.calls().iter().any(is_placed));
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_hangs_or_has_no_plugin_holds_up_only_its_pod() {
    let node = Node::start().await;
    let mount = "volumeMounts: [{name: v, mountPath: /v}]";
    let hung = "volumes: [{name: v, nfs: {server: s, path: /}}]";
    let unknown = "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]";
    assert_eq!(node.put("hung", hung, mount).await, "Pending ContainerCreating");
    assert_eq!(node.put("unknown", unknown, mount).await, "Pending UnsupportedPodSpec");
    node.feed.send(Update::remove("hung".into()));
    assert_eq!(node.put("other", "", "").await, "Running");
    assert_eq!(node.pods.list().len(), 2);
}

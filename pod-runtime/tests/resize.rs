//! In-place resize, on the fake runtime and a paused clock.

use std::time::Duration;

use cri_api::rpc::Request;
use cri_api::{PodUid, v1};
use cri_server_kit::fake::FakeRuntime;
use pod_runtime::k8s_openapi::api::core::v1::Pod;
use pod_runtime::spec::container_statuses;
use pod_runtime::syncloop_core::{Feed, Update};
use pod_runtime::{DesiredPod, PodRuntime, Pods, StateDir};
use tokio::task::JoinHandle;
use tokio::time::sleep;

const MIB: i64 = 1 << 20;

struct Agent {
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    task: JoinHandle<pod_runtime::Stopped>,
}

impl Agent {
    async fn start(fake: &FakeRuntime, dir: &tempfile::TempDir) -> Self {
        let builder = PodRuntime::builder(fake.clone(), StateDir::open(dir.path()).unwrap());
        let builder = builder.host(|host| host.logs = dir.path().join("logs"));
        let mut runtime = builder.build().await.unwrap();
        let feed = runtime.sync_loop.feed("test");
        let pods = runtime.pods().clone();
        Self { pods, feed, task: tokio::spawn(runtime.run(std::future::pending::<()>())) }
    }

    async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.is_err());
        self.pods.pleg().shutdown();
    }

    /// A change of its CPU restarts the container. Returns the memory limit that the PLEG's cache
    /// shows, the restart count, and why a resize is pending.
    async fn size(&self, cpu: &str, memory: &str) -> (i64, i32, Option<String>) {
        let pod = format!(
            "{{metadata: {{name: a, uid: a, creationTimestamp: '2026-01-01T00:00:00Z'}},
              spec: {{containers: [{{name: c, image: 'i:1',
                resizePolicy: [{{resourceName: cpu, restartPolicy: RestartContainer}}],
                resources: {{limits: {{cpu: {cpu}, memory: {memory}}}}}}}]}}}}"
        );
        let pod = DesiredPod::new(serde_saphyr::from_str::<Pod>(&pod).unwrap());
        self.feed.send(Update::set([(pod.uid(), pod)]));
        sleep(Duration::from_secs(5)).await;
        let cached = self.pods.pleg().cache().get("a").unwrap();
        let container = cached.container("c").unwrap();
        assert_eq!(container.state(), v1::ContainerState::Running);
        let status = self.pods.list().remove(0).1;
        let pending = status.conditions.iter().flatten().find(|it| it.type_ == "PodResizePending");
        (
            container.status.resources().linux().memory_limit_in_bytes,
            container_statuses(&status).next().unwrap().restart_count,
            pending.and_then(|it| it.reason.clone()),
        )
    }
}

#[tokio::test(start_paused = true)]
async fn a_resize_is_made_in_place_and_one_that_was_held_back_stays_so_after_a_kill() {
    let fake = FakeRuntime::new();
    let dir = tempfile::tempdir().unwrap();
    let is_update = |call: &&Request| matches!(call, Request::UpdateContainerResources(_));
    let updates = || fake.calls().iter().filter(is_update).count();
    let infeasible = Some("Infeasible".to_owned());

    let agent = Agent::start(&fake, &dir).await;
    assert_eq!(agent.size("100m", "64Mi").await, (64 * MIB, 0, None));
    assert_eq!(agent.size("100m", "96Mi").await, (96 * MIB, 0, None));
    assert_eq!(agent.size("200m", "96Mi").await, (96 * MIB, 1, None));
    assert_eq!(agent.size("200m", "1Pi").await, (96 * MIB, 1, infeasible.clone()));
    agent.kill().await;

    let agent = Agent::start(&fake, &dir).await;
    assert_eq!(agent.size("200m", "1Pi").await, (96 * MIB, 1, infeasible));
    assert_eq!(updates(), 1);
    assert_eq!(agent.size("200m", "80Mi").await, (80 * MIB, 1, None));
}

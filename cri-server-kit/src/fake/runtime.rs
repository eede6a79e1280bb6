//! The fake, and the methods with which a test steers it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use cri_api::log::Stream;
use cri_api::rpc::{Request, Rpc};
use cri_api::v1::{
    ContainerConfig, ContainerMetadata, CreateContainerRequest, ImageSpec, PodSandboxConfig,
    PodSandboxMetadata, RunPodSandboxRequest, RuntimeCondition, StartContainerRequest,
};
use cri_api::{ContainerId, Context, Result, RuntimeService, SandboxId, labels};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::backend::{ExecOutput, FakeBackend, FakeContainer, FakeSandbox};
use super::fault::{Fault, FaultHandle};
use crate::Shim;
use crate::backend::{Container, ExecSpec, Exit, ImageInfo};
use crate::util::lock;

/// A runtime that exists only in memory. Clones share it.
///
/// It uses no disk and no threads unless a container has a log path, so it works on a paused clock.
/// Any image can be pulled. A container runs until the test ends it or it is signalled.
///
/// The methods below are for the test itself: faults injected on a call do not affect them, and
/// they are not in the call log. They panic when misused.
#[derive(Clone)]
pub struct FakeRuntime {
    pub(super) shim: Shim<FakeBackend>,
    pub(super) interceptor: Arc<Mutex<Interceptor>>,
    logs: Option<Arc<TempDir>>,
}

/// The call log and the switches, which every call passes before it reaches the shim.
#[derive(Default)]
pub(super) struct Interceptor {
    pub(super) calls: VecDeque<Request>,
    pub(super) counts: HashMap<Rpc, usize>,
    pub(super) no_events: bool,
    pub(super) no_streamed_lists: bool,
    pub(super) events_to_drop: usize,
    pub(super) break_streams: CancellationToken,
}

impl FakeRuntime {
    /// The image that [`add_container`](Self::add_container) uses.
    pub const IMAGE: &str = "fake.test/app:latest";

    /// A ready runtime with no pods and no images.
    pub fn new() -> Self {
        Self {
            shim: Shim::in_memory(FakeBackend::default()),
            interceptor: Arc::default(),
            logs: None,
        }
    }

    /// As [`new`](Self::new), but the pods of [`add_pod`](Self::add_pod) keep their containers'
    /// logs in a temporary directory, which goes with the last clone.
    ///
    /// # Panics
    ///
    /// If the directory cannot be made.
    pub fn with_logs() -> Self {
        let logs = expect(tempfile::tempdir().map_err(Into::into));
        Self { logs: Some(Arc::new(logs)), ..Self::new() }
    }

    /// Runs a pod in the namespace `default`, with the uid `<name>-uid` and the kubelet's labels.
    ///
    /// # Panics
    ///
    /// If that pod exists.
    pub async fn add_pod(&self, name: &str) -> SandboxId {
        let metadata = PodSandboxMetadata::new().with_name(name).with_namespace("default");
        let metadata = metadata.with_uid(format!("{name}-uid"));
        let mut config = PodSandboxConfig::new().with_labels(pod_labels(&metadata));
        if let Some(logs) = &self.logs {
            config.log_directory = format!("{}/default_{name}", logs.path().display());
        }
        self.add_pod_with(config.with_metadata(metadata)).await
    }

    /// Runs a pod from a config.
    ///
    /// # Panics
    ///
    /// If `RunPodSandbox` refuses the config.
    pub async fn add_pod_with(&self, config: PodSandboxConfig) -> SandboxId {
        let request = RunPodSandboxRequest::new().with_config(config);
        expect(self.shim.run_pod_sandbox(&Context::new(), request).await).pod_sandbox_id.into()
    }

    /// Starts a container with the kubelet's labels, as the next attempt of that name. It has a log
    /// if the sandbox has a log directory.
    ///
    /// # Panics
    ///
    /// If the sandbox is not ready.
    pub async fn add_container(&self, sandbox: &str, name: &str) -> ContainerId {
        let pod = expect(self.shim.core().ready_sandbox(sandbox));
        let containers = pod.containers();
        let earlier =
            containers.iter().map(|it| it.config().metadata()).filter(|it| it.name == name);
        let attempt = earlier.map(|it| it.attempt + 1).max().unwrap_or(0);
        let mut labels = pod_labels(pod.config().metadata());
        labels.insert(labels::CONTAINER_NAME.to_owned(), name.to_owned());
        let metadata = ContainerMetadata::new().with_name(name).with_attempt(attempt);
        let mut config = ContainerConfig::new().with_metadata(metadata).with_labels(labels);
        if !pod.config().log_directory.is_empty() {
            config.log_path = format!("{name}/{attempt}.log");
        }
        self.add_container_with(sandbox, config).await
    }

    /// Creates and starts a container from a config. Its image, [`IMAGE`](Self::IMAGE) if it names
    /// none, is pulled if need be.
    ///
    /// # Panics
    ///
    /// If `CreateContainer` or `StartContainer` fails.
    pub async fn add_container_with(
        &self,
        sandbox: &str,
        mut config: ContainerConfig,
    ) -> ContainerId {
        let image = config.image.get_or_insert_with(|| ImageSpec::from(Self::IMAGE));
        self.shim.backend().fetch(&image.image);
        let cx = Context::new();
        let create = CreateContainerRequest::new().with_pod_sandbox_id(sandbox).with_config(config);
        let id = expect(self.shim.create_container(&cx, create).await).container_id;
        let start = StartContainerRequest::new().with_container_id(id.as_str());
        expect(self.shim.start_container(&cx, start).await);
        id.into()
    }

    /// Puts an image on the node, in place of any with its id.
    pub fn add_image(&self, image: ImageInfo) {
        lock(&self.shim.backend().images).insert(image.id.clone(), image);
    }

    /// Makes a container exit with a code, and returns once status says so.
    ///
    /// # Panics
    ///
    /// If the container is not running.
    pub async fn exit(&self, container: &str, code: i32) {
        self.exit_with(container, Exit::code(code)).await;
    }

    /// As [`exit`](Self::exit), with an OOM flag, a message or a finish time.
    ///
    /// # Panics
    ///
    /// If the container is not running.
    pub async fn exit_with(&self, container: &str, exit: Exit) {
        let container = self.running(container);
        FakeContainer::of(&container).end(exit);
        container.0.until_exited().await;
    }

    /// Makes a container ignore every signal but `SIGKILL`, so that a stop takes its whole grace.
    ///
    /// # Panics
    ///
    /// If the container is not running.
    pub fn ignore_signals(&self, container: &str) {
        FakeContainer::of(&self.running(container)).ignore_signals();
    }

    /// Makes a sandbox die, and returns once it is not ready. Its containers keep running.
    ///
    /// # Panics
    ///
    /// If the sandbox is not ready.
    pub async fn kill_sandbox(&self, sandbox: &str) {
        let sandbox = expect(self.shim.core().ready_sandbox(sandbox));
        FakeSandbox::of(&sandbox).0.cancel();
        while self.shim.core().ready_sandbox(sandbox.id()).is_ok() {
            tokio::task::yield_now().await;
        }
    }

    /// Makes a container print to standard output. Whole lines are in its log on return.
    ///
    /// # Panics
    ///
    /// If the container is not running or has no log; see [`with_logs`](Self::with_logs).
    pub async fn write_stdout(&self, container: &str, output: impl AsRef<[u8]>) {
        self.write(container, Stream::Stdout, output.as_ref()).await;
    }

    /// As [`write_stdout`](Self::write_stdout), for standard error.
    ///
    /// # Panics
    ///
    /// If the container is not running or has no log; see [`with_logs`](Self::with_logs).
    pub async fn write_stderr(&self, container: &str, output: impl AsRef<[u8]>) {
        self.write(container, Stream::Stderr, output.as_ref()).await;
    }

    /// Decides what commands run in containers do. By default they print nothing and exit 0.
    pub fn on_exec(
        &self,
        run: impl Fn(&Container, &ExecSpec) -> ExecOutput + Send + Sync + 'static,
    ) {
        *lock(&self.shim.backend().on_exec) = Some(Arc::new(run));
    }

    /// Sets a condition that `Status` reports, such as `NetworkReady`.
    pub fn set_condition(&self, name: &str, holds: bool) {
        let condition = RuntimeCondition::new().with_type(name).with_status(holds);
        let condition = condition.with_reason(if holds { "" } else { "SetByTest" });
        lock(&self.shim.backend().conditions).insert(name.to_owned(), condition);
    }

    /// Adds a fault. It stays until it is cleared or used up, even if the handle is dropped.
    /// A call meets every fault that matches it, in the order they were injected.
    pub fn inject(&self, fault: Fault) -> FaultHandle {
        self.shim.backend().faults.add(fault)
    }

    /// Clears every fault, which lets the calls that they hold go on.
    pub fn clear_faults(&self) {
        self.shim.backend().faults.clear();
    }

    /// With `false`, `GetContainerEvents` is `Unimplemented` and its open streams break.
    pub fn set_events(&self, offered: bool) {
        lock(&self.interceptor).no_events = !offered;
        if !offered {
            self.break_event_streams();
        }
    }

    /// Ends the open event streams with `Unavailable`, as a restart of the runtime would.
    pub fn break_event_streams(&self) {
        std::mem::take(&mut lock(&self.interceptor).break_streams).cancel();
    }

    /// Silently loses the next `count` deliveries of an event.
    pub fn drop_events(&self, count: usize) {
        lock(&self.interceptor).events_to_drop = count;
    }

    /// With `false`, the six `Stream*` list RPCs are `Unimplemented`.
    pub fn set_streamed_lists(&self, offered: bool) {
        lock(&self.interceptor).no_streamed_lists = !offered;
    }

    /// The last 100,000 requests received, oldest first, including those that failed or still hang.
    pub fn calls(&self) -> Vec<Request> {
        lock(&self.interceptor).calls.iter().cloned().collect()
    }

    /// How many times an RPC has been called.
    pub fn count(&self, rpc: Rpc) -> usize {
        lock(&self.interceptor).counts.get(&rpc).copied().unwrap_or(0)
    }

    /// Empties the call log and zeroes the counts.
    pub fn clear_calls(&self) {
        let mut interceptor = lock(&self.interceptor);
        interceptor.calls.clear();
        interceptor.counts.clear();
    }

    async fn write(&self, container: &str, stream: Stream, output: &[u8]) {
        let container = self.running(container);
        assert!(
            container.log_path().is_some(),
            "the container has no log: use FakeRuntime::with_logs, or set log_directory and log_path"
        );
        container.write_log(stream, SystemTime::now(), Bytes::copy_from_slice(output)).await;
    }

    fn running(&self, container: &str) -> Container {
        expect(self.shim.core().running_container(container))
    }
}

impl Default for FakeRuntime {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FakeRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeRuntime").finish_non_exhaustive()
    }
}

fn pod_labels(pod: &PodSandboxMetadata) -> BTreeMap<String, String> {
    let pairs = [
        (labels::POD_NAME, &pod.name),
        (labels::POD_NAMESPACE, &pod.namespace),
        (labels::POD_UID, &pod.uid),
    ];
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.clone())).collect()
}

pub(super) fn expect<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| panic!("the fake runtime cannot do that: {error}"))
}

//! What one check uses to talk to the runtime.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use cri_api::rpc::{Request, Response};
use cri_api::v1::*;
use cri_api::{Context, Error, ErrorKind, Runtime};
use futures::future::BoxFuture;

use super::options::Options;
use crate::util::{lock, unblock_io};

/// The label that marks the pods and containers of one check.
const OWNER_LABEL: &str = "cri-contract/check";
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// A well-formed id that nothing has.
pub(super) const UNKNOWN_ID: &str =
    "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
/// An image name that no check pulls, so that no runtime has it.
pub(super) const UNKNOWN_IMAGE: &str = "registry.invalid/cri-contract/absent:1";

pub(super) type Verdict<T = ()> = Result<T, Stop>;

/// One rule of the contract, and the function that tests it.
pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) rule: &'static str,
    pub(super) run: for<'a> fn(&'a Probe<'a>) -> BoxFuture<'a, Verdict>,
}

/// Why a check ends early.
pub(super) enum Stop {
    Failed(String),
    Skipped(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let rpc = error.rpc().map_or("a call", |rpc| rpc.name());
        Self::Failed(format!("{rpc} failed with {:?}: {}", error.kind(), error.message()))
    }
}

/// For RPCs that a runtime need not offer.
pub(super) fn optional<T>(outcome: cri_api::Result<T>) -> Verdict<T> {
    outcome.map_err(|error| match error.is_unimplemented() {
        true => Stop::Skipped(format!("{} is not offered", error.rpc().map_or("it", |r| r.name()))),
        false => error.into(),
    })
}

/// Requires an error, and returns its kind.
pub(super) fn refused<T>(what: &str, outcome: cri_api::Result<T>) -> Verdict<ErrorKind> {
    match outcome {
        Ok(_) => Err(Stop::Failed(format!("{what} succeeded"))),
        Err(error) if error.is_unimplemented() => Err(error.into()),
        Err(error) => Ok(error.kind()),
    }
}

pub(super) struct Pod {
    pub id: String,
    pub config: PodSandboxConfig,
}

pub(super) struct Probe<'a> {
    runtime: &'a dyn Runtime,
    pub options: &'a Options,
    /// Unique to this run of this check.
    tag: String,
    logs: tempfile::TempDir,
    sandboxes: Mutex<Vec<String>>,
    last_call: Mutex<String>,
    goal: Mutex<Option<String>>,
}

impl<'a> Probe<'a> {
    pub async fn new(runtime: &'a dyn Runtime, options: &'a Options) -> Verdict<Self> {
        let unprepared = |why: String| Stop::Failed(format!("cannot prepare the check: {why}"));
        let logs = unblock_io(tempfile::tempdir).await;
        Ok(Self {
            runtime,
            options,
            tag: format!("{:016x}", getrandom::u64().map_err(|e| unprepared(e.to_string()))?),
            logs: logs.map_err(|error| unprepared(error.to_string()))?,
            sandboxes: Mutex::default(),
            last_call: Mutex::default(),
            goal: Mutex::default(),
        })
    }

    pub async fn clean_up(&self) -> Verdict {
        *lock(&self.goal) = None;
        let mut outcome = Ok(());
        let sandboxes = std::mem::take(&mut *lock(&self.sandboxes));
        for id in sandboxes {
            let stopped = self.stop_pod(&id).await;
            let removed = self.remove_pod(&id).await;
            outcome = outcome.and(stopped).and(removed);
        }
        Ok(outcome.map_err(|error| error.context("cleaning up"))?)
    }

    /// What the check is waiting for, for the message if it times out or panics.
    pub fn waiting_for(&self) -> String {
        lock(&self.goal).clone().unwrap_or_else(|| lock(&self.last_call).clone())
    }

    /// Names what the check waits for during `work`.
    pub async fn awaiting<T>(&self, goal: &str, work: impl Future<Output = T>) -> T {
        *lock(&self.goal) = Some(goal.to_owned());
        let output = work.await;
        *lock(&self.goal) = None;
        output
    }

    /// Repeats `attempt` until it gives a value.
    pub async fn until<T, F>(&self, goal: &str, attempt: impl Fn() -> F) -> Verdict<T>
    where
        F: Future<Output = Verdict<Option<T>>>,
    {
        let repeat = async {
            loop {
                match attempt().await? {
                    Some(value) => return Ok(value),
                    None => tokio::time::sleep(POLL_PERIOD).await,
                }
            }
        };
        self.awaiting(goal, repeat).await
    }

    async fn send(&self, request: Request) -> cri_api::Result<Response> {
        let rpc = request.rpc();
        request.name().clone_into(&mut lock(&self.last_call));
        let outcome = request.call(self.runtime, &Context::new()).await;
        outcome.map_err(|error| rpc.into_iter().fold(error, Error::with_rpc))
    }

    pub async fn call<T>(&self, request: impl Into<Request>) -> cri_api::Result<T>
    where
        T: TryFrom<Response, Error = Error>,
    {
        self.send(request.into()).await?.try_into()
    }

    /// Makes a call and discards its reply.
    pub async fn call_ignoring_reply(&self, request: impl Into<Request>) -> cri_api::Result<()> {
        self.send(request.into()).await.map(drop)
    }

    pub fn needs_shell(&self) -> Verdict {
        if self.options.shell { Ok(()) } else { Err(Stop::Skipped("it needs a shell".into())) }
    }

    /// A label selector for the pods and containers that this check has made.
    pub fn own_label(&self) -> [(&str, &str); 1] {
        [(OWNER_LABEL, &self.tag)]
    }

    fn labels(&self, name: &str) -> impl Iterator<Item = (String, String)> {
        let labels = [(OWNER_LABEL, self.tag.as_str()), ("name", name)];
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into_iter()
    }

    pub fn pod_config(&self, name: &str) -> PodSandboxConfig {
        let metadata = PodSandboxMetadata::new()
            .with_name(name)
            .with_namespace("cri-contract")
            .with_uid(format!("{name}-{}", self.tag));
        let mut config = self.options.pod.clone().with_metadata(metadata);
        config.log_directory = self.logs.path().join(name).to_string_lossy().into_owned();
        config.labels.extend(self.labels(name));
        config.annotations.insert("cri-contract/note".into(), "två \"rader\"\n".into());
        let security =
            config.linux.get_or_insert_default().security_context.get_or_insert_default();
        security.namespace_options.get_or_insert_default();
        config
    }

    pub async fn pod(&self, name: &str) -> cri_api::Result<Pod> {
        self.run_pod(self.pod_config(name)).await
    }

    pub async fn run_pod(&self, config: PodSandboxConfig) -> cri_api::Result<Pod> {
        self.run_pod_on(config, &self.options.runtime_handler).await
    }

    pub async fn run_pod_on(
        &self,
        config: PodSandboxConfig,
        handler: &str,
    ) -> cri_api::Result<Pod> {
        let run =
            RunPodSandboxRequest::new().with_config(config.clone()).with_runtime_handler(handler);
        let id = self.call::<RunPodSandboxResponse>(run).await?.pod_sandbox_id;
        lock(&self.sandboxes).push(id.clone());
        Ok(Pod { id, config })
    }

    pub async fn stop_pod(&self, id: &str) -> cri_api::Result<()> {
        self.call_ignoring_reply(StopPodSandboxRequest::new().with_pod_sandbox_id(id)).await
    }

    pub async fn remove_pod(&self, id: &str) -> cri_api::Result<()> {
        self.call_ignoring_reply(RemovePodSandboxRequest::new().with_pod_sandbox_id(id)).await?;
        lock(&self.sandboxes).retain(|ours| ours != id);
        Ok(())
    }

    pub async fn pod_status(&self, id: &str) -> cri_api::Result<PodSandboxStatus> {
        let request = PodSandboxStatusRequest::new().with_pod_sandbox_id(id);
        Ok(self.call::<PodSandboxStatusResponse>(request).await?.status.unwrap_or_default())
    }

    pub async fn pods(&self, filter: PodSandboxFilter) -> cri_api::Result<Vec<PodSandbox>> {
        let request = ListPodSandboxRequest::new().with_filter(filter);
        Ok(self.call::<ListPodSandboxResponse>(request).await?.items)
    }

    pub fn image(&self, name: &str) -> ImageSpec {
        ImageSpec::from(name).with_runtime_handler(&self.options.runtime_handler)
    }

    pub async fn pull(&self) -> cri_api::Result<String> {
        let request = PullImageRequest::new().with_image(self.image(&self.options.image));
        Ok(self.call::<PullImageResponse>(request).await?.image_ref)
    }

    pub async fn image_status(&self, name: &str) -> cri_api::Result<Option<Image>> {
        let request = ImageStatusRequest::new().with_image(self.image(name));
        Ok(self.call::<ImageStatusResponse>(request).await?.image)
    }

    /// A container that runs until it is stopped.
    pub fn container_config(&self, pod: &Pod, name: &str) -> ContainerConfig {
        let namespaces = pod.config.linux().security_context().namespace_options().clone();
        let security = LinuxContainerSecurityContext::new().with_namespace_options(namespaces);
        ContainerConfig::new()
            .with_metadata(ContainerMetadata::new().with_name(name))
            .with_image(self.image(&self.options.image))
            .with_command(&self.options.command)
            .with_labels(self.labels(name))
            .with_annotations([("cri-contract/note", "två \"rader\"\n")])
            .with_log_path(format!("{name}.log"))
            .with_linux(LinuxContainerConfig::new().with_security_context(security))
    }

    pub async fn create_with(&self, pod: &Pod, config: ContainerConfig) -> cri_api::Result<String> {
        if self.image_status(&self.options.image).await?.is_none() {
            self.pull().await?;
        }
        // The kubelet makes this directory, so a runtime need not.
        let dir = PathBuf::from(&pod.config.log_directory);
        unblock_io(|| std::fs::create_dir_all(dir)).await?;
        let request = CreateContainerRequest::new()
            .with_pod_sandbox_id(&pod.id)
            .with_config(config)
            .with_sandbox_config(pod.config.clone());
        Ok(self.call::<CreateContainerResponse>(request).await?.container_id)
    }

    pub async fn create(&self, pod: &Pod, name: &str) -> cri_api::Result<String> {
        self.create_with(pod, self.container_config(pod, name)).await
    }

    pub async fn running(&self, pod: &Pod, name: &str) -> cri_api::Result<String> {
        let id = self.create(pod, name).await?;
        self.start(&id).await.map(|()| id)
    }

    pub async fn start(&self, id: &str) -> cri_api::Result<()> {
        self.call_ignoring_reply(StartContainerRequest::new().with_container_id(id)).await
    }

    pub async fn stop(&self, id: &str, grace_seconds: i64) -> cri_api::Result<()> {
        self.call_ignoring_reply(
            StopContainerRequest::new().with_container_id(id).with_timeout(grace_seconds),
        )
        .await
    }

    pub async fn remove(&self, id: &str) -> cri_api::Result<()> {
        self.call_ignoring_reply(RemoveContainerRequest::new().with_container_id(id)).await
    }

    pub async fn status(&self, id: &str) -> cri_api::Result<ContainerStatus> {
        let request = ContainerStatusRequest::new().with_container_id(id);
        Ok(self.call::<ContainerStatusResponse>(request).await?.status.unwrap_or_default())
    }

    pub async fn containers(&self, filter: ContainerFilter) -> cri_api::Result<Vec<Container>> {
        let request = ListContainersRequest::new().with_filter(filter);
        Ok(self.call::<ListContainersResponse>(request).await?.containers)
    }
}

pub(super) fn sorted(ids: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut ids: Vec<String> = ids.into_iter().map(Into::into).collect();
    ids.sort();
    ids
}

/// Fails for a time in seconds, milliseconds or microseconds. The bound is loose because the
/// runtime's clock need not agree with ours.
pub(super) fn ensure_nanoseconds(what: &str, time: i64) -> Verdict {
    ensure!(time > cri_api::time::now_nanos() / 2, "{what} is {time}, not the time in nanoseconds");
    Ok(())
}

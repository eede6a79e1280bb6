//! The backend behind the fake, which runs nothing.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Cursor;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::v1::{
    ContainerStats, CpuUsage, MemoryUsage, PullImageRequest, RuntimeCondition, Signal, UInt64Value,
    UpdateContainerResourcesRequest, UpdatePodSandboxResourcesRequest,
};
use cri_api::{ContainerId, Error, ImageId, Result, async_trait};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::fault::{Faults, Stage};
use crate::backend::{
    Backend, Container, ContainerInfo, ExecSpec, Exit, ImageDefaults, ImageInfo, Process,
    RuntimeInfo, Sandbox, SandboxInfo, Spawned, Stats, Stdio,
};
use crate::util::lock;

const POD_NETWORK: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
/// Above Linux's highest pid, so that a fake pid never names a real process.
const FIRST_PID: u32 = 1 << 23;
const MEBIBYTE: u64 = 1 << 20;

/// What a command run in a fake container does. See
/// [`FakeRuntime::on_exec`](super::FakeRuntime::on_exec).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExecOutput {
    code: i32,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    duration: Duration,
}

impl ExecOutput {
    /// Exits at once with this code, printing nothing.
    pub fn code(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    /// Sets what it prints to standard output.
    pub fn with_stdout(mut self, output: impl Into<Vec<u8>>) -> Self {
        self.stdout = output.into();
        self
    }

    /// Sets what it prints to standard error.
    pub fn with_stderr(mut self, output: impl Into<Vec<u8>>) -> Self {
        self.stderr = output.into();
        self
    }

    /// Sets how long it runs, unless it is killed first.
    pub fn with_duration(mut self, duration: Duration) -> Self {
        self.duration = duration;
        self
    }
}

type OnExec = dyn Fn(&Container, &ExecSpec) -> ExecOutput + Send + Sync;

#[derive(Default)]
pub(super) struct FakeBackend {
    pub(super) faults: Arc<Faults>,
    pub(super) images: Mutex<BTreeMap<ImageId, ImageInfo>>,
    pub(super) conditions: Mutex<BTreeMap<String, RuntimeCondition>>,
    pub(super) on_exec: Mutex<Option<Arc<OnExec>>>,
    serial: AtomicU32,
}

impl FakeBackend {
    fn find(&self, name: &str) -> Option<ImageInfo> {
        let tagged = with_tag(name);
        let answers = |image: &&ImageInfo| {
            let mut names = image.repo_tags.iter().chain(&image.repo_digests);
            *image.id == *name || names.any(|known| known == name || *known == tagged)
        };
        lock(&self.images).values().find(answers).cloned()
    }

    /// Makes up an image for a name that has none.
    pub(super) fn fetch(&self, name: &str) -> ImageId {
        let image = self.find(name).unwrap_or_else(|| {
            let name = with_tag(name);
            let mut hasher = DefaultHasher::new();
            name.hash(&mut hasher);
            let id = format!("sha256:{}", format!("{:016x}", hasher.finish()).repeat(4));
            let defaults = ImageDefaults::new().with_cmd(["/app"]);
            let image = ImageInfo::new(id, MEBIBYTE).with_defaults(defaults);
            if name.contains('@') {
                image.with_repo_digests([name])
            } else {
                image.with_repo_tags([name])
            }
        });
        let id = image.id.clone();
        lock(&self.images).insert(id.clone(), image);
        id
    }

    async fn fault(&self, rpc: Rpc, id: &str) -> Result<()> {
        self.faults.apply(Stage::Backend, rpc, &[id]).await
    }
}

fn with_tag(name: &str) -> String {
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if has_tag { name.to_owned() } else { format!("{name}:latest") }
}

#[async_trait]
impl Backend for FakeBackend {
    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new("fake", env!("CARGO_PKG_VERSION")).with_streaming(true)
    }

    async fn conditions(&self) -> Vec<RuntimeCondition> {
        lock(&self.conditions).values().cloned().collect()
    }

    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        Ok(self.fetch(&request.image().image))
    }

    async fn find_image(&self, reference: &str) -> Result<Option<ImageInfo>> {
        Ok(self.find(reference))
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        Ok(lock(&self.images).values().cloned().collect())
    }

    async fn remove_image(&self, image: &ImageInfo) -> Result<()> {
        lock(&self.images).remove(&image.id);
        Ok(())
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        self.fault(Rpc::RunPodSandbox, sandbox.id()).await?;
        sandbox.set_local(FakeSandbox::default());
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        let ip = IpAddr::from(Ipv4Addr::from_bits(POD_NETWORK.to_bits().wrapping_add(serial)));
        Ok(SandboxInfo::new().with_ips([ip]).with_pid(FIRST_PID.wrapping_add(serial)))
    }

    async fn wait_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        FakeSandbox::of(sandbox).0.cancelled().await;
        Ok(())
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.fault(Rpc::StopPodSandbox, sandbox.id()).await
    }

    async fn remove_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.fault(Rpc::RemovePodSandbox, sandbox.id()).await
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        self.fault(Rpc::CreateContainer, container.sandbox().id()).await?;
        Ok(ContainerInfo::new())
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        self.fault(Rpc::StartContainer, container.id()).await?;
        Ok(Spawned::new(ContainerProcess {
            id: container.id().clone(),
            pid: FIRST_PID.wrapping_add(self.serial.fetch_add(1, Ordering::Relaxed)),
            state: container.set_local(FakeContainer::default()),
            faults: self.faults.clone(),
        }))
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.fault(Rpc::RemoveContainer, container.id()).await
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        let on_exec = lock(&self.on_exec).clone();
        let output = on_exec.map(|run| run(container, spec)).unwrap_or_default();
        let ExecOutput { code, stdout, stderr, duration } = output;
        let stdio = Stdio::new().with_stdout(Cursor::new(stdout)).with_stderr(Cursor::new(stderr));
        let stdio = if spec.stdin { stdio.with_stdin(tokio::io::sink()) } else { stdio };
        let command = Command { code, duration, state: FakeContainer::default() };
        Ok(Spawned::new(command).with_stdio(stdio))
    }

    async fn update_container(
        &self,
        _: &Container,
        _: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        Ok(())
    }

    async fn update_sandbox(
        &self,
        _: &Sandbox,
        _: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        Ok(())
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }
}

#[async_trait]
impl Stats for FakeBackend {
    async fn container_stats(&self, _: &Container) -> Result<ContainerStats> {
        let number = |value| UInt64Value::new().with_value(value);
        let cpu = CpuUsage::new().with_usage_core_nano_seconds(number(0));
        let memory = MemoryUsage::new().with_working_set_bytes(number(MEBIBYTE));
        Ok(ContainerStats::new().with_cpu(cpu).with_memory(memory))
    }
}

/// Fires when the test kills the sandbox.
#[derive(Default)]
pub(super) struct FakeSandbox(pub(super) CancellationToken);

impl FakeSandbox {
    pub(super) fn of(sandbox: &Sandbox) -> Arc<Self> {
        sandbox.local().unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct FakeContainer {
    exit: watch::Sender<Option<Exit>>,
    ignores_signals: AtomicBool,
}

impl FakeContainer {
    pub(super) fn of(container: &Container) -> Arc<Self> {
        container.local().unwrap_or_default()
    }

    pub(super) fn end(&self, exit: Exit) {
        self.exit.send_modify(|first| _ = first.get_or_insert(exit));
    }

    pub(super) fn ignore_signals(&self) {
        self.ignores_signals.store(true, Ordering::Relaxed);
    }

    async fn wait(&self) -> Exit {
        let mut exit = self.exit.subscribe();
        let exit = exit.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        exit.unwrap_or_else(Exit::unknown)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let number =
            signal.to_os().ok_or_else(|| Error::invalid_argument("no such signal here"))?;
        if signal == Signal::Sigkill || !self.ignores_signals.load(Ordering::Relaxed) {
            self.end(Exit::signal(number));
        }
        Ok(())
    }
}

struct ContainerProcess {
    id: ContainerId,
    pid: u32,
    state: Arc<FakeContainer>,
    faults: Arc<Faults>,
}

#[async_trait]
impl Process for ContainerProcess {
    async fn wait(&self) -> Result<Exit> {
        Ok(self.state.wait().await)
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.faults.apply(Stage::Backend, Rpc::StopContainer, &[&self.id]).await?;
        self.state.signal(signal)
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

struct Command {
    code: i32,
    duration: Duration,
    state: FakeContainer,
}

#[async_trait]
impl Process for Command {
    async fn wait(&self) -> Result<Exit> {
        if self.duration.is_zero() {
            return Ok(Exit::code(self.code));
        }
        let killed = tokio::time::timeout(self.duration, self.state.wait()).await;
        Ok(killed.unwrap_or_else(|_| Exit::code(self.code)))
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.state.signal(signal)
    }
}

//! What the shim holds in memory for each sandbox and container.
//!
//! Locks are taken in this order: a sandbox's `changing`, a container's `changing`, `unadopted`,
//! `publishing`, then any of the rest, which are never held together for long or across an await.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use cri_api::v1::{
    ContainerConfig, ContainerState, LinuxContainerResources, PodSandboxConfig, PodSandboxState,
};
use cri_api::{ContainerId, Error, Message, Result, SandboxId};
use tokio_util::sync::CancellationToken;

use super::attach::Console;
use super::encoded::Cached;
use super::journal::Part;
use super::output::Log;
use super::store::Record;
use super::stored::{
    ContainerOrigin, ContainerPhase, ContainerProgress, SandboxOrigin, SandboxPhase,
    SandboxProgress, UsedImage, json,
};
use super::{lock, validate};
use crate::backend::locals::Locals;
use crate::backend::{Container, Process, Sandbox};

pub(crate) struct SandboxEntry {
    pub(crate) id: SandboxId,
    pub(crate) config: PodSandboxConfig,
    pub(crate) handler: String,
    pub(super) created_at: i64,
    pub(crate) record: Record,
    pub(crate) locals: Locals,
    pub(crate) state: Mutex<SandboxProgress>,
    pub(super) listing: Cached<PodSandboxState>,
    pub(super) containers: Mutex<Vec<Weak<ContainerEntry>>>,
    /// Shared while a container is created or started, exclusive while the sandbox changes.
    pub(super) changing: tokio::sync::RwLock<()>,
    /// Whether it is from before a restart and the backend has yet to answer for it.
    pub(super) unadopted: tokio::sync::Mutex<bool>,
    /// Keeps the pod's events in the order of its changes.
    pub(super) publishing: Mutex<()>,
    pub(super) stopping: CancellationToken,
}

impl SandboxEntry {
    pub(super) fn build(
        id: SandboxId,
        config: PodSandboxConfig,
        origin: SandboxOrigin,
        state: SandboxProgress,
        record: Record,
    ) -> Sandbox {
        Sandbox(Arc::new(Self {
            id,
            config,
            handler: origin.handler,
            created_at: origin.created_at,
            record,
            locals: Locals::default(),
            unadopted: (state.phase == SandboxPhase::Ready).into(),
            state: Mutex::new(state),
            listing: Cached::new(),
            containers: Mutex::default(),
            changing: Default::default(),
            publishing: Mutex::default(),
            stopping: CancellationToken::new(),
        }))
    }

    /// What must be unique, in words fit for an error.
    pub(super) fn name(&self) -> String {
        format!("sandbox attempt {} of {}", self.config.metadata().attempt, self.pod_name())
    }

    fn pod_name(&self) -> String {
        let pod = self.config.metadata();
        format!("pod {:?} in namespace {:?} with uid {:?}", pod.name, pod.namespace, pod.uid)
    }

    pub(super) fn phase(&self) -> SandboxPhase {
        lock(&self.state).phase
    }

    pub(super) fn progress(&self) -> SandboxProgress {
        lock(&self.state).clone()
    }

    /// Includes those still being made.
    pub(super) fn all_containers(&self) -> Vec<Container> {
        lock(&self.containers).iter().filter_map(Weak::upgrade).map(Container).collect()
    }

    pub(crate) fn listed_containers(&self) -> Vec<Container> {
        let mut containers = self.all_containers();
        containers.retain(|container| container.0.phase().is_listed());
        containers
    }

    pub(super) fn require_ready(&self) -> Result<()> {
        match self.phase() {
            SandboxPhase::Ready => Ok(()),
            SandboxPhase::Removed => Err(Error::not_found(format!("sandbox {} is gone", self.id))),
            _ => Err(Error::failed_precondition(format!("sandbox {} is not ready", self.id))),
        }
    }

    pub(super) async fn create_record(&self) -> Result<()> {
        let origin = SandboxOrigin { created_at: self.created_at, handler: self.handler.clone() };
        let parts = vec![
            (Part::Config, self.config.to_bytes().into()),
            (Part::Origin, json(&origin)),
            (Part::State, json(&self.progress())),
        ];
        self.record.create(parts).await
    }

    pub(super) async fn store(&self, state: &SandboxProgress) -> Result<()> {
        self.record.append(Part::State, &json(state)).await
    }

    /// For changes that must go through on a full disk. After a restart the backend is asked again.
    pub(super) async fn try_store(&self, state: &SandboxProgress) {
        if let Err(error) = self.store(state).await {
            tracing::warn!(sandbox = %self.id, %error, "the new state is in memory only");
        }
    }
}

pub(crate) struct ContainerEntry {
    pub(crate) id: ContainerId,
    pub(crate) sandbox: Sandbox,
    pub(crate) config: ContainerConfig,
    pub(crate) image: UsedImage,
    pub(super) created_at: i64,
    pub(crate) record: Record,
    pub(crate) locals: Locals,
    pub(crate) log: Log,
    pub(crate) state: Mutex<ContainerProgress>,
    pub(super) listing: Cached<ContainerState>,
    /// Set once they differ from the config's.
    pub(crate) resources: Mutex<Option<Box<LinuxContainerResources>>>,
    pub(super) live: Mutex<Option<Arc<Live>>>,
    /// Held while the container changes, but not through a stop's grace period. The value says
    /// whether it is from before a restart and the backend has yet to answer for it.
    pub(super) changing: tokio::sync::Mutex<Unadopted>,
}

pub(super) struct Unadopted(pub(super) bool);

/// What exists only while a container runs.
pub(super) struct Live {
    pub(super) process: Arc<dyn Process>,
    /// Absent if the backend handles the streams.
    pub(super) console: Option<Console>,
    pub(super) stop_signal_sent: AtomicBool,
    /// The last CPU sample: its time and its cumulative use.
    pub(super) cpu_sample: Mutex<Option<(i64, u64)>>,
    /// Fires once status says that it has exited.
    pub(super) exited: CancellationToken,
}

impl ContainerEntry {
    pub(super) fn build(
        id: ContainerId,
        sandbox: Sandbox,
        config: ContainerConfig,
        origin: ContainerOrigin,
        state: ContainerProgress,
        record: Record,
    ) -> Container {
        let unadopted = matches!(state.phase, ContainerPhase::Created | ContainerPhase::Running);
        Container(Arc::new(Self {
            id,
            log: Log::new(validate::log_path(sandbox.config(), &config).ok().flatten()),
            sandbox,
            config,
            created_at: origin.created_at,
            image: origin.into_image(),
            record,
            locals: Locals::default(),
            state: Mutex::new(state),
            listing: Cached::new(),
            resources: Mutex::default(),
            live: Mutex::default(),
            changing: Unadopted(unadopted).into(),
        }))
    }

    /// What must be unique, in words fit for an error. It spans all sandboxes of the pod.
    pub(super) fn name(&self) -> String {
        let (own, pod) = (self.config.metadata(), self.sandbox.0.pod_name());
        format!("attempt {} of container {:?} in {pod}", own.attempt, own.name)
    }

    pub(super) fn phase(&self) -> ContainerPhase {
        lock(&self.state).phase
    }

    pub(super) fn progress(&self) -> ContainerProgress {
        lock(&self.state).clone()
    }

    pub(super) fn live(&self) -> Option<Arc<Live>> {
        lock(&self.live).clone()
    }

    #[cfg(feature = "fake")]
    pub(crate) async fn until_exited(&self) {
        if let Some(live) = self.live() {
            live.exited.cancelled().await;
        }
    }

    /// Fires when the container exits. It has fired already unless the container is running.
    #[cfg(feature = "process")]
    pub(crate) fn exited(&self) -> CancellationToken {
        self.live().map(|live| live.exited.clone()).unwrap_or_else(|| {
            let fired = CancellationToken::new();
            fired.cancel();
            fired
        })
    }

    pub(crate) fn process(&self) -> Option<Arc<dyn Process>> {
        self.live().map(|live| live.process.clone())
    }

    pub(super) fn require(&self, allowed: &[ContainerPhase], wanted: &str) -> Result<()> {
        let found = match self.phase() {
            phase if allowed.contains(&phase) => return Ok(()),
            ContainerPhase::Creating | ContainerPhase::Removed => {
                return Err(Error::not_found(format!("container {} is gone", self.id)));
            }
            ContainerPhase::Created => "has not been started",
            ContainerPhase::Running => "is running",
            ContainerPhase::Exited => "has exited",
            ContainerPhase::Unknown => "is in an unknown state",
        };
        Err(Error::failed_precondition(format!(
            "container {} {found}; it must be {wanted}",
            self.id
        )))
    }

    pub(super) fn require_running(&self) -> Result<Arc<Live>> {
        let live = self.live();
        self.require(&[ContainerPhase::Running], "running")?;
        live.or_else(|| self.live()).ok_or_else(|| {
            Error::unavailable(format!("container {} has not been adopted yet", self.id))
        })
    }

    pub(super) async fn create_record(&self) -> Result<()> {
        let parts = vec![
            (Part::Config, self.config.to_bytes().into()),
            (Part::Origin, json(&ContainerOrigin::new(self.created_at, &self.image))),
            (Part::State, json(&self.progress())),
        ];
        self.record.create(parts).await
    }

    pub(super) async fn store(&self, state: &ContainerProgress) -> Result<()> {
        self.record.append(Part::State, &json(state)).await
    }

    /// For changes that must go through on a full disk. After a restart the backend is asked again.
    pub(super) async fn try_store(&self, state: &ContainerProgress) {
        if let Err(error) = self.store(state).await {
            tracing::warn!(container = %self.id, %error, "the new state is in memory only");
        }
    }
}

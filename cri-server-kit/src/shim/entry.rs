//! What the shim holds in memory for each sandbox and container.
//!
//! Locks are taken in this order: a sandbox's `op_lock`, a container's `op_lock`, the sandbox's
//! `needs_adoption`, `publishing`, then any of the rest, which are never held together for long or
//! across an await.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use cri_api::v1::{
    ContainerConfig, ContainerState, LinuxContainerResources, PodSandboxConfig, PodSandboxState,
    UpdatePodSandboxResourcesRequest,
};
use cri_api::{ContainerId, Error, Message, Result, SandboxId};
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::journal::Part;
use super::log::Log;
use super::store::Record;
use super::stored::{
    ContainerLifecycle, ContainerOrigin, ContainerPhase, SandboxLifecycle, SandboxOrigin,
    SandboxPhase, UsedImage, json,
};
use super::validate;
use crate::backend::locals::Locals;
use crate::backend::process::Process;
use crate::util::lock;

// The handles that a backend gets. Their public methods are in `backend/sandbox.rs` and
// `backend/container.rs`.

/// A pod sandbox. Cheap to clone.
#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<SandboxEntry>);

/// A container. Cheap to clone.
#[derive(Clone)]
pub struct Container(pub(crate) Arc<ContainerEntry>);

pub(crate) struct SandboxEntry {
    pub(crate) id: SandboxId,
    pub(crate) config: PodSandboxConfig,
    pub(crate) handler: String,
    pub(super) created_at: i64,
    pub(crate) record: Record,
    pub(crate) locals: Locals,
    pub(crate) state: Mutex<SandboxLifecycle>,
    /// The resources and the overhead, once they have been updated.
    pub(crate) resized: Mutex<Option<Box<UpdatePodSandboxResourcesRequest>>>,
    pub(super) listing: Cached<PodSandboxState>,
    pub(super) containers: Mutex<Vec<Weak<ContainerEntry>>>,
    /// The operation lock: shared while a container is created or started, and exclusive while the
    /// sandbox changes.
    pub(super) op_lock: tokio::sync::RwLock<()>,
    /// True if it was loaded from a record and `adopt_sandbox` has not answered for it yet.
    pub(super) needs_adoption: tokio::sync::Mutex<bool>,
    /// Keeps the pod's events in the order of its changes.
    pub(super) publishing: Mutex<()>,
    pub(super) stopping: CancellationToken,
}

impl SandboxEntry {
    pub(super) fn build(
        id: SandboxId,
        config: PodSandboxConfig,
        origin: SandboxOrigin,
        state: SandboxLifecycle,
        record: Record,
    ) -> Sandbox {
        Sandbox(Arc::new(Self {
            id,
            config,
            handler: origin.handler,
            created_at: origin.created_at,
            record,
            locals: Locals::default(),
            needs_adoption: (state.phase == SandboxPhase::Ready).into(),
            state: Mutex::new(state),
            resized: Mutex::default(),
            listing: Cached::new(),
            containers: Mutex::default(),
            op_lock: Default::default(),
            publishing: Mutex::default(),
            stopping: CancellationToken::new(),
        }))
    }

    /// The key under which the sandbox's name is reserved. It is readable because errors quote it.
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

    pub(super) fn lifecycle(&self) -> SandboxLifecycle {
        lock(&self.state).clone()
    }

    /// Its containers, including those that are still being created and so are not listed.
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
            (Part::State, json(&self.lifecycle())),
        ];
        self.record.create(parts).await
    }

    /// Stores the state, and only warns if that fails, so that stops and exits work on a full disk.
    /// After a restart the backend is asked for the state again.
    pub(super) async fn try_store(&self, state: &SandboxLifecycle) {
        if let Err(error) = self.record.append(Part::State, &json(state)).await {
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
    pub(crate) state: Mutex<ContainerLifecycle>,
    pub(super) listing: Cached<ContainerState>,
    /// The limits after the last update, or `None` while those of the config apply.
    pub(crate) resources: Mutex<Option<Box<LinuxContainerResources>>>,
    pub(super) live: Mutex<Option<Arc<Live>>>,
    /// The operation lock: held while the container changes, but not during a stop's grace period.
    pub(super) op_lock: tokio::sync::Mutex<NeedsAdoption>,
}

/// True if the container was loaded from a record and `adopt_container` has not answered for it
/// yet.
pub(super) struct NeedsAdoption(pub(super) bool);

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
        state: ContainerLifecycle,
        record: Record,
    ) -> Container {
        let needs_adoption =
            matches!(state.phase, ContainerPhase::Created | ContainerPhase::Running);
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
            op_lock: NeedsAdoption(needs_adoption).into(),
        }))
    }

    /// The key under which the container's name is reserved. It names the pod and not the sandbox,
    /// so a name is unique across all sandboxes of a pod. It is readable because errors quote it.
    pub(super) fn name(&self) -> String {
        let own = self.config.metadata();
        let pod = self.sandbox.0.pod_name();
        format!("attempt {} of container {:?} in {pod}", own.attempt, own.name)
    }

    pub(super) fn phase(&self) -> ContainerPhase {
        lock(&self.state).phase
    }

    pub(super) fn lifecycle(&self) -> ContainerLifecycle {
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
            (Part::State, json(&self.lifecycle())),
        ];
        self.record.create(parts).await
    }

    /// As [`SandboxEntry::try_store`].
    pub(super) async fn try_store(&self, state: &ContainerLifecycle) {
        if let Err(error) = self.record.append(Part::State, &json(state)).await {
            tracing::warn!(container = %self.id, %error, "the new state is in memory only");
        }
    }
}

/// An item's encoding, and the state that it was made in.
pub(super) struct Cached<S>(Mutex<Option<(S, Bytes)>>);

impl<S: Copy + PartialEq> Cached<S> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(super) fn get(&self, state: S, encode: impl FnOnce() -> Bytes) -> Bytes {
        let mut cached = lock(&self.0);
        cached.take_if(|(made_in, _)| *made_in != state);
        cached.get_or_insert_with(|| (state, encode())).1.clone()
    }
}

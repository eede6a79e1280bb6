//! The trait, and what its methods are told.

use std::sync::Arc;

use cri_api::v1::{ContainerConfig, PodSandboxConfig};
use cri_api::{ContainerId, async_trait};

use crate::context::PodContext;
use crate::error::BoxError;
use crate::pods::Startup;
use crate::reason::Failure;
use crate::spec::{Member, ParsedPod, Problem, Resources};

/// Shares something of the node out among pods: cgroups, cores, devices.
///
/// ```text
/// start ─▶ admit ─▶ reserve ─▶ prepare ─▶ configure_sandbox ─▶ configure_container ─▶ release
///            ▲ on a resize        ▲ on every sync, then reconcile
/// ```
///
/// Managers are asked in the order in which they were added, after the built-in ones. The async
/// methods run in the pod's own sync, so one that waits or fails holds up that pod alone. They may be
/// dropped at any await and called again, also by the next agent.
#[async_trait]
pub trait ResourceManager: Send + Sync {
    /// Names the manager in messages.
    fn name(&self) -> &str;

    /// Reads what an earlier agent stored, reports capacity, and starts background tasks. An error
    /// keeps the agent from starting.
    async fn start(self: Arc<Self>, _startup: &mut Startup) -> Result<(), BoxError> {
        Ok(())
    }

    /// Whether this manager implements a field that would otherwise be refused as unsupported.
    fn supports(&self, _problem: &Problem) -> bool {
        false
    }

    /// Whether the pod fits beside [`Candidate::others`], and beside those alone.
    ///
    /// It must change nothing: it is asked again with fewer others, to learn whether waiting or
    /// preempting would help.
    fn admit(&self, _candidate: &Candidate<'_>) -> Verdict {
        Verdict::Admit
    }

    /// Enters an admitted or resized pod in the books, before the next candidate is judged. A pod
    /// that was running under an earlier agent comes here without `admit`.
    ///
    /// Neither this nor `admit` may block.
    fn reserve(&self, _candidate: &Candidate<'_>) {}

    /// Makes what the pod needs before anything of it starts, and stores its allocation.
    async fn prepare(&self, _pod: PodContext<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Adjusts the sandbox's config, as with a cgroup parent. Runtimes are sent it again with each
    /// container, so it must come out the same each time.
    async fn configure_sandbox(
        &self,
        _pod: PodContext<'_>,
        _config: &mut PodSandboxConfig,
    ) -> Result<(), BoxError> {
        Ok(())
    }

    /// Adjusts the config of a container that is about to be created.
    async fn configure_container(
        &self,
        _pod: PodContext<'_>,
        _member: &Member<'_>,
        _config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        Ok(())
    }

    /// Brings running containers into line, as after a resize. Returns those that must be restarted
    /// for it.
    async fn reconcile(&self, _running: Running<'_>) -> Result<Vec<ContainerId>, BoxError> {
        Ok(Vec::new())
    }

    /// Frees what a stopped pod held. The pod may be an orphan, or one that this manager never saw.
    async fn release(&self, _uid: &str) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A pod that asks for room.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Candidate<'a> {
    /// The pod.
    pub pod: &'a ParsedPod,
    /// The pods that hold room, or have been promised it. Any other pod has stopped.
    pub others: &'a [&'a ParsedPod],
    /// What pods may request in all.
    pub allocatable: &'a Resources,
    /// For a resize, the pod as it was last granted.
    pub granted: Option<&'a ParsedPod>,
}

impl<'a> Candidate<'a> {
    /// A new pod.
    pub fn new(
        pod: &'a ParsedPod,
        others: &'a [&'a ParsedPod],
        allocatable: &'a Resources,
    ) -> Self {
        Self { pod, others, allocatable, granted: None }
    }
}

/// A manager's answer to a [`Candidate`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It fits.
    Admit,
    /// It cannot be told yet. The pod stays Pending with an Event, and is judged again.
    Wait(Failure),
    /// Too little is free. A critical pod may displace others for it.
    Insufficient(Failure),
    /// It does not fit, and nothing is displaced for it.
    Refuse(Failure),
}

/// A pod's containers as the runtime has them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Running<'a> {
    /// The pod.
    pub context: PodContext<'a>,
    /// Its sandboxes and containers, read at the start of this sync.
    pub found: &'a pleg::PodStatus,
}

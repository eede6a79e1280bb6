//! The [`ResourceManager`] trait and the types of its arguments.

use std::sync::Arc;

use cri_api::v1::{ContainerConfig, PodSandboxConfig};
use cri_api::{ContainerId, async_trait};

use crate::context::PodContext;
use crate::error::BoxError;
use crate::pods::Startup;
use crate::reason::Failure;
use crate::spec::{FieldError, ParsedPod, PodContainer, Resources};

/// Shares something of the node out among pods: cgroups, cores, devices.
///
/// ```text
/// start ─▶ admit ─▶ reserve ─▶ prepare ─▶ configure_sandbox ─▶ configure_container ─▶ release
///            ▲ on a resize        ▲ on every sync, then reconcile
/// ```
///
/// Managers are asked in the order in which they were added, after the built-in ones. The async
/// methods run in the pod's own sync, so one that waits or fails holds up that pod alone. They may
/// be dropped at any await and called again, also by the next agent.
///
/// A manager that reports a capacity need not implement `admit`, because the built-in check of
/// requests covers every resource. This one offers four licences, and tells each container how
/// many it has:
///
/// ```
/// use std::sync::Arc;
///
/// use pod_runtime::cri_api::v1::{ContainerConfig, KeyValue};
/// use pod_runtime::manager::ResourceManager;
/// use pod_runtime::spec::{PodContainer, Quantity};
/// use pod_runtime::{BoxError, Builder, NodeStatus, PodContext, Startup, async_trait};
///
/// const LICENCE: &str = "example.com/licence";
///
/// struct Licences;
///
/// #[async_trait]
/// impl ResourceManager for Licences {
///     fn name(&self) -> &str {
///         "licences"
///     }
///
///     async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
///         let mut status = NodeStatus::default();
///         status.capacity.set(LICENCE, Quantity::from_units(4));
///         startup.pods().report_node_status(self.name(), status);
///         Ok(())
///     }
///
///     async fn configure_container(
///         &self,
///         _: PodContext<'_>,
///         container: &PodContainer<'_>,
///         config: &mut ContainerConfig,
///     ) -> Result<(), BoxError> {
///         let count = container.resources.requests.get(LICENCE).units().to_string();
///         config.envs.push(KeyValue::new().with_key("LICENCES").with_value(count.as_str()));
///         Ok(())
///     }
/// }
///
/// fn add(builder: Builder) -> Builder {
///     builder.manager(Licences)
/// }
/// ```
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
    fn supports(&self, _problem: &FieldError) -> bool {
        false
    }

    /// Whether the pod fits beside [`Candidate::others`], and beside those alone.
    ///
    /// It must change nothing: it is asked again with fewer others, to learn whether waiting or
    /// preempting would help.
    fn admit(&self, _candidate: &Candidate<'_>) -> Verdict {
        Verdict::Admit
    }

    /// Records the allocation of an admitted or resized pod, before the next candidate is checked.
    /// A pod that was running under an earlier agent comes here without `admit`.
    ///
    /// Neither this nor `admit` may block.
    fn reserve(&self, _candidate: &Candidate<'_>) {}

    /// Creates what the pod needs, and stores its allocation durably. It is called before the
    /// sandbox is made, and again before any container starts.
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
        _member: &PodContainer<'_>,
        _config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        Ok(())
    }

    /// Updates running containers to match the pod's allocation, as after a resize. Returns those
    /// that must be restarted for it.
    async fn reconcile(&self, _running: RunningPod<'_>) -> Result<Vec<ContainerId>, BoxError> {
        Ok(Vec::new())
    }

    /// Frees what a stopped pod held. The pod may be an orphan, or one that this manager never saw.
    async fn release(&self, _uid: &str) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A pod that is to be admitted or resized.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Candidate<'a> {
    /// The pod.
    pub pod: &'a ParsedPod,
    /// The pods that have been admitted, or promised resources that are being freed for them. Any
    /// other pod has stopped.
    pub others: &'a [&'a ParsedPod],
    /// What pods may request in all.
    pub allocatable: &'a Resources,
    /// For a resize, the pod with the resources that it has now.
    pub allocated: Option<&'a ParsedPod>,
}

impl<'a> Candidate<'a> {
    /// A new pod.
    pub fn new(
        pod: &'a ParsedPod,
        others: &'a [&'a ParsedPod],
        allocatable: &'a Resources,
    ) -> Self {
        Self { pod, others, allocatable, allocated: None }
    }
}

/// A manager's answer to a [`Candidate`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It fits.
    Admit,
    /// It is too early to tell. The pod stays Pending with an Event, and is checked again.
    Wait(Failure),
    /// Too little is free. If the pod is critical, others may be preempted for it.
    Insufficient(Failure),
    /// It does not fit, and no pod is preempted for it.
    Reject(Failure),
}

/// A pod's containers as the runtime has them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RunningPod<'a> {
    /// The pod.
    pub context: PodContext<'a>,
    /// Its sandboxes and containers, read at the start of this sync.
    pub runtime_status: &'a pleg::PodStatus,
}

impl<'a> RunningPod<'a> {
    /// An argument as the runtime makes it, for a manager's own tests.
    pub fn new(context: PodContext<'a>, runtime_status: &'a pleg::PodStatus) -> Self {
        Self { context, runtime_status }
    }
}

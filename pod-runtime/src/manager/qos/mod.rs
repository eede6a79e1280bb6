//! Gives each pod a cgroup below that of its class, sets its containers' limits and OOM scores, and
//! resizes them in place.

mod actuator;
mod huge_pages;
mod node;
mod policy;
mod resize;
mod settings;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use cri_api::v1::{ContainerConfig, PodSandboxConfig};
use cri_api::{ContainerId, async_trait};
use syncloop_core::Manager;
use tokio::sync::Notify;

use self::actuator::{Actuator, container_resources, has_exclusive_cpus, set_above_use};
use self::node::Node;
use self::resize::Size;
pub use self::settings::CgroupSettings;
use super::resource_manager::{Candidate, ResourceManager, RunningPod};
use crate::cgroup::{Limits, shares};
use crate::context::PodContext;
use crate::error::BoxError;
use crate::pods::Startup;
use crate::spec::{FieldError, PodContainer, PodExt, QosClass};
use crate::status::true_condition;
use crate::util::{lock, wakes};

const RESIZE_IN_PROGRESS: &str = "PodResizeInProgress";
/// How soon a limit above the pods is tried again: the kubelet's `periodicQOSCgroupUpdateInterval`.
const UPDATE_PERIOD: Duration = Duration::from_secs(60);

pub(crate) struct Qos {
    settings: CgroupSettings,
    node: OnceLock<Node>,
    actuator: Actuator,
    /// What the cgroups above the pods' were last given.
    applied: Mutex<HashMap<String, Limits>>,
    requests_changed: Arc<Notify>,
}

impl Qos {
    pub(crate) const NAME: &str = "qos";

    pub(crate) fn new(settings: CgroupSettings) -> Self {
        Self {
            settings,
            node: OnceLock::new(),
            actuator: Actuator::default(),
            applied: Mutex::default(),
            requests_changed: Arc::default(),
        }
    }

    /// One that limits containers, and makes no cgroup itself.
    pub(crate) fn without_tree() -> Self {
        Self::new(CgroupSettings { cgroups_per_qos: false, ..CgroupSettings::default() })
    }

    fn node(&self) -> Result<&Node> {
        self.node.get().context("the manager has not been started")
    }

    /// Sets the limits of the cgroups above the pods'. The Burstable cgroup gets the CPU shares
    /// that its pods request together. A memory limit below present use is not applied, and is
    /// tried again until eviction has made room.
    async fn update_classes(self: Arc<Self>) -> Result<()> {
        let node = self.node()?;
        let Some(tree) = node.tree() else { return Ok(()) };
        let millis = lock(&self.actuator.pods)
            .values()
            .map(|it| it.burstable_cpu_millis)
            .fold(0, i64::saturating_add);
        let limits = Limits { cpu_shares: Some(shares(millis)), ..Limits::default() };
        let burstable = (tree.class(QosClass::Burstable), limits);
        let mut outcome = Ok(());
        for (cgroup, limits) in node.fixed.iter().chain([&burstable]) {
            if lock(&self.applied).get(cgroup) != Some(limits) {
                match set_above_use(tree, cgroup, limits).await {
                    Ok(()) => drop(lock(&self.applied).insert(cgroup.clone(), limits.clone())),
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }
}

#[async_trait]
impl ResourceManager for Qos {
    fn name(&self) -> &str {
        Self::NAME
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let node = Node::set_up(startup.pods(), &self.settings).await?;
        if self.node.get_or_init(|| node).tree().is_some() {
            let changes = wakes(self.requests_changed.clone());
            let task = Manager::periodic(UPDATE_PERIOD, move || self.clone().update_classes());
            startup.spawn("qos-cgroups", task.wake_on(changes));
        }
        Ok(())
    }

    fn supports(&self, problem: &FieldError) -> bool {
        problem.field == "spec.resources" && self.node.get().and_then(Node::tree).is_some()
    }

    fn reserve(&self, Candidate { pod, .. }: &Candidate<'_>) {
        if pod.qos_class() == QosClass::Burstable {
            self.actuator
                .state(pod, |state| state.burstable_cpu_millis = pod.requests().cpu_millis());
            self.requests_changed.notify_one();
        }
    }

    async fn prepare(&self, context: PodContext<'_>) -> Result<(), BoxError> {
        Ok(self.actuator.widen_pod_cgroup(self.node()?, context.pod, true).await?)
    }

    async fn configure_sandbox(
        &self,
        PodContext { pod, .. }: PodContext<'_>,
        config: &mut PodSandboxConfig,
    ) -> Result<(), BoxError> {
        let node = self.node()?;
        let linux = config.linux.get_or_insert_default();
        linux.cgroup_parent = match node.tree() {
            Some(tree) => tree.pod(pod.qos_class(), pod.uid()),
            // With systemd as its driver, a runtime needs a slice.
            None if node.systemd => "/node_agent.slice".into(),
            None => String::new(),
        };
        let (resources, overhead) = node.policy.sandbox(pod, has_exclusive_cpus(node, pod));
        linux.resources = Some(resources);
        linux.overhead = Some(overhead);
        Ok(())
    }

    async fn configure_container(
        &self,
        PodContext { pod, .. }: PodContext<'_>,
        container: &PodContainer<'_>,
        config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        let resources = container_resources(self.node()?, pod, container);
        let size = (config.metadata().attempt, Size::of(&resources));
        self.actuator.state(pod, |state| state.sizes.insert(container.name().into(), size));
        config.linux = config.linux.take().map(|linux| linux.with_resources(resources));
        Ok(())
    }

    async fn reconcile(&self, running: RunningPod<'_>) -> Result<Vec<ContainerId>, BoxError> {
        let PodContext { host, pod, .. } = running.context;
        if !host.isolates {
            return Ok(Vec::new());
        }
        let node = self.node()?;
        let outcome = self.actuator.resize(node, running).await;
        // Only when it changes, because setting a condition brings on another sync.
        let failed = outcome.is_err();
        if self.actuator.state(pod, |state| std::mem::replace(&mut state.resize_failed, failed))
            != failed
        {
            let condition =
                |error| true_condition(RESIZE_IN_PROGRESS, "Error", format!("{error:#}"));
            let condition = outcome.as_ref().err().map(condition);
            node.pods.set_condition(pod.uid(), RESIZE_IN_PROGRESS, condition);
        }
        Ok(outcome?)
    }

    async fn release(&self, uid: &str) -> Result<(), BoxError> {
        if lock(&self.actuator.pods).remove(uid).is_some_and(|state| state.burstable_cpu_millis > 0)
        {
            self.requests_changed.notify_one();
        }
        let Some(tree) = self.node()?.tree() else { return Ok(()) };
        // An orphan's QoS class is unknown, so every class is tried.
        for class in [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort] {
            tree.remove(&tree.pod(class, uid)).await?;
        }
        Ok(())
    }
}

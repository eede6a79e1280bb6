//! Stops and removes containers and pods.
//!
//! It works from what the runtime holds and not from the spec, so an orphan gets its preStop hook
//! and its sidecar order like any other pod.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use cri_api::v1::ContainerState;
use cri_api::{PodUid, annotations};
use cri_client::Client;
use futures::future::join_all;
use futures::{FutureExt, join};
use k8s_openapi::api::core::v1::{ContainerPort, LifecycleHandler};
use pleg::{Container, PodStatus};
use serde::de::DeserializeOwned;
use syncloop_core::Grace;

use crate::event::PodEvent;
use crate::host::{Host, SIDECAR_ANNOTATION};
use crate::observe::Inspector;
use crate::probes::Target;
use crate::reason::Reason;
use crate::record::Record;
use crate::spec::{PodContainer, Role};

/// The kubelet's `minimumGracePeriodInSeconds`: the time between the stop signal and SIGKILL,
/// however little of the grace period is left.
const MIN_STOP: Duration = Duration::from_secs(2);

pub(crate) struct Stopper<'a> {
    pub client: &'a Client,
    pub host: &'a Host,
    pub pod: &'a PodStatus,
    /// `None` for an orphan.
    pub record: Option<&'a Record>,
    pub grace: &'a Grace,
}

impl Stopper<'_> {
    /// Stops the containers together, then the sidecars in reverse order, then the sandboxes.
    pub(crate) async fn pod(&self) -> Result<()> {
        let spec = self.record.map(|record| record.desired().pod);
        let place = |container: &Container| {
            // A kubelet's containers lack the annotation.
            let is_it =
                |it: &PodContainer<'_>| it.role == Role::Sidecar && it.name() == container.name();
            let by_spec = || spec.as_ref()?.containers().iter().position(is_it);
            annotation::<usize>(container, SIDECAR_ANNOTATION).or_else(by_spec)
        };
        let live = self.pod.containers.iter().filter(|container| {
            !matches!(container.state(), ContainerState::Created | ContainerState::Exited)
        });
        let (mut sidecars, others): (Vec<_>, Vec<_>) = live.partition(|c| place(c).is_some());
        sidecars.sort_by_key(|container| Reverse(place(container)));

        let others = join_all(others.into_iter().map(|c| self.container(c, "stopping", async {})));
        let mut chain = others.map(|results| results.into_iter().collect::<Result<()>>()).boxed();
        for sidecar in sidecars {
            let (done, turn) = tokio::sync::oneshot::channel::<()>();
            let before = chain.inspect(|_| drop(done));
            let stop = self.container(sidecar, "stopping", turn.map(drop));
            chain = async {
                let (before, own) = join!(before, stop);
                before.and(own)
            }
            .boxed();
        }
        chain.await?;
        // Sandboxes that are not ready are stopped too, because they may still hold an IP address.
        for sandbox in &self.pod.sandboxes {
            ignore_missing(self.client.stop_sandbox(&sandbox.id).await)?;
        }
        Ok(())
    }

    /// Runs the preStop hook, waits for `turn`, and stops the container, all within the grace
    /// period: the kubelet's `killContainer`.
    pub(crate) async fn container(
        &self,
        container: &Container,
        why: &str,
        turn: impl Future<Output = ()>,
    ) -> Result<()> {
        self.tell(container, PodEvent::normal(Reason::Killing, why));
        tokio::select! {
            biased;
            () = self.grace.expired() => {}
            () = self.pre_stop(container).then(|()| turn) => {}
        }
        loop {
            let shrunk = self.grace.shrunk();
            let left = self.grace.remaining().max(MIN_STOP);
            tokio::select! {
                stopped = self.client.stop_container(&container.id, left) => {
                    return ignore_missing(stopped);
                }
                () = shrunk => {}
            }
        }
    }

    async fn pre_stop(&self, container: &Container) {
        let hook = annotation::<LifecycleHandler>(container, annotations::PRE_STOP_HANDLER);
        let Some(hook) = hook.filter(|_| !self.grace.remaining().is_zero()) else { return };
        let ports: Vec<ContainerPort> =
            annotation(container, annotations::PORTS).unwrap_or_default();
        let own = self.host.pod_ips(&self.pod.ips).into_iter().next();
        let address = &own.unwrap_or_else(|| self.host.ip.to_string());
        let target = Target { client: self.client, id: &container.id, address, ports: &ports };
        let warning = target.hook(&hook).await.unwrap_or_else(|error| {
            let message = format!("preStop hook failed: {error:#}");
            Some(PodEvent::warning(Reason::FailedPreStopHook, message))
        });
        warning.into_iter().for_each(|warning| self.tell(container, warning));
    }

    fn tell(&self, container: &Container, event: PodEvent) {
        match self.record {
            Some(record) => record.event(event.with_container(container.name())),
            None => {
                let pod = &self.pod.pod.name;
                let container = container.name();
                tracing::info!(pod, container, "no longer wanted: {}", event.message);
            }
        }
    }
}

/// The grace period that a pod's containers were made with.
pub(crate) fn recorded_grace(pod: &PodStatus) -> Duration {
    let grace = |container| annotation(container, annotations::TERMINATION_GRACE_PERIOD);
    crate::spec::seconds(pod.containers.iter().find_map(grace).unwrap_or(0_i64))
}

/// Removes a pod's sandboxes and containers, killing whatever still runs.
pub(crate) async fn remove_from_runtime(
    client: &Client,
    inspector: &Inspector,
    uid: &PodUid,
) -> Result<()> {
    let pod = inspector.fresh(uid).await?;
    for container in &pod.containers {
        ignore_missing(client.remove_container(&container.id).await)?;
    }
    for sandbox in &pod.sandboxes {
        if sandbox.is_ready() {
            ignore_missing(client.stop_sandbox(&sandbox.id).await)?;
        }
        ignore_missing(client.remove_sandbox(&sandbox.id).await)?;
    }
    if !pod.is_absent() {
        // Refresh the cache before the pod is forgotten. Otherwise it would see the removals later,
        // and keep them for a pod that returns with the same UID.
        inspector.fresh(uid).await?;
    }
    inspector.pleg().cache().forget(uid);
    Ok(())
}

fn annotation<T: DeserializeOwned>(container: &Container, key: &str) -> Option<T> {
    serde_json::from_str(container.status.annotations.get(key)?).ok()
}

fn ignore_missing(result: cri_api::Result<()>) -> Result<()> {
    Ok(result.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?)
}

//! Removes the dead containers and sandboxes that no status needs any more.

use anyhow::Result;
use cri_api::v1::ContainerState;
use cri_client::Client;
use pleg::{Container, PodStatus, Sandbox};

use crate::host::Host;
use crate::logs;
use crate::observe::Inspector;
use crate::util::unblock;

/// The latest run and the one before, which supplies `lastState` and `kubectl logs --previous`.
const KEPT_RUNS: usize = 2;

/// One pass over every pod. One pod's failure does not hold up the others.
pub(crate) async fn collect(client: &Client, inspector: &Inspector, host: &Host) -> Result<()> {
    let mut outcome = Ok(());
    for pod in inspector.cached() {
        outcome = outcome.and(collect_pod(client, inspector, host, &pod).await);
    }
    outcome
}

async fn collect_pod(
    client: &Client,
    inspector: &Inspector,
    host: &Host,
    pod: &PodStatus,
) -> Result<()> {
    for container in surplus_containers(pod).filter(|c| inspector.owns(&c.status.labels)) {
        // Files first: once the container is gone, nothing leads to them.
        let log = logs::own_log(host, container);
        let message = host.message_file(pod.uid(), container.name(), container.attempt());
        let host = host.clone();
        unblock(move || {
            log.iter().try_for_each(|log| logs::unlink(&host, log))?;
            log.iter().chain([&message]).try_for_each(|file| logs::remove(file))
        })
        .await?;
        client.remove_container(&container.id).await?;
    }
    for sandbox in surplus_sandboxes(pod).filter(|sandbox| inspector.owns(&sandbox.status.labels)) {
        client.stop_sandbox(&sandbox.id).await?;
        client.remove_sandbox(&sandbox.id).await?;
    }
    Ok(())
}

fn surplus_containers(pod: &PodStatus) -> impl Iterator<Item = &Container> {
    let surplus = |(index, container): &(usize, &Container)| {
        let newer =
            pod.containers[..*index].iter().filter(|other| other.name() == container.name());
        let dead = matches!(container.state(), ContainerState::Exited | ContainerState::Created);
        dead && newer.count() >= KEPT_RUNS
    };
    pod.containers.iter().enumerate().filter(surplus).map(|(_, container)| container)
}

/// Stopped sandboxes that hold no container. The newest is kept, because the next attempt number
/// comes from it.
fn surplus_sandboxes(pod: &PodStatus) -> impl Iterator<Item = &Sandbox> {
    pod.sandboxes.iter().skip(1).filter(|sandbox| {
        !sandbox.is_ready() && pod.containers.iter().all(|c| c.sandbox_id != sandbox.id)
    })
}

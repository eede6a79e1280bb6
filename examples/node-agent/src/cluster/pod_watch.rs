//! Watches the pods that are bound to this node.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use syncloop_core::{Manager, Update};

use super::api;
use super::objects::Lookups;
use super::pods::Pods;

/// Marks a pod that only stands for some kubelet's static pod, and must not be run.
const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) fn manager(
    pods: Arc<Pods>,
    client: Client,
    node: &str,
    lookups: Arc<Lookups>,
) -> Manager {
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    Manager::continuous(move |stop| {
        let pods = pods.clone();
        let lookups = lookups.clone();
        let events = watcher(Api::all(client.clone()), config.clone()).take_until(stop);
        async move {
            let result = follow(&pods, events, &lookups).await;
            result.inspect_err(|error| {
                pods.in_touch.send_replace(false);
                pods.to_run.send(Update::failed(error));
            })
        }
    })
}

/// Ends at the first failure, so that each recovery begins with a whole list.
async fn follow(
    pods: &Arc<Pods>,
    events: impl futures::Stream<Item = watcher::Result<Event<Pod>>>,
    lookups: &Arc<Lookups>,
) -> Result<()> {
    let mut events = pin!(events);
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => listed.extend(runnable(pod)),
            Ok(Event::InitDone) => pods.replace(std::mem::take(&mut listed), lookups),
            Ok(Event::Apply(pod)) => {
                runnable(pod).into_iter().for_each(|pod| pods.put(pod, lookups))
            }
            Ok(Event::Delete(pod)) => pods.remove(&pod),
            // Its place in the history has expired, and the watcher lists again by itpods.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error),
            ) => return Err(api::readable(error).context("cannot watch pods")),
            Err(error) => return Err(anyhow!("cannot watch pods: {error}")),
        }
    }
    Ok(())
}

fn runnable(mut pod: Pod) -> Option<Pod> {
    // It is as large as the rest of the pod, and of no use on a node.
    pod.metadata.managed_fields = None;
    let is_mirror = pod.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(MIRROR));
    // Cloning drops the spare `Vec` capacity that serde leaves, which is several KiB for each pod.
    (!is_mirror).then(|| pod.clone())
}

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
/// Nothing is heard on a quiet watch, and nothing on one that a failed load balancer has dropped. So the
/// server is asked to end each after this long, and kube gives one up 5 s later. That is the 45 s which
/// the kubelet's HTTP/2 pings take.
const WATCH_SECONDS: u32 = 40;

pub(super) fn manager(
    pods: Arc<Pods>,
    client: Client,
    node: &str,
    lookups: Arc<Lookups>,
) -> Manager {
    let config = config(node);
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

fn config(node: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("spec.nodeName={node}")).timeout(WATCH_SECONDS)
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
            // Its place in the history has expired, and the watcher lists again by itself.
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

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use bytes::Bytes;
    use futures::stream;
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_watch_is_replaced_within_45_seconds() {
        const LIST: &str = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
        const ADDED: &str =
            r#"{"type": "ADDED", "object": {"metadata": {"resourceVersion": "2"}}}"#;
        let mut replies = [Some(LIST), None, Some(ADDED)].into_iter();
        let server = tower::service_fn(move |_| {
            let body = match replies.next().flatten() {
                Some(text) => stream::iter([Bytes::from(format!("{text}\n"))]).boxed(),
                None => stream::pending().boxed(),
            };
            let frames = body.map(|bytes| Ok::<_, Infallible>(Frame::data(bytes)));
            async { http::Response::builder().body(StreamBody::new(frames)) }
        });
        let began = tokio::time::Instant::now();
        let pods = Api::<Pod>::all(Client::new(server, "default"));
        let mut events = pin!(watcher(pods, config("node")));
        while !matches!(events.next().await.unwrap().unwrap(), Event::Apply(_)) {}
        assert_eq!(began.elapsed(), Duration::from_secs(45));
    }
}

//! Checks of the streaming RPCs, all of which are optional.

use std::time::Duration;

use cri_api::ResponseStream;
use cri_api::rpc::{Request, Response};
use cri_api::v1::*;
use futures::{StreamExt, TryStreamExt};

use super::probe::{Pod, Probe, Stop, Verdict, ensure_nanoseconds, optional, sorted};

checks! {
    streamed_lists: "A streamed list has each item once, in batches that are not empty",
    events: "Every subscriber gets each of a container's four events, in order, with its sandbox",
}

type Events = ResponseStream<ContainerEventResponse>;

const WARM_UP_TIMEOUT: Duration = Duration::from_millis(200);

async fn batches<T>(probe: &Probe<'_>, request: impl Into<Request>) -> Verdict<Vec<T>>
where
    ResponseStream<T>: TryFrom<Response, Error = cri_api::Error>,
{
    optional(optional(probe.call::<ResponseStream<T>>(request).await)?.try_collect().await)
}

async fn streamed_lists(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let containers = [probe.create(&pod, "a").await?, probe.create(&pod, "b").await?];

    let ours = PodSandboxFilter::new().with_label_selector(probe.own_label());
    let found: Vec<StreamPodSandboxesResponse> =
        batches(probe, StreamPodSandboxesRequest::new().with_filter(ours)).await?;
    ensure!(found.iter().all(|batch| !batch.pod_sandboxes.is_empty()), "a batch is empty");
    let ids = sorted(found.into_iter().flat_map(|batch| batch.pod_sandboxes).map(|item| item.id));
    ensure_eq!("the streamed sandboxes", ids, [pod.id.as_str()]);

    let inside = || ContainerFilter::new().with_pod_sandbox_id(&pod.id);
    let running = inside().with_state(ContainerState::Running);
    for (filter, expected) in [(inside(), &containers[..]), (running, &[])] {
        let found: Vec<StreamContainersResponse> =
            batches(probe, StreamContainersRequest::new().with_filter(filter)).await?;
        ensure!(found.iter().all(|batch| !batch.containers.is_empty()), "a batch is empty");
        let ids = sorted(found.into_iter().flat_map(|batch| batch.containers).map(|item| item.id));
        ensure_eq!("the streamed containers", ids, sorted(expected));
    }
    Ok(())
}

async fn events(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let subscribe = || async { optional(probe.call::<Events>(GetEventsRequest::new()).await) };
    let mut first = subscribe().await?;
    let mut second = subscribe().await?;
    warm_up(probe, &pod, &mut first).await?;
    warm_up(probe, &pod, &mut second).await?;

    let id = probe.running(&pod, "app").await?;
    probe.stop(&id, 0).await?;
    probe.remove(&id).await?;
    let both = futures::future::try_join(follow(first, &pod, &id), follow(second, &pod, &id));
    probe.awaiting("two subscribers to get all four events", both).await.map(drop)
}

/// Waits until the subscription is live. The CRI does not acknowledge one, so this creates and
/// removes containers until an event arrives.
async fn warm_up(probe: &Probe<'_>, pod: &Pod, events: &mut Events) -> Verdict {
    let provoke = async {
        loop {
            probe.remove(&probe.create(pod, "warm-up").await?).await?;
            if let Ok(event) = tokio::time::timeout(WARM_UP_TIMEOUT, next(events)).await {
                return event.map(drop);
            }
        }
    };
    probe.awaiting("a subscriber to get any event", provoke).await
}

async fn next(events: &mut Events) -> Verdict<ContainerEventResponse> {
    optional(events.next().await.ok_or_else(|| Stop::Failed("the event stream ended".into()))?)
}

async fn follow(mut events: Events, pod: &Pod, id: &str) -> Verdict {
    use ContainerEventType::{Created, Deleted, Started, Stopped};
    for expected in [Created, Started, Stopped, Deleted] {
        let mut event = next(&mut events).await?;
        while event.container_id != id {
            event = next(&mut events).await?;
        }
        ensure_eq!("the container's next event", event.container_event_type, expected);
        ensure_nanoseconds("an event's created_at", event.created_at)?;
        let sandbox = &event.pod_sandbox_status().metadata;
        ensure_eq!("the metadata of an event's sandbox", *sandbox, pod.config.metadata);
    }
    Ok(())
}

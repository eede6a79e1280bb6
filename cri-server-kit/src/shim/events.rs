//! Container events: every subscriber gets every one, in order, or an error.

use std::sync::Arc;

use cri_api::v1::{ContainerEventResponse, ContainerEventType};
use cri_api::{Message, ResponseStream, time};

use super::core::Core;
use super::error::shutting_down;
use super::subscribers::Subscriber;
use super::views;
use crate::backend::Sandbox;
use crate::util::lock;

impl Core {
    /// Applies `change` and sends `events` about `id`, under the pod's `publishing` lock, so that
    /// events go out in the order of the changes.
    pub(super) fn publish(
        &self,
        sandbox: &Sandbox,
        id: &str,
        events: &[ContainerEventType],
        change: impl FnOnce(),
    ) {
        self.publish_if(sandbox, id, events, || {
            change();
            true
        });
    }

    /// As [`publish`](Self::publish), for a change that says whether it happened.
    pub(super) fn publish_if(
        &self,
        sandbox: &Sandbox,
        id: &str,
        events: &[ContainerEventType],
        change: impl FnOnce() -> bool,
    ) {
        let _in_order = lock(&sandbox.0.publishing);
        if !change() || lock(&self.subscribers.0).is_empty() {
            return;
        }
        for event in events {
            let event = describe(sandbox, id, *event).to_bytes();
            lock(&self.subscribers.0).retain(|subscriber| {
                subscriber.upgrade().is_some_and(|it| it.push(&event, self.settings.event_buffer))
            });
        }
    }

    pub(super) fn subscribe(&self) -> ResponseStream<ContainerEventResponse> {
        let subscriber = Arc::new(Subscriber::default());
        let mut subscribers = lock(&self.subscribers.0);
        subscribers.retain(|other| other.strong_count() > 0);
        subscribers.push(Arc::downgrade(&subscriber));

        let start = (subscriber, self.closed.clone());
        Box::pin(futures::stream::try_unfold(start, |(subscriber, closed)| async move {
            let event = closed.run_until_cancelled(subscriber.next()).await;
            Ok(Some((event.ok_or_else(shutting_down)??, (subscriber, closed))))
        }))
    }
}

fn describe(sandbox: &Sandbox, id: &str, event: ContainerEventType) -> ContainerEventResponse {
    ContainerEventResponse::new()
        .with_container_id(id)
        .with_container_event_type(event)
        .with_created_at(time::now_nanos())
        .with_pod_sandbox_status(views::sandbox_status(sandbox))
        .with_containers_statuses(sandbox.containers().iter().map(views::container_status))
}

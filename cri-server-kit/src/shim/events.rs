//! Container events: every subscriber gets every one, in order, or an error.

use std::sync::Arc;

use cri_api::v1::{ContainerEventResponse, ContainerEventType};
use cri_api::{Error, ErrorKind, ResponseStream, time};
use tokio::sync::broadcast::error::RecvError;

use super::task::shutting_down;
use super::{Core, lock, views};
use crate::backend::Sandbox;

impl Core {
    /// Makes a change in a pod visible, then sends its events about `id`.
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
        if change() && self.events.receiver_count() > 0 {
            for event in events {
                // Fails only if the last subscriber has just left.
                let _ = self.events.send(Arc::new(describe(sandbox, id, *event)));
            }
        }
    }

    pub(super) fn subscribe(&self) -> ResponseStream<ContainerEventResponse> {
        let start = Some((self.events.subscribe(), self.closed.clone()));
        Box::pin(futures::stream::unfold(start, |open| async move {
            let (mut events, closed) = open?;
            let error = match closed.run_until_cancelled(events.recv()).await {
                Some(Ok(event)) => {
                    return Some((Ok(Arc::unwrap_or_clone(event)), Some((events, closed))));
                }
                Some(Err(RecvError::Lagged(missed))) => Error::new(
                    ErrorKind::ResourceExhausted,
                    format!("the subscriber fell behind and missed {missed} events; list again"),
                ),
                Some(Err(RecvError::Closed)) | None => shutting_down(),
            };
            Some((Err(error), None))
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

//! Container events: every subscriber gets every one, in order, or an error.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use cri_api::v1::{ContainerEventResponse, ContainerEventType};
use cri_api::{Error, ErrorKind, Message, ResponseStream, Result, time};
use tokio::sync::Notify;

use super::task::shutting_down;
use super::{Core, lock, views};
use crate::backend::Sandbox;

/// Subscribers share each event's bytes, so this also bounds all their queues together.
const MAX_UNREAD_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Vec<Weak<Subscriber>>>);

#[derive(Default)]
struct Subscriber {
    unread: Mutex<Unread>,
    changed: Notify,
}

#[derive(Default)]
struct Unread {
    /// Encoded, since that is the form whose size is known.
    events: VecDeque<Bytes>,
    bytes: usize,
    fell_behind: bool,
}

impl Subscriber {
    /// Returns false once the subscriber has fallen behind, which frees its queue at once.
    fn push(&self, event: &Bytes, max_events: usize) -> bool {
        let mut unread = lock(&self.unread);
        let too_large = unread.bytes > 0 && unread.bytes + event.len() > MAX_UNREAD_BYTES;
        if too_large || unread.events.len() >= max_events {
            *unread = Unread { fell_behind: true, ..Unread::default() };
        } else {
            unread.bytes += event.len();
            unread.events.push_back(event.clone());
        }
        self.changed.notify_one();
        !unread.fell_behind
    }

    fn pop(&self) -> Result<Option<Bytes>> {
        let mut unread = lock(&self.unread);
        if unread.fell_behind {
            let problem = "the subscriber fell behind and missed events; list again";
            return Err(Error::new(ErrorKind::ResourceExhausted, problem));
        }
        Ok(unread.events.pop_front().inspect(|event| unread.bytes -= event.len()))
    }

    async fn next(&self) -> Result<ContainerEventResponse> {
        loop {
            match self.pop()? {
                Some(event) => return ContainerEventResponse::from_bytes(&event),
                None => self.changed.notified().await,
            }
        }
    }
}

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

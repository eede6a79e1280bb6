//! A subscriber's end of the event stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::vec;

use cri_api::PodUid;
use futures::stream::{Stream, StreamExt};

use crate::driver::Task;
use crate::engine::diff;
use crate::event::{Event, Update};
use crate::fanout::Mailbox;
use crate::options::Options;
use crate::status::PodStatus;

/// A stream of [`Update`]s, which ends when the engine is shut down.
///
/// Reading is cancel safe. Not reading holds up nobody else, and takes bounded memory.
#[must_use = "streams do nothing unless polled"]
pub struct Subscription {
    mailbox: Arc<Mailbox>,
    replay_pods: vec::IntoIter<Arc<PodStatus>>,
    replay_events: vec::IntoIter<Event>,
    _task: Arc<Task>,
}

impl Subscription {
    pub(crate) fn new(task: Arc<Task>, options: Options) -> Self {
        // One lock covers the snapshot and the registration, so nothing falls between them.
        let mut state = task.shared.lock();
        let mut pods = if options.replay { state.engine.store.snapshot() } else { Vec::new() };
        pods.retain(|status| options.wants_pod(&status.pod));
        let mailbox = state.fanout.subscribe(options);
        drop(state);
        Self {
            mailbox,
            replay_pods: pods.into_iter(),
            replay_events: Vec::new().into_iter(),
            _task: task,
        }
    }

    /// Reduces each update to the pods that it is about, to trigger a sync loop.
    pub fn pod_uids(self) -> PodUids {
        PodUids { updates: self, pending: Vec::new() }
    }
}

impl Stream for Subscription {
    type Item = Update;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        let this = self.get_mut();
        loop {
            let options = &this.mailbox.options;
            if let Some(event) = this.replay_events.find(|event| options.wants_kind(event.kind)) {
                return Poll::Ready(Some(Update::Event(event)));
            }
            match this.replay_pods.next() {
                Some(status) => this.replay_events = diff::replay(&status).into_iter(),
                None => return this.mailbox.poll_next(cx),
            }
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = &self.mailbox.options;
        f.debug_struct("Subscription").field("options", options).finish_non_exhaustive()
    }
}

/// The uid of each pod that changes. See [`Subscription::pod_uids`].
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct PodUids {
    updates: Subscription,
    pending: Vec<PodUid>,
}

impl Stream for PodUids {
    type Item = PodUid;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<PodUid>> {
        while self.pending.is_empty() {
            let Some(update) = ready!(self.updates.poll_next_unpin(cx)) else { break };
            self.pending.extend(update.pods().iter().rev().map(|status| status.uid().clone()));
        }
        Poll::Ready(self.pending.pop())
    }
}

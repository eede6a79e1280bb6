//! A subscriber's end of the event stream.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::vec;

use cri_api::PodUid;
use futures::stream::{Stream, StreamExt};

use crate::driver::Owner;
use crate::engine::diff;
use crate::fanout::Mailbox;
use crate::{Event, EventKind, Pod, PodStatus, Update};

/// What a subscriber wants. By default, every event from now on. All filters must match.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    replay: bool,
    pub(crate) buffer: usize,
    uid: Option<PodUid>,
    namespace: Option<String>,
    labels: BTreeMap<String, String>,
    kinds: Option<Vec<EventKind>>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// Every event from now on.
    pub fn new() -> Self {
        let labels = BTreeMap::new();
        Self { replay: false, buffer: 4096, uid: None, namespace: None, labels, kinds: None }
    }

    /// Whether to begin with one event for each sandbox and container that is already known:
    /// `Started` if it runs, `Died` if it has ended, and otherwise `Changed`. Live events follow
    /// with no gap and no repeat. The replay does not count against the buffer.
    ///
    /// A new engine reports everything that it finds, so without a replay an early subscriber
    /// may still hear of some things that were there before.
    pub fn replay(mut self, replay: bool) -> Self {
        self.replay = replay;
        self
    }

    /// How many unread events are held before they give way to an [`Update::Lagged`].
    /// The default is 4,096, and the least is 1. They also give way beyond 16 MiB.
    pub fn buffer(mut self, events: usize) -> Self {
        self.buffer = events.max(1);
        self
    }

    /// Only this pod.
    pub fn pod_uid(mut self, uid: impl Into<PodUid>) -> Self {
        self.uid = Some(uid.into());
        self
    }

    /// Only pods in this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Only pods that have this among their [labels](Pod::labels). Can be called for several.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Only events of these kinds.
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = EventKind>) -> Self {
        self.kinds = Some(kinds.into_iter().collect());
        self
    }

    pub(crate) fn wants_pod(&self, pod: &Pod) -> bool {
        self.uid.as_ref().is_none_or(|uid| *uid == pod.uid)
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && self.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    pub(crate) fn wants_kind(&self, kind: EventKind) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }
}

/// A stream of [`Update`]s, which ends when the engine is shut down.
///
/// Reading is cancel safe. Not reading holds up nobody else, and takes bounded memory.
#[must_use = "streams do nothing unless polled"]
pub struct Subscription {
    mailbox: Arc<Mailbox>,
    replay_pods: vec::IntoIter<Arc<PodStatus>>,
    replay_events: vec::IntoIter<Event>,
    _owner: Arc<Owner>,
}

impl Subscription {
    pub(crate) fn new(owner: Arc<Owner>, options: Options) -> Self {
        // One lock covers the snapshot and the registration, so nothing falls between them.
        let mut state = owner.shared.lock();
        let mut pods = if options.replay { state.engine.store.snapshot() } else { Vec::new() };
        pods.retain(|status| options.wants_pod(&status.pod));
        let mailbox = state.fanout.subscribe(options);
        drop(state);
        Self {
            mailbox,
            replay_pods: pods.into_iter(),
            replay_events: Vec::new().into_iter(),
            _owner: owner,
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

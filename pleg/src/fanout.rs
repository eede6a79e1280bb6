//! Delivery to subscribers, which never waits for one.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};

use cri_api::PodUid;
use futures::task::AtomicWaker;

use crate::engine::Batch;
use crate::event::{Event, Lagged, Update};
use crate::limits;
use crate::options::Options;
use crate::stats::Stats;
use crate::status::PodStatus;

#[derive(Default)]
pub(crate) struct Fanout {
    mailboxes: Vec<Weak<Mailbox>>,
    closed: bool,
}

impl Fanout {
    pub(crate) fn subscribe(&mut self, options: Options) -> Arc<Mailbox> {
        let unread = Mutex::new(Unread { closed: self.closed, ..Unread::default() });
        let mailbox = Arc::new(Mailbox { options, unread, reader: AtomicWaker::new() });
        self.mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
        self.mailboxes.push(Arc::downgrade(&mailbox));
        mailbox
    }

    pub(crate) fn publish(&mut self, batch: &Batch, stats: &mut Stats) {
        self.mailboxes.retain(|mailbox| {
            mailbox.upgrade().inspect(|mailbox| mailbox.deliver(batch, stats)).is_some()
        });
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        for mailbox in self.mailboxes.drain(..).filter_map(|mailbox| mailbox.upgrade()) {
            mailbox.lock().closed = true;
            mailbox.reader.wake();
        }
    }
}

pub(crate) struct Mailbox {
    pub(crate) options: Options,
    unread: Mutex<Unread>,
    reader: AtomicWaker,
}

#[derive(Default)]
struct Unread {
    /// Each with its share of `event_bytes`.
    events: VecDeque<(Event, usize)>,
    event_bytes: usize,
    missed_bytes: usize,
    /// What changed after `events` filled up. Until it is read, all further changes go here.
    missed: BTreeMap<PodUid, Missed>,
    omitted: u64,
    closed: bool,
}

struct Missed {
    status: Arc<PodStatus>,
    /// The subscriber does not know of this pod. If the pod is removed again, it can be left out of
    /// the summary without leaving the subscriber with a wrong view.
    is_new_to_subscriber: bool,
}

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, Unread> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn deliver(&self, batch: &Batch, stats: &mut Stats) {
        if !self.options.wants_pod(&batch.status.pod) {
            return;
        }
        let wanted = batch.events.iter().filter(|event| self.options.wants_kind(event.kind));
        let count = wanted.clone().count();
        let share = batch.status.size() / count.max(1);
        let sized = wanted.map(|event| (event, share + event.subject.size()));
        let bytes: usize = sized.clone().map(|(_, bytes)| bytes).sum();
        let mut unread = self.lock();
        // A pod that arrives during a lag is recorded even if the subscriber wants none of its
        // events. Only then do we know, when it is removed, that it can be left out of the summary.
        let summarised = unread.missed.contains_key(batch.status.uid())
            || (unread.is_lagging() && batch.was_absent);
        if count == 0 && !summarised {
            return;
        }
        if !unread.is_lagging()
            && unread.events.len() + count <= self.options.buffer
            && unread.event_bytes + bytes <= limits::QUEUE_BYTES
        {
            unread.event_bytes += bytes;
            unread.events.extend(sized.map(|(event, bytes)| (event.clone(), bytes)));
        } else {
            if !unread.is_lagging() {
                stats.record_overflow();
            }
            unread.miss(batch, self.options.buffer);
        }
        drop(unread);
        self.reader.wake();
    }

    pub(crate) fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<Update>> {
        self.reader.register(cx.waker());
        let mut unread = self.lock();
        if let Some((event, bytes)) = unread.events.pop_front() {
            unread.event_bytes -= bytes;
            Poll::Ready(Some(Update::Event(event)))
        } else if unread.is_lagging() {
            let pods = mem::take(&mut unread.missed).into_values().map(|pod| pod.status).collect();
            unread.missed_bytes = 0;
            let omitted = mem::take(&mut unread.omitted);
            Poll::Ready(Some(Update::Lagged(Lagged { pods, omitted })))
        } else if unread.closed {
            Poll::Ready(None)
        } else {
            Poll::Pending
        }
    }
}

impl Unread {
    fn is_lagging(&self) -> bool {
        !self.missed.is_empty()
    }

    fn miss(&mut self, batch: &Batch, limit: usize) {
        let uid = batch.status.uid();
        let earlier = self.missed.remove(uid);
        self.missed_bytes -= earlier.as_ref().map_or(0, |pod| pod.status.size());
        let is_new_to_subscriber = earlier.map_or(batch.was_absent, |pod| pod.is_new_to_subscriber);
        let is_full = self.missed.len() >= limit || self.missed_bytes >= limits::QUEUE_BYTES;
        if is_new_to_subscriber && batch.status.is_absent() && is_full {
            self.omitted += 1;
        } else {
            self.missed_bytes += batch.status.size();
            self.missed
                .insert(uid.clone(), Missed { status: batch.status.clone(), is_new_to_subscriber });
        }
    }
}

#[cfg(test)]
mod tests {
    use cri_api::v1::PodSandboxStatus;

    use super::*;
    use crate::{EventKind, Sandbox, Subject};

    #[test]
    fn large_statuses_fill_a_mailbox_long_before_its_count() {
        let mut fanout = Fanout::default();
        let mailbox = fanout.subscribe(Options::new());
        let mut status = PodSandboxStatus::new();
        status.annotations.insert("note".into(), "x".repeat(1 << 20));
        let sandbox = Sandbox::new(status);
        let status = Arc::new(PodStatus::new("p").with_sandbox(sandbox.clone()));
        let subject = Subject::Sandbox(sandbox);
        let event = Event { kind: EventKind::Changed, subject, status: status.clone() };
        let batch = Batch { status, was_absent: false, events: vec![event] };
        for _ in 0..100 {
            fanout.publish(&batch, &mut Stats::default());
        }
        let unread = mailbox.lock();
        assert!((1..=16).contains(&unread.events.len()) && unread.is_lagging());
    }
}

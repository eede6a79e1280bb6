//! What has arrived for one stream and is not yet read.

use std::io;
use std::mem::{swap, take};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use super::budget::Budget;
use crate::lock::lock;

/// The most unread bytes that one stream queues.
const CAPACITY: usize = 256 * 1024;
/// A stream keeps its emptied buffers for the next burst, unless the connection has more streams
/// than this, whose spare buffers would add up.
const MAX_STREAMS_WITH_SPARE_BUFFERS: usize = 64;

/// Why no more will arrive.
#[derive(Debug, Clone)]
pub(super) enum End {
    Finished,
    Failed(io::ErrorKind, String),
}

#[derive(Debug)]
pub(super) struct Inbox {
    state: Mutex<State>,
    changed: Notify,
    budget: Arc<Budget>,
}

#[derive(Debug, Default)]
struct State {
    data: Vec<u8>,
    /// The length of the buffer that the reader took last, which counts as unread until it is
    /// given back.
    lent: usize,
    end: Option<End>,
    accepted: bool,
    reset: bool,
    abandoned: bool,
    reader: Option<Waker>,
}

impl Inbox {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), budget }
    }

    /// Takes as much of `data` as fits and returns the rest. What nobody will read is dropped.
    pub(super) fn offer<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        let mut state = lock(&self.state);
        if state.abandoned || state.end.is_some() {
            return &[];
        }
        let len = self.budget.charge(data.len().min(CAPACITY - state.data.len()));
        let (taken, rest) = data.split_at(len);
        state.data.extend_from_slice(taken);
        if let Some(reader) = state.reader.take() {
            drop(state);
            reader.wake();
        }
        rest
    }

    /// Swaps all that has arrived into the empty `buffer`, which stays empty at the end of the
    /// stream.
    pub(super) fn poll_take(
        &self,
        buffer: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = lock(&self.state);
        if !state.data.is_empty() {
            state.lent = state.data.len();
            swap(&mut state.data, buffer);
            drop(state);
            if buffer.len() == CAPACITY {
                self.changed.notify_waiters();
            }
            return Poll::Ready(Ok(()));
        }
        match &state.end {
            Some(End::Finished) => Poll::Ready(Ok(())),
            Some(End::Failed(kind, cause)) => {
                Poll::Ready(Err(io::Error::new(*kind, cause.clone())))
            }
            None => {
                state.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// Empties a buffer from [`poll_take`](Self::poll_take) that has been read to its end.
    pub(super) fn give_back(&self, buffer: &mut Vec<u8>) {
        buffer.clear();
        // Every inbox holds a clone of the budget, so its reference count is about the number of
        // streams.
        if Arc::strong_count(&self.budget) > MAX_STREAMS_WITH_SPARE_BUFFERS {
            buffer.shrink_to_fit();
        }
        let lent = take(&mut lock(&self.state).lent);
        self.budget.release(lent);
    }

    pub(super) fn end(&self, end: End) {
        self.update(|state| state.end = state.end.take().or(Some(end)));
    }

    pub(super) fn reset(&self) {
        self.update(|state| state.reset = true);
        self.end(End::Failed(io::ErrorKind::ConnectionReset, "the peer reset the stream".into()));
    }

    pub(super) fn accept(&self) {
        self.update(|state| state.accepted = true);
    }

    pub(super) fn abandon(&self) {
        self.update(|state| {
            state.abandoned = true;
            self.budget.release(take(&mut state.data).len() + take(&mut state.lent));
        });
    }

    pub(super) fn is_accepted(&self) -> bool {
        lock(&self.state).accepted
    }

    pub(super) fn is_reset(&self) -> bool {
        lock(&self.state).reset
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.state).end.is_some()
    }

    pub(super) async fn wait_for_room(&self) {
        self.wait(|state| state.data.len() < CAPACITY).await;
        self.budget.wait_for_room().await;
    }

    pub(super) async fn wait_for_answer(&self) {
        self.wait(|state| state.accepted || state.end.is_some()).await;
    }

    pub(super) async fn wait_for_reset(&self) {
        self.wait(|state| state.reset).await;
    }

    async fn wait(&self, ready: fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if ready(&lock(&self.state)) {
                return;
            }
            changed.await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
        self.changed.notify_waiters();
    }
}

//! The state that a connection's handle, its task and its streams share.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::inbox::{End, Inbox};
use super::outbox::{Framing, Outbox};
use super::transport::Role;
use crate::lock::lock;

pub(super) struct Shared {
    pub(super) role: Role,
    pub(super) framing: Framing,
    pub(super) outbox: Mutex<Outbox>,
    /// The highest stream id so far.
    pub(super) last_stream: AtomicU32,
    /// Nothing more can be sent. What the peer sent before may still be on its way to the readers.
    pub(super) closed: CancellationToken,
    pub(super) budget: Arc<Budget>,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) linger: Duration,
    pub(super) inboxes: Mutex<HashMap<u32, Arc<Inbox>>>,
    pub(super) end: OnceLock<End>,
    /// Cancelled when the last [`Lease`] is dropped.
    pub(super) released: CancellationToken,
}

impl Shared {
    pub(super) fn register(&self, id: u32, inbox: &Arc<Inbox>) {
        lock(&self.inboxes).insert(id, inbox.clone());
        if let Some(end) = self.end.get() {
            inbox.end(end.clone());
        }
    }

    pub(super) fn unregister(&self, id: u32) {
        lock(&self.inboxes).remove(&id);
    }

    pub(super) fn inbox(&self, id: u32) -> Option<Arc<Inbox>> {
        lock(&self.inboxes).get(&id).cloned()
    }

    pub(super) fn stream_count(&self) -> usize {
        lock(&self.inboxes).len()
    }

    /// The id of the ping that this end sends when it closes, which is the only one it sends. In
    /// SPDY a client's ping ids are odd and a server's even.
    pub(super) fn close_ping_id(&self) -> u32 {
        if self.role.is_client() { 1 } else { 2 }
    }

    pub(super) fn begin_close(&self) {
        let last_taken = if self.role.is_client() { 0 } else { self.last_stream.load(Relaxed) };
        lock(&self.outbox).send_close(self.close_ping_id(), last_taken);
    }

    pub(super) fn end(&self, kind: io::ErrorKind, cause: String) {
        let end = self.end.get_or_init(|| End::Failed(kind, cause));
        let inboxes: Vec<_> = lock(&self.inboxes).values().cloned().collect();
        inboxes.iter().for_each(|inbox| inbox.end(end.clone()));
        self.closed.cancel();
    }
}

/// Keeps the connection open. The handle and every stream hold it.
pub(super) struct Lease(pub(super) Arc<Shared>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.released.cancel();
    }
}

//! The unread input of all the streams of one connection.
//!
//! Each stream's inbox has a limit of its own, but a peer may open thousands and nearly fill each.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

/// The most unread bytes of all streams together.
const CAPACITY: usize = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct Budget {
    unread: AtomicUsize,
    freed: Notify,
}

impl Budget {
    /// Counts up to `len` bytes as unread, and returns how many fitted under `CAPACITY`. Only the
    /// receiving task calls it, so the load and the add cannot race with another charge.
    pub(super) fn charge(&self, len: usize) -> usize {
        let len = len.min(CAPACITY - self.unread.load(SeqCst));
        self.unread.fetch_add(len, SeqCst);
        len
    }

    pub(super) fn release(&self, len: usize) {
        if len > 0 && self.unread.fetch_sub(len, SeqCst) == CAPACITY {
            self.freed.notify_one();
        }
    }

    pub(super) async fn wait_for_room(&self) {
        while self.unread.load(SeqCst) == CAPACITY {
            self.freed.notified().await;
        }
    }
}

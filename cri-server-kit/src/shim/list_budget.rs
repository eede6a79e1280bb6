//! Keeping the node's lists within the 16 MiB that a kubelet accepts in one reply.
//!
//! A kubelet that cannot list cannot remove anything either, so an oversized list never recovers.
//! Lists echo labels and annotations, whose size the author of a pod chooses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cri_api::{Error, ErrorKind, Message, Result};

/// Three quarters of the kubelet's limit. The rest is for ordinary items, which are never refused.
pub(super) const DEFAULT_MAX_LIST_SIZE: usize = 12 << 20;
/// Four times the 256 KiB of annotations that the API server allows a pod
/// (`TotalAnnotationSizeLimitB`).
const MAX_ITEM_SIZE: usize = 1 << 20;
/// Items up to this size are never refused, so that large pods cannot keep the others off the node.
const ORDINARY_ITEM_SIZE: usize = 8 << 10;

/// The bytes that all sandboxes and containers take in a list.
pub(super) struct ListBudget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// One item's part of the budget, which it gives back when dropped.
pub(super) struct Share {
    used: Arc<AtomicUsize>,
    size: usize,
}

impl ListBudget {
    pub(super) fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    /// Counts an item without checking the limits. Recovery uses it, since an item that already
    /// exists cannot be refused.
    pub(super) fn count(&self, status: &impl Message) -> Share {
        let size = status.encoded_len();
        self.used.fetch_add(size, Ordering::Relaxed);
        Share { used: self.used.clone(), size }
    }

    pub(super) fn admit(&self, status: &impl Message) -> Result<Share> {
        let share = self.count(status);
        let taken =
            || format!("the labels, annotations, names and mounts take {} bytes", share.size);
        let item_limit = MAX_ITEM_SIZE.max(self.limit / 12);
        if share.size > item_limit {
            return Err(Error::invalid_argument(format!("{}; the limit is {item_limit}", taken())));
        }
        if share.size > ORDINARY_ITEM_SIZE && self.used.load(Ordering::Relaxed) > self.limit {
            let problem = format!("{}, and the node's lists may take {}", taken(), self.limit);
            return Err(Error::new(ErrorKind::ResourceExhausted, problem));
        }
        Ok(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.size, Ordering::Relaxed);
    }
}

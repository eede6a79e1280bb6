//! Answering the callers of `Cache::fresh` and `Cache::fresh_snapshot`.

use cri_api::Result;
use tokio::sync::oneshot;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

/// Adds a caller. Before the list grows, callers that were cancelled are dropped from it.
pub(super) fn add_waiter<T>(replies: &mut Vec<Reply<T>>, reply: Reply<T>) {
    if replies.len() == replies.capacity() {
        replies.retain(|reply| !reply.is_closed());
    }
    replies.push(reply);
}

pub(super) fn answer<T: Clone>(replies: Vec<Reply<T>>, result: &Result<T>) {
    for reply in replies {
        // The caller may have been cancelled.
        let _ = reply.send(result.clone());
    }
}

//! Helpers that several modules need.

use std::sync::Arc;

pub(crate) use examples_common::lock;
use futures::Stream;
use tokio::sync::Notify;

/// The notifications as a stream, to wake a manager with.
pub(crate) fn wakes(notify: Arc<Notify>) -> impl Stream<Item = ()> + Send {
    futures::stream::unfold(notify, async |notify| {
        notify.notified().await;
        Some(((), notify))
    })
}

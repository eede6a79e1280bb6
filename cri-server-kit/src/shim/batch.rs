//! Cutting a list into the messages of a stream.

use cri_api::{Message, ResponseStream};

/// Well under the 4 MiB that even an unconfigured gRPC client accepts.
const BATCH_BYTES: usize = 1 << 20;
/// The most that protobuf adds to each item of a repeated field, for its tag and length.
const ITEM_OVERHEAD: usize = 6;

/// Items are made only as the client reads, so a long list never exists in memory as a whole.
pub(super) fn stream<T, R>(
    items: impl Iterator<Item = T> + Send + 'static,
    wrap: fn(Vec<T>) -> R,
) -> ResponseStream<R>
where
    T: Message + Send + 'static,
    R: Send + 'static,
{
    by_size(items, |item| item.encoded_len() + ITEM_OVERHEAD, wrap)
}

pub(super) fn by_size<T: Send + 'static, R: Send + 'static>(
    items: impl Iterator<Item = T> + Send + 'static,
    size: fn(&T) -> usize,
    wrap: fn(Vec<T>) -> R,
) -> ResponseStream<R> {
    let mut items = items.map(move |item| (size(&item), item)).peekable();
    Box::pin(futures::stream::iter(std::iter::from_fn(move || {
        let (mut size, first) = items.next()?;
        let mut batch = vec![first];
        while let Some((more, item)) = items.next_if(|(more, _)| size + more <= BATCH_BYTES) {
            size += more;
            batch.push(item);
        }
        Some(Ok(wrap(batch)))
    })))
}

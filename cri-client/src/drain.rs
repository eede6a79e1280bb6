//! Reading the event stream off the connection, whether or not its owner polls it.
//!
//! containerd 2 sends events to its subscribers in turn and waits for each. One that stops reading
//! therefore hangs the container operations of every client on the node.

use std::sync::Arc;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::{Error, ErrorKind, ResponseStream, Result};
use futures::StreamExt;
use tokio::sync::{Semaphore, mpsc};

const MAX_UNREAD_BYTES: u32 = 8 << 20;
/// Added to each event's size for its slot in the queue, so that empty events are bounded too.
const EVENT_OVERHEAD: usize = 128;

/// Moves an event stream into a task of its own.
pub(crate) fn events(response: Response) -> Result<Response> {
    // Events are queued in encoded form, whose size in bytes is known.
    let encoded = match response.encode() {
        Encoded::Stream(events) => Encoded::Stream(read_ahead(events)),
        unary => unary,
    };
    Response::decode(Some(Rpc::GetContainerEvents), encoded)
}

/// When the queue is full, cancels the call and ends with an error after the queued events.
fn read_ahead(mut events: ResponseStream<Bytes>) -> ResponseStream<Bytes> {
    let (queue, mut unread) = mpsc::unbounded_channel();
    let room = Arc::new(Semaphore::new(MAX_UNREAD_BYTES as usize));
    tokio::spawn(async move {
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                () = queue.closed() => None,
            };
            let Some(event) = event else { return };
            let queued = event.and_then(|event| {
                // The size is capped so that an event larger than the limit still fits in an empty
                // queue.
                let size = (event.len() + EVENT_OVERHEAD).min(MAX_UNREAD_BYTES as usize) as u32;
                let permit =
                    room.clone().try_acquire_many_owned(size).map_err(|_| fell_behind())?;
                Ok((event, permit))
            });
            let failed = queued.is_err();
            if queue.send(queued).is_err() || failed {
                return;
            }
        }
    });
    let unread = futures::stream::poll_fn(move |cx| unread.poll_recv(cx));
    unread.map(|queued| queued.map(|(event, _permit)| event)).boxed()
}

fn fell_behind() -> Error {
    let limit = MAX_UNREAD_BYTES >> 20;
    Error::new(ErrorKind::ResourceExhausted, format!("over {limit} MiB of events were left unread"))
}

#[cfg(test)]
mod tests {
    use futures::channel::oneshot;
    use futures::stream;

    use super::*;

    /// An endless stream of `events`, and a future that completes when the stream is dropped.
    fn watched(
        events: impl futures::Stream<Item = Bytes> + Send + 'static,
    ) -> (ResponseStream<Bytes>, oneshot::Receiver<()>) {
        let (alive, dropped) = oneshot::channel();
        let events = events.map(move |event| {
            let _held = &alive;
            Ok(event)
        });
        (read_ahead(events.boxed()), dropped)
    }

    #[tokio::test]
    async fn a_stream_that_is_never_polled_is_read_up_to_the_limit_and_then_cancelled() {
        let (events, dropped) = watched(stream::repeat(Bytes::from(vec![0; 1 << 20])));
        dropped.await.unwrap_err();
        let kinds: Vec<_> = events.map(|event| event.err().map(|e| e.kind())).collect().await;
        assert_eq!(kinds, [&[None; 7][..], &[Some(ErrorKind::ResourceExhausted)]].concat());
    }

    #[tokio::test]
    async fn dropping_a_quiet_stream_cancels_the_call() {
        let (events, dropped) = watched(stream::pending());
        drop(events);
        dropped.await.unwrap_err();
    }
}

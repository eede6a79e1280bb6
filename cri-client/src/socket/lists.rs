//! Answering a `List*` call through the matching `Stream*` RPC.
//!
//! The two RPCs have the same wire form for their requests, and for their replies. So the request's
//! bytes are sent unchanged to the `Stream*` path, and each batch is decoded as a `List*` reply.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::{ContainerBrief, Error, ErrorKind, Result, SandboxBrief};

use super::connection::Connection;
use super::outgoing::{Outgoing, next_message};
use crate::call::Payload;

const STREAMED_LISTS: [(Rpc, Rpc); 6] = [
    (Rpc::ListPodSandbox, Rpc::StreamPodSandboxes),
    (Rpc::ListContainers, Rpc::StreamContainers),
    (Rpc::ListContainerStats, Rpc::StreamContainerStats),
    (Rpc::ListPodSandboxStats, Rpc::StreamPodSandboxStats),
    (Rpc::ListPodSandboxMetrics, Rpc::StreamPodSandboxMetrics),
    (Rpc::ListImages, Rpc::StreamImages),
];

/// The whole list, or `None` if the runtime cannot stream it and the unary call has to be made.
pub(super) async fn try_streamed(
    connection: &Connection,
    outgoing: &Outgoing,
    rpc: Rpc,
    brief: bool,
    max_size: usize,
) -> Result<Option<Payload>> {
    let Some(index) = STREAMED_LISTS.iter().position(|&(list, _)| list == rpc) else {
        return Ok(None);
    };
    // Connect before reading `unimplemented_streams`, because a new connection clears it.
    connection.ready().await?;
    if connection.unimplemented_streams.load(Ordering::Relaxed) & (1 << index) != 0 {
        return Ok(None);
    }
    match Box::pin(join_batches(connection, outgoing, STREAMED_LISTS[index], brief, max_size)).await
    {
        Err(error) if error.is_unimplemented() => {
            connection.unimplemented_streams.fetch_or(1 << index, Ordering::Relaxed);
            Ok(None)
        }
        list => list.map(Some),
    }
}

async fn join_batches(
    connection: &Connection,
    outgoing: &Outgoing,
    (rpc, streaming_rpc): (Rpc, Rpc),
    brief: bool,
    max_size: usize,
) -> Result<Payload> {
    let mut batches = outgoing.send(connection, streaming_rpc.path()).await?;
    let mut list = decode(rpc, brief, Bytes::new())?;
    let mut size = 0usize;
    while let Some(batch) = next_message(&mut batches).await? {
        size = size.saturating_add(batch.len());
        if size > max_size {
            let advice =
                format!("the list is over the limit of {max_size} bytes; raise `max_list_size`");
            return Err(Error::new(ErrorKind::TooLarge, advice));
        }
        append(&mut list, decode(rpc, brief, batch)?);
    }
    Ok(list)
}

pub(super) fn decode(rpc: Rpc, brief: bool, message: Bytes) -> Result<Payload> {
    match rpc {
        Rpc::ListPodSandbox if brief => SandboxBrief::decode_list(&message).map(Payload::Sandboxes),
        Rpc::ListContainers if brief => {
            ContainerBrief::decode_list(&message).map(Payload::Containers)
        }
        _ => Response::decode(Some(rpc), Encoded::Unary(message)).map(Payload::Full),
    }
}

fn append(list: &mut Payload, batch: Payload) {
    fn join<T>(list: &mut Vec<T>, batch: Vec<T>) {
        if list.is_empty() { *list = batch } else { list.extend(batch) }
    }
    use Response as R;
    match (list, batch) {
        (Payload::Sandboxes(list), Payload::Sandboxes(batch)) => join(list, batch),
        (Payload::Containers(list), Payload::Containers(batch)) => join(list, batch),
        (Payload::Full(list), Payload::Full(batch)) => match (list, batch) {
            (R::ListPodSandbox(list), R::ListPodSandbox(batch)) => {
                join(&mut list.items, batch.items)
            }
            (R::ListContainers(list), R::ListContainers(batch)) => {
                join(&mut list.containers, batch.containers)
            }
            (R::ListContainerStats(list), R::ListContainerStats(batch)) => {
                join(&mut list.stats, batch.stats)
            }
            (R::ListPodSandboxStats(list), R::ListPodSandboxStats(batch)) => {
                join(&mut list.stats, batch.stats)
            }
            (R::ListPodSandboxMetrics(list), R::ListPodSandboxMetrics(batch)) => {
                join(&mut list.pod_metrics, batch.pod_metrics);
            }
            (R::ListImages(list), R::ListImages(batch)) => join(&mut list.images, batch.images),
            _ => unreachable!("only the RPCs in STREAMED_LISTS are streamed"),
        },
        _ => unreachable!("every batch of a list is decoded alike"),
    }
}

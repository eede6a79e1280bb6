//! Answering a `List*` call from its `Stream*` twin.
//!
//! The twins' requests have the same wire form, and so do their replies. So the request's bytes go
//! to the other path, and each batch decodes as a short list.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::{ContainerBrief, Error, ErrorKind, Result, SandboxBrief};

use super::{Outgoing, Socket, next_message};
use crate::layer::Payload;

const TWINS: [(Rpc, Rpc); 6] = [
    (Rpc::ListPodSandbox, Rpc::StreamPodSandboxes),
    (Rpc::ListContainers, Rpc::StreamContainers),
    (Rpc::ListContainerStats, Rpc::StreamContainerStats),
    (Rpc::ListPodSandboxStats, Rpc::StreamPodSandboxStats),
    (Rpc::ListPodSandboxMetrics, Rpc::StreamPodSandboxMetrics),
    (Rpc::ListImages, Rpc::StreamImages),
];

impl Socket {
    /// The whole list, or `None` if the unary call has to be made.
    pub(super) async fn streamed_list(
        &self,
        rpc: Rpc,
        brief: bool,
        outgoing: &Outgoing,
    ) -> Result<Option<Payload>> {
        let Some(index) = TWINS.iter().position(|&(list, _)| list == rpc) else { return Ok(None) };
        if !self.options.streamed_lists {
            return Ok(None);
        }
        // Connect first: a new connection forgets what the last one learnt.
        self.connection.ready().await?;
        if self.connection.missing_streams.load(Ordering::Relaxed) & (1 << index) != 0 {
            return Ok(None);
        }
        match Box::pin(self.join_batches(TWINS[index], brief, outgoing)).await {
            Err(error) if error.is_unimplemented() => {
                self.connection.missing_streams.fetch_or(1 << index, Ordering::Relaxed);
                Ok(None)
            }
            list => list.map(Some),
        }
    }

    async fn join_batches(
        &self,
        (rpc, twin): (Rpc, Rpc),
        brief: bool,
        outgoing: &Outgoing,
    ) -> Result<Payload> {
        let mut batches = self.open(twin.path(), outgoing).await?;
        let mut list = decode(rpc, brief, Bytes::new())?;
        let (mut size, limit) = (0usize, self.options.max_list_size);
        while let Some(batch) = next_message(&mut batches).await? {
            size = size.saturating_add(batch.len());
            if size > limit {
                let advice =
                    format!("the list is over the limit of {limit} bytes; raise `max_list_size`");
                return Err(Error::new(ErrorKind::TooLarge, advice));
            }
            append(&mut list, decode(rpc, brief, batch)?);
        }
        Ok(list)
    }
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
            _ => unreachable!("only the RPCs in TWINS are streamed"),
        },
        _ => unreachable!("every batch of a list is decoded alike"),
    }
}

//! Lists served from bytes that were encoded once.
//!
//! The kubelet lists everything every second, and an item changes only with its state. So each item
//! is cached as an encoded reply that holds just that item. Concatenating protobuf messages appends
//! their repeated fields, which gives the whole reply. The unary and the streamed reply use the
//! same field number, so one cache serves both.

use bytes::Bytes;
use cri_api::Message;
use cri_api::rpc::{Encoded, Request};
use cri_api::v1::{
    ContainerFilter, ListContainersResponse, ListPodSandboxResponse, PodSandboxFilter,
};

use super::core::Core;
use super::{batch, views};

impl Core {
    /// With `None`, the server makes the ordinary call, which also reports any error in the filter.
    pub(super) fn encoded_reply(&self, request: &Request) -> Option<Encoded> {
        let whole = |items: Vec<Bytes>| Encoded::Unary(items.concat().into());
        let batched = |items: Vec<Bytes>| {
            Encoded::Stream(batch::by_size(items.into_iter(), Bytes::len, |it| it.concat().into()))
        };
        match request {
            Request::ListContainers(it) => self.encoded_containers(it.filter()).map(whole),
            Request::StreamContainers(it) => self.encoded_containers(it.filter()).map(batched),
            Request::ListPodSandbox(it) => self.encoded_sandboxes(it.filter()).map(whole),
            Request::StreamPodSandboxes(it) => self.encoded_sandboxes(it.filter()).map(batched),
            _ => None,
        }
    }

    fn encoded_containers(&self, filter: &ContainerFilter) -> Option<Vec<Bytes>> {
        let items = self.select_containers(filter).ok()?.into_iter().map(|(container, state)| {
            container.0.listing.get(state, || {
                let item = views::container_item((container.clone(), state));
                ListContainersResponse::new().with_containers([item]).to_bytes()
            })
        });
        Some(items.collect())
    }

    fn encoded_sandboxes(&self, filter: &PodSandboxFilter) -> Option<Vec<Bytes>> {
        let items = self.select_sandboxes(filter).ok()?.into_iter().map(|(sandbox, state)| {
            sandbox.0.listing.get(state, || {
                let item = views::sandbox_item((sandbox.clone(), state));
                ListPodSandboxResponse::new().with_items([item]).to_bytes()
            })
        });
        Some(items.collect())
    }
}

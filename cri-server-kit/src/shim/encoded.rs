//! Lists served from bytes that were encoded once.
//!
//! The kubelet lists everything every second, and an item changes only with its state. Joining
//! protobuf messages joins their repeated fields, so each item is kept as a reply of one. The
//! unary and the streamed reply hold their items in the same field.

use std::sync::Mutex;

use bytes::Bytes;
use cri_api::Message;
use cri_api::rpc::{Encoded, Request};
use cri_api::v1::{
    ContainerFilter, ListContainersResponse, ListPodSandboxResponse, PodSandboxFilter,
};

use super::{Core, batch, lock, views};

/// An item's encoding, and the state that it was made in.
pub(super) struct Cached<S>(Mutex<Option<(S, Bytes)>>);

impl<S: Copy + PartialEq> Cached<S> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn get(&self, state: S, encode: impl FnOnce() -> Bytes) -> Bytes {
        let mut cached = lock(&self.0);
        cached.take_if(|(made_in, _)| *made_in != state);
        cached.get_or_insert_with(|| (state, encode())).1.clone()
    }
}

impl Core {
    /// `None` leaves the call, and any error in it, to the typed path.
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

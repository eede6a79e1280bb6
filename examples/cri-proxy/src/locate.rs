//! Finds the runtime that owns an id. The runtimes are the only record, so a restart loses nothing.

use std::collections::HashMap;
use std::sync::Mutex;

use cri_api::v1::{ContainerStatusRequest, PodSandboxStatusRequest};
use cri_api::{Context, Error, Result};
use examples_common::lock;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::backends::{Backend, Backends};

/// A full cache is emptied, which costs one more round trip for each id still in use.
const CACHE_SIZE: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Sandbox,
    Container,
}

/// Caches the owner of each id. Prefixes are not cached, since what one matches can change.
#[derive(Default)]
pub struct Locator(Mutex<HashMap<(Kind, String), usize>>);

impl Locator {
    pub fn remember(&self, kind: Kind, id: &str, owner: &Backend) {
        let mut owners = lock(&self.0);
        if owners.len() >= CACHE_SIZE {
            owners.clear();
        }
        owners.insert((kind, id.to_owned()), owner.index);
    }

    /// Gives `None` only if every runtime answers `NotFound`. If one is down, that is an error: a
    /// stop meant for it would otherwise go to another runtime, which would report it as done.
    pub async fn find<'a>(
        &self,
        backends: &'a Backends,
        cx: &Context,
        kind: Kind,
        id: &str,
    ) -> Result<Option<&'a Backend>> {
        if let Some(&index) = lock(&self.0).get(&(kind, id.to_owned())) {
            return Ok(backends.all().get(index));
        }
        let ask = |backend| async move { (backend, full_id(backend, cx, kind, id).await) };
        let mut answers: FuturesUnordered<_> = backends.all().iter().map(ask).collect();
        let mut by_prefix = Vec::new();
        let mut failure = None;
        while let Some((backend, answer)) = answers.next().await {
            match answer {
                Ok(full) if full == id => {
                    self.remember(kind, id, backend);
                    return Ok(Some(backend));
                }
                Ok(_) => by_prefix.push(backend),
                Err(error) if error.is_not_found() => {}
                Err(error) => failure = Some(error),
            }
        }
        if by_prefix.len() > 1 {
            return Err(Error::invalid_argument(format!(
                "ids in several runtimes start with {id:?}"
            )));
        }
        failure.map_or(Ok(by_prefix.pop()), Err)
    }
}

async fn full_id(backend: &Backend, cx: &Context, kind: Kind, id: &str) -> Result<String> {
    let runtime = backend.client.raw();
    Ok(match kind {
        Kind::Sandbox => {
            let request = PodSandboxStatusRequest::new().with_pod_sandbox_id(id);
            runtime.pod_sandbox_status(cx, request).await?.status().id.clone()
        }
        Kind::Container => {
            let request = ContainerStatusRequest::new().with_container_id(id);
            runtime.container_status(cx, request).await?.status().id.clone()
        }
    })
}

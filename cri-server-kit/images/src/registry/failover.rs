//! Trying a request on each host in turn, and again while any of them is only busy.

use std::collections::BTreeMap;
use std::time::Duration;

use cri_api::{Error, Result};
use futures::future::BoxFuture;

use super::client::HostClient;
use super::retry::{Backoff, Failure};

/// What a host must be allowed to do, by its `capabilities`.
#[derive(Clone, Copy, Debug)]
pub enum Capability {
    Resolve,
    Pull,
}

pub struct Failover {
    pub clients: Vec<HostClient>,
    pub retries: usize,
}

impl Failover {
    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.retries)
    }

    pub async fn run<'a, T>(
        &'a self,
        capability: Capability,
        backoff: &mut Backoff,
        request: impl Fn(&'a HostClient) -> BoxFuture<'a, Result<T, Failure>>,
    ) -> Result<T> {
        let mut candidates = self.candidates(capability);
        let mut errors = BTreeMap::new();
        loop {
            let mut busy = Vec::new();
            let mut shortest_wait = Duration::MAX;
            for index in candidates {
                let Failure { error, retry_after } = match request(&self.clients[index]).await {
                    Ok(answer) => return Ok(answer),
                    Err(failure) => failure,
                };
                tracing::debug!(%error, "a registry request failed");
                errors.insert(index, error);
                if let Some(wait) = retry_after {
                    busy.push(index);
                    shortest_wait = shortest_wait.min(wait);
                }
            }
            if busy.is_empty() || !backoff.wait(shortest_wait).await {
                return Err(summarize(errors, capability));
            }
            candidates = busy;
        }
    }

    fn candidates(&self, capability: Capability) -> Vec<usize> {
        let is_able = |&index: &usize| match capability {
            Capability::Resolve => self.clients[index].host.can_resolve,
            Capability::Pull => self.clients[index].host.can_pull,
        };
        let mut able: Vec<usize> = (0..self.clients.len()).filter(is_able).collect();
        able.sort_by_cached_key(|&index| self.clients[index].is_failing());
        able
    }
}

/// Merges the hosts' errors into one. The last host is the registry itself, so its error gives the
/// kind and comes first.
fn summarize(mut errors: BTreeMap<usize, Error>, capability: Capability) -> Error {
    let Some((_, last)) = errors.pop_last() else {
        let message = format!("no host in the registry's hosts.toml may {capability:?}");
        return Error::failed_precondition(message.to_lowercase());
    };
    if errors.is_empty() {
        return last;
    }
    let mirrors: Vec<_> = errors.values().map(Error::message).collect();
    Error::new(last.kind(), format!("{} (mirrors: {})", last.message(), mirrors.join("; ")))
}

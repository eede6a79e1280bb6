//! Finding sandboxes and containers by id or prefix, and keeping their names unique.

use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use cri_api::{ContainerId, Error, ErrorKind, Result, SandboxId};

use super::list_budget::Share;
use crate::backend::{Container, Sandbox};
use crate::util::lock;

/// Its locks cover map operations only: a list copies the handles out and works on those.
#[derive(Default)]
pub(super) struct Index {
    /// Includes those still being made, which lookups skip.
    sandboxes: Mutex<BTreeMap<SandboxId, Sandbox>>,
    containers: Mutex<BTreeMap<ContainerId, Container>>,
    names: Mutex<HashMap<Box<str>, Reservation>>,
}

/// What a sandbox or container holds from before its first side effect until its removal.
struct Reservation {
    id: Box<str>,
    _list_share: Share,
}

impl Index {
    pub(super) fn reserve(&self, name: String, id: &str, list_share: Share) -> Result<()> {
        match lock(&self.names).entry(name.into()) {
            Entry::Occupied(held) => Err(Error::failed_precondition(format!(
                "the name is reserved: {} is held by {}",
                held.key(),
                held.get().id
            ))),
            Entry::Vacant(free) => {
                free.insert(Reservation { id: id.into(), _list_share: list_share });
                Ok(())
            }
        }
    }

    fn release(&self, name: &str, id: &str) {
        let mut names = lock(&self.names);
        if names.get(name).is_some_and(|holder| *holder.id == *id) {
            names.remove(name);
        }
    }

    pub(super) fn add_sandbox(&self, sandbox: &Sandbox) {
        lock(&self.sandboxes).insert(sandbox.id().clone(), sandbox.clone());
    }

    pub(super) fn forget_sandbox(&self, sandbox: &Sandbox) {
        self.release(&sandbox.0.name(), sandbox.id());
        lock(&self.sandboxes).remove(sandbox.id());
    }

    pub(super) fn add_container(&self, container: &Container) {
        lock(&container.sandbox().0.containers).push(Arc::downgrade(&container.0));
        lock(&self.containers).insert(container.id().clone(), container.clone());
    }

    pub(super) fn forget_container(&self, container: &Container) {
        self.release(&container.0.name(), container.id());
        lock(&container.sandbox().0.containers)
            .retain(|held| held.as_ptr() != Arc::as_ptr(&container.0));
        lock(&self.containers).remove(container.id());
    }

    pub(super) fn all_sandboxes(&self) -> Vec<Sandbox> {
        lock(&self.sandboxes).values().cloned().collect()
    }

    pub(super) fn all_containers(&self) -> Vec<Container> {
        lock(&self.containers).values().cloned().collect()
    }

    pub(super) fn find_sandbox(&self, prefix: &str) -> Result<Option<Sandbox>> {
        find(&lock(&self.sandboxes), "sandbox", prefix, |sandbox| sandbox.0.phase().is_listed())
    }

    pub(super) fn find_container(&self, prefix: &str) -> Result<Option<Container>> {
        let listed = |container: &Container| container.0.phase().is_listed();
        find(&lock(&self.containers), "container", prefix, listed)
    }

    pub(super) fn sandbox(&self, prefix: &str) -> Result<Sandbox> {
        self.find_sandbox(prefix)?.ok_or_else(|| not_found("sandbox", prefix))
    }

    pub(super) fn container(&self, prefix: &str) -> Result<Container> {
        self.find_container(prefix)?.ok_or_else(|| not_found("container", prefix))
    }
}

fn not_found(kind: &str, prefix: &str) -> Error {
    let shown: String = prefix.chars().take(128).collect();
    Error::not_found(format!("{kind} {shown:?} not found"))
}

fn find<K: Borrow<str> + Ord, V: Clone>(
    map: &BTreeMap<K, V>,
    kind: &str,
    prefix: &str,
    listed: impl Fn(&V) -> bool,
) -> Result<Option<V>> {
    if prefix.is_empty() {
        return Err(Error::invalid_argument(format!("the {kind} id is empty")));
    }
    let mut matches = map
        .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
        .take_while(|(id, _)| (*id).borrow().starts_with(prefix))
        .filter(|(_, value)| listed(value));
    match (matches.next(), matches.next()) {
        (_, Some(_)) => {
            Err(Error::invalid_argument(format!("more than one {kind} id starts with {prefix:?}")))
        }
        (only, None) => Ok(only.map(|(_, value)| value.clone())),
    }
}

pub(super) fn new_id() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::new(ErrorKind::Internal, format!("cannot make an id: {error}")))?;
    Ok(bytes.iter().fold(String::with_capacity(64), |mut id, byte| {
        let _ = write!(id, "{byte:02x}");
        id
    }))
}

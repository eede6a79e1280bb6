//! The calls that the engine asks its driver to make, and their results.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use cri_api::{Error, SandboxId, labels};

use super::item::{Key, Listing};
use crate::event::{Event, Subject};
use crate::status::{Pod, PodStatus};

pub(crate) enum Command {
    /// Answered by `Engine::handle_hint` and `Engine::handle_stream_end`.
    Subscribe,
    /// Answered by `Engine::handle_listing`.
    List { deadline: Instant },
    /// Answered by `Engine::handle_owners`.
    Identify { unknown: Unknown, deadline: Instant },
    /// Answered by `Engine::handle_observation`.
    Inspect(Inspection),
}

/// Sandboxes whose pod is not known.
#[derive(Default)]
pub(crate) struct Unknown {
    pub(crate) listed: BTreeSet<SandboxId>,
    /// Named by a container, but not listed themselves.
    pub(crate) unlisted: BTreeSet<SandboxId>,
}

/// The pod that a sandbox belongs to.
pub(crate) struct Ownership {
    pub(crate) sandbox: SandboxId,
    pub(crate) pod: Pod,
    /// Whether a list by the uid label finds the sandbox.
    pub(crate) labelled: bool,
}

impl Ownership {
    pub(crate) fn of_sandbox(sandbox: SandboxId, pod: Pod) -> Self {
        let labelled = pod.labels.get(labels::POD_UID).is_some_and(|uid| *uid == *pod.uid);
        Self { sandbox, pod, labelled }
    }
}

pub(crate) struct Inspection {
    /// The status that the cache has now.
    pub(crate) known: Arc<PodStatus>,
    /// The pod's part of a full relist. Without it, the inspection lists the pod itself.
    pub(crate) listing: Option<Listing>,
    pub(crate) sandboxes: BTreeSet<SandboxId>,
    /// Whether to look for further sandboxes by the uid label.
    pub(crate) by_label: bool,
    /// Also read the status of items whose state is unchanged, since other fields may have changed.
    pub(crate) reread: bool,
    /// The items whose status call made earlier attempts fail, most recent last.
    pub(crate) failed_items: Vec<Key>,
}

#[derive(Default)]
pub(crate) struct Observation {
    /// What exists, unless the inspection failed before it had a whole list.
    pub(crate) listed: Option<HashSet<Key>>,
    /// The statuses that were read.
    pub(crate) read: BTreeMap<Key, Subject>,
    /// Sandboxes that the inspection was the first to find.
    pub(crate) owners: Vec<Ownership>,
    pub(crate) error: Option<Error>,
    /// The item whose status was being read when the error came.
    pub(crate) failed_item: Option<Key>,
}

/// The events of one inspection. There is at least one.
pub(crate) struct Batch {
    pub(crate) status: Arc<PodStatus>,
    pub(crate) was_absent: bool,
    pub(crate) events: Vec<Event>,
}

//! What the engine keeps about each pod, besides its published status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cri_api::SandboxId;

use super::item::{Key, Listing, Seq};
use super::pending_hint::PendingHint;
use super::queue::{Place, Priority};
use super::reply::Reply;
use crate::status::{Pod, PodStatus};

pub(super) struct Tracked {
    pub(super) pod: Arc<Pod>,
    pub(super) sandboxes: BTreeMap<SandboxId, Claim>,
    /// Whether any sandbox has had the uid label, even one that is gone.
    pub(super) labelled: bool,
    /// The next inspection must work from a list that began after this.
    pub(super) not_before: Seq,
    /// The pod's part of the last full relist, and when that began.
    pub(super) listing: Option<(Seq, Listing)>,
    /// The next inspection, and when the need for it arose.
    pub(super) wanted: Option<(Priority, Instant)>,
    /// Where it is in the queue, if it is waiting there.
    pub(super) place: Option<Place>,
    pub(super) callers: Vec<Reply<Arc<PodStatus>>>,
    pub(super) reread: bool,
    pub(super) running: Option<Running>,
    /// When to queue it again, after a failure or to confirm a hint.
    pub(super) timer: Option<Instant>,
    /// How many inspections in a row have failed.
    pub(super) failures: u32,
    pub(super) failed_items: Vec<Key>,
    pub(super) pending_hints: BTreeMap<Key, PendingHint>,
}

/// When a sandbox was found to belong to the pod, and whether it has the uid label.
pub(super) struct Claim {
    pub(super) at: Seq,
    pub(super) labelled: bool,
}

/// The inspection that is under way.
pub(super) struct Running {
    pub(super) as_of: Seq,
    pub(super) priority: Priority,
    pub(super) wanted_at: Instant,
    pub(super) started: Instant,
    pub(super) reread: bool,
    pub(super) callers: Vec<Reply<Arc<PodStatus>>>,
}

impl Tracked {
    pub(super) fn new(pod: Pod) -> Self {
        Self {
            pod: Arc::new(pod),
            sandboxes: BTreeMap::new(),
            labelled: false,
            not_before: 0,
            listing: None,
            wanted: None,
            place: None,
            callers: Vec::new(),
            reread: false,
            running: None,
            timer: None,
            failures: 0,
            failed_items: Vec::new(),
            pending_hints: BTreeMap::new(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.wanted.is_none() && self.running.is_none() && self.timer.is_none()
    }

    pub(super) fn offer_listing(&mut self, as_of: Seq, listing: Listing) {
        // Containers and sandboxes come from two calls. If a container's sandbox is missing, both
        // may have been removed between the calls, so the inspection must list the pod itself.
        let has_sandbox =
            |id| listing.iter().any(|it| matches!(&it.key, Key::Sandbox(s) if s == id));
        let whole = listing.iter().all(|item| has_sandbox(&item.sandbox));
        self.listing = whole.then_some((as_of, listing));
    }
}

//! The core. It does no I/O and reads no clock: `handle_*` and `request_*` feed it, and `poll_*`
//! drains it.
//!
//! A full relist, a hint and a caller all do the same thing: they queue a pod for inspection.
//! Only an inspection writes the cache, and a pod has at most one at a time, so an old
//! observation can never replace a newer one.

mod commit;
pub(crate) mod diff;
mod hints;
mod inspections;
mod item;
mod queue;
mod relist;
mod store;
mod stream;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cri_api::{Error, PodUid, Result, SandboxId, labels};
use tokio::sync::oneshot;

use self::inspections::Tracked;
pub(crate) use self::item::{Item, Key, Listing, Phase};
use self::queue::Queue;
use self::relist::Relists;
use self::store::Store;
use self::stream::EventStream;
use crate::{Event, Health, Pod, PodStatus, Reachability, StalePod, Stats, Subject};

/// Logical time. It advances whenever a list may begin, so a list with a greater number began
/// after whatever was stamped with a lesser one.
type Seq = u64;

pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) relist_period: Duration,
    pub(crate) streaming_relist_period: Duration,
    pub(crate) event_stream: bool,
    pub(crate) relist_timeout: Duration,
    pub(crate) inspection_timeout: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) concurrency: usize,
    pub(crate) retention: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            relist_period: Duration::from_secs(1),
            streaming_relist_period: Duration::from_secs(10),
            event_stream: true,
            relist_timeout: Duration::from_secs(30),
            inspection_timeout: Duration::from_secs(10),
            max_backoff: Duration::from_secs(10),
            concurrency: 16,
            retention: Duration::from_secs(300),
        }
    }
}

pub(crate) enum Command {
    /// Answered by [`Engine::handle_hint`] and [`Engine::handle_stream_end`].
    Subscribe,
    /// Answered by [`Engine::handle_listing`].
    List { deadline: Instant },
    /// Answered by [`Engine::handle_owners`].
    Identify { unknown: Unknown, deadline: Instant },
    /// Answered by [`Engine::handle_observation`].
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
    pub(crate) known: Arc<PodStatus>,
    /// The pod's part of a full relist. Without it, the inspection lists the pod itself.
    pub(crate) listing: Option<Listing>,
    pub(crate) sandboxes: BTreeSet<SandboxId>,
    pub(crate) by_label: bool,
    /// Also read what is in the same state as before but may have changed otherwise.
    pub(crate) reread: bool,
    /// What earlier attempts failed on, most recent last.
    pub(crate) suspects: Vec<Key>,
}

#[derive(Default)]
pub(crate) struct Observation {
    /// What exists, unless the inspection failed before it had a whole list.
    pub(crate) listed: Option<HashSet<Key>>,
    pub(crate) read: BTreeMap<Key, Subject>,
    /// Sandboxes that the inspection was the first to find.
    pub(crate) owners: Vec<Ownership>,
    pub(crate) error: Option<Error>,
    /// What was being read when the error came.
    pub(crate) suspect: Option<Key>,
}

/// The events of one inspection. There is at least one.
pub(crate) struct Batch {
    pub(crate) status: Arc<PodStatus>,
    pub(crate) was_absent: bool,
    pub(crate) events: Vec<Event>,
}

pub(crate) struct Engine {
    config: Config,
    seq: Seq,
    pub(crate) store: Store,
    pub(crate) stats: Stats,
    pods: HashMap<PodUid, Tracked>,
    owners: HashMap<SandboxId, PodUid>,
    queue: Queue,
    /// Pods to queue later: after a backoff, or for a second look.
    timers: BTreeSet<(Instant, PodUid)>,
    /// The number of sightings in all pods.
    sightings: usize,
    /// The bytes that sightings have taken in since there last were none.
    sighted_bytes: usize,
    relists: Relists,
    stream: EventStream,
    reachability: Reachability,
    stale: BTreeMap<PodUid, StalePod>,
    health_changed: bool,
}

impl Engine {
    pub(crate) fn new(now: Instant, config: Config) -> Self {
        Self {
            seq: 0,
            store: Store::default(),
            stats: Stats::default(),
            pods: HashMap::new(),
            owners: HashMap::new(),
            queue: Queue::default(),
            timers: BTreeSet::new(),
            sightings: 0,
            sighted_bytes: 0,
            relists: Relists::new(now),
            stream: EventStream::new(now, config.event_stream),
            reachability: Reachability::Unknown,
            stale: BTreeMap::new(),
            health_changed: false,
            config,
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.settle_stream(now, false);
        self.fire_timers(now);
        self.store.expire(now);
    }

    /// Call until it gives `None` after every input.
    pub(crate) fn poll_command(&mut self, now: Instant) -> Option<Command> {
        if self.stream.poll_subscribe(now) {
            return Some(Command::Subscribe);
        }
        self.poll_relist(now).or_else(|| self.poll_inspection(now).map(Command::Inspect))
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let timer = self.timers.first().map(|(at, _)| *at);
        [self.relists.deadline(), self.stream.deadline(), timer].into_iter().flatten().min()
    }

    /// The health, if it has changed.
    pub(crate) fn poll_health(&mut self) -> Option<Health> {
        mem::take(&mut self.health_changed).then(|| Health {
            runtime: self.reachability.clone(),
            stale: self.stale.values().cloned().collect(),
            streaming: self.stream.open_since().is_some() && !self.is_unreachable(),
        })
    }

    pub(crate) fn stats(&self, now: Instant) -> Stats {
        Stats {
            since_relist: self.relists.last_end.map(|end| now.saturating_duration_since(end)),
            backlog: self.queue.backlog(),
            ..self.stats.clone()
        }
    }

    /// Drops all work and every unanswered request. The cache stays readable.
    pub(crate) fn abandon(&mut self) {
        self.pods.clear();
        self.timers.clear();
        self.queue = Queue::default();
        self.relists.abandon();
    }

    /// While it is, a subscription that has not failed may only be waiting to connect.
    fn is_unreachable(&self) -> bool {
        matches!(self.reachability, Reachability::Unreachable(_))
    }

    fn tick(&mut self) -> Seq {
        self.seq += 1;
        self.seq
    }
}

/// Adds a caller, and drops those that have gone away.
fn enlist<T>(replies: &mut Vec<Reply<T>>, reply: Reply<T>) {
    if replies.len() == replies.capacity() {
        replies.retain(|reply| !reply.is_closed());
    }
    replies.push(reply);
}

fn answer<T: Clone>(replies: Vec<Reply<T>>, result: &Result<T>) {
    for reply in replies {
        // The caller may have been cancelled.
        let _ = reply.send(result.clone());
    }
}

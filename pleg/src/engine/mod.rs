//! The core. It does no I/O and reads no clock: `handle_*` and `request_*` feed it, and `poll_*`
//! drains it.
//!
//! A full relist, a hint and a caller all do the same thing: they queue a pod for inspection.
//! Only an inspection writes the cache, and a pod has at most one at a time, so an old
//! observation can never replace a newer one.

mod command;
mod commit;
mod config;
pub(crate) mod diff;
mod hints;
mod inspections;
mod item;
mod pending_hint;
mod queue;
mod relist;
mod relist_state;
mod reply;
mod store;
mod stream;
mod tracked;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::time::Instant;

use cri_api::{PodUid, SandboxId};

pub(crate) use self::command::{Batch, Command, Inspection, Observation, Ownership, Unknown};
pub(crate) use self::config::Config;
use self::item::Seq;
pub(crate) use self::item::{Item, Key, Listing, Phase};
use self::queue::Queue;
use self::relist_state::Relists;
pub(crate) use self::reply::Reply;
use self::store::Store;
use self::stream::EventStream;
use self::tracked::Tracked;
use crate::health::{Health, Reachability, StalePod};
use crate::stats::Stats;

pub(crate) struct Engine {
    config: Config,
    seq: Seq,
    pub(crate) store: Store,
    pub(crate) stats: Stats,
    pods: HashMap<PodUid, Tracked>,
    owners: HashMap<SandboxId, PodUid>,
    queue: Queue,
    /// Pods to queue later: after a backoff, or to check a hint that no list has confirmed yet.
    timers: BTreeSet<(Instant, PodUid)>,
    /// The number of pending hints in all pods.
    pending_hints: usize,
    /// The bytes of all pending hints recorded since their number was last zero.
    pending_hint_bytes: usize,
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
            pending_hints: 0,
            pending_hint_bytes: 0,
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

    /// While the runtime is unreachable, the event stream does not count as open: a subscription
    /// that has not failed may only be waiting to connect.
    fn is_unreachable(&self) -> bool {
        matches!(self.reachability, Reachability::Unreachable(_))
    }

    fn tick(&mut self) -> Seq {
        self.seq += 1;
        self.seq
    }
}

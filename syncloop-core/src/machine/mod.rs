//! Every scheduling decision, with no I/O, no clock and no handler.
//!
//! Input goes in through `handle_*`, with the time passed along. Steps to run, effects on running
//! steps and the next time to call back come out through `poll_*`.

mod instance;
mod lanes;
mod lifecycle;
mod resync;
#[cfg(test)]
mod simulation;
mod sources;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::instance::Id;
use self::instance::{Instance, Table};
use self::lanes::{Lane, Lanes, lane_of};
use self::resync::Resyncs;
use crate::backoff::{Backoff, jittered, later};
use crate::desired::{Desired, Key};
use crate::outcome::{Cause, Next, Reason};
use crate::status::{Phase, Worker};

pub(crate) struct Config {
    pub resync: Duration,
    pub backoff: Backoff,
    pub grace: Duration,
    pub max_syncs: usize,
    pub slow_after: Option<Duration>,
    pub max_terminations: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            resync: Duration::from_secs(60),
            backoff: Backoff::default(),
            grace: Duration::from_secs(30),
            max_syncs: usize::MAX,
            slow_after: None,
            max_terminations: usize::MAX,
        }
    }
}

/// A step to run. Its end must be passed to [`Machine::handle_report`].
pub(crate) struct Job<K, S> {
    pub id: Id,
    pub key: Arc<K>,
    /// Selects the step: admit, sync, terminate or clean up. `Finished` has none.
    pub phase: Phase,
    pub desired: Option<Arc<Desired<S>>>,
    pub failures: u32,
    pub is_resync: bool,
    pub end: Option<(Arc<Cause>, Instant)>,
}

pub(crate) enum Report {
    /// An admission, termination or clean-up succeeded.
    Passed,
    Rejected(Reason),
    Synced(Next),
    Failed(Arc<str>),
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    /// Drop the running sync.
    Cancel(Id),
    /// The grace period now ends sooner.
    Deadline(Id, Instant),
    /// The instance is over. Later effects with this id are about another one.
    Finished(Id),
}

/// What one source currently lists.
struct Source<K, S> {
    listed: HashMap<K, Arc<Desired<S>>>,
    /// Whether it has sent a whole set.
    reported: bool,
}

pub(crate) struct Machine<K, S> {
    pub config: Config,
    /// While true, no sync starts.
    pub gate_closed: bool,
    started: bool,
    stopping: bool,
    sources: Vec<Source<K, S>>,
    instances: Table<Instance<K, S>>,
    index: HashMap<K, Id>,
    /// For each exclusive name, its holder and then those who wait for it.
    names: HashMap<Arc<str>, VecDeque<Id>>,
    lanes: Lanes,
    running: [usize; 3],
    /// With `slow_after`: the running syncs that still count towards `max_syncs`, each with the
    /// time at which it stops counting.
    counted_syncs: VecDeque<(Instant, Id)>,
    by_phase: [usize; 5],
    timers: BTreeSet<(Instant, Id)>,
    resyncs: Resyncs,
    effects: Vec<Effect>,
    rng: fastrand::Rng,
}

impl<K: Key, S> Machine<K, S> {
    pub fn new(seed: u64) -> Self {
        Self {
            config: Config::default(),
            gate_closed: false,
            started: false,
            stopping: false,
            sources: Vec::new(),
            instances: Table::new(),
            index: HashMap::new(),
            names: HashMap::new(),
            lanes: Lanes::default(),
            running: [0; 3],
            counted_syncs: VecDeque::new(),
            by_phase: [0; 5],
            timers: BTreeSet::new(),
            resyncs: Resyncs::default(),
            effects: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn handle_start(&mut self) {
        self.started = true;
    }

    pub fn handle_trigger(&mut self, key: &K) -> bool {
        self.find(key).map(|id| self.wake(id)).is_some()
    }

    pub fn handle_trigger_all(&mut self) {
        self.ids().into_iter().for_each(|id| self.wake(id));
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while self.counted_syncs.pop_front_if(|(slow_at, _)| *slow_at <= now).is_some() {}
        while let Some(&(at, id)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.instances[id].timer = None;
            if let Some(due) = self.instances[id].due {
                let only_resync = self.instances[id].only_resync;
                self.wake_at(id, due, now);
                self.instances[id].only_resync = only_resync;
            }
        }
    }

    pub fn handle_report(&mut self, id: Id, report: Report, now: Instant) {
        let instance = &mut self.instances[id];
        let (phase, since) = instance.running.take().expect("a report follows a job");
        self.running[lane_of(phase) as usize] -= 1;
        self.counted_syncs.retain(|&(_, other)| other != id);
        let dirty = std::mem::take(&mut instance.dirty);
        if phase != instance.phase {
            return self.wake(id);
        }
        if !matches!(report, Report::Cancelled | Report::Failed(_)) {
            instance.failures = 0;
            instance.last_error = None;
        }
        instance.only_resync = matches!(report, Report::Synced(Next::Resync));
        let due = match report {
            Report::Passed if phase == Phase::Waiting => {
                instance.was_admitted = true;
                return self.advance(id, Phase::Syncing);
            }
            Report::Passed if phase == Phase::Terminating => {
                return self.advance(id, Phase::CleaningUp);
            }
            Report::Passed => return self.finish(id, now),
            Report::Rejected(reason) => return self.end(id, Cause::Rejected(reason), None, now),
            Report::Synced(Next::Finish) => return self.end(id, Cause::Finished, None, now),
            Report::Synced(Next::After(delay)) => later(now, delay),
            Report::Synced(Next::Resync) => {
                self.resyncs.next(now, self.config.resync, &mut self.rng)
            }
            Report::Cancelled => now,
            Report::Failed(error) => {
                let backoff = self.config.backoff;
                instance.failures = backoff.count(instance.failures, now - since);
                instance.last_error = Some(error);
                let retry = later(now, jittered(backoff.delay(instance.failures), &mut self.rng));
                match instance.end {
                    // A failed `terminate` is retried no later than the end of the grace period,
                    // which is when it must kill the workload.
                    Some((_, deadline)) if phase == Phase::Terminating && deadline > since => {
                        retry.min(deadline)
                    }
                    _ => retry,
                }
            }
        };
        self.wake_at(id, if dirty { now } else { due }, now);
    }

    pub fn poll_job(&mut self, now: Instant) -> Option<Job<K, S>> {
        let id = self.next_runnable()?;
        self.lanes.remove(id);
        let instance = &mut self.instances[id];
        self.running[lane_of(instance.phase) as usize] += 1;
        instance.running = Some((instance.phase, now));
        if let Some(delay) = self.config.slow_after
            && instance.phase == Phase::Syncing
            && self.config.max_syncs < usize::MAX
        {
            self.counted_syncs.push_back((later(now, delay), id));
        }
        Some(Job {
            id,
            key: instance.key.clone(),
            phase: instance.phase,
            desired: instance.desired.clone(),
            failures: instance.failures,
            is_resync: instance.only_resync,
            end: instance.end.clone(),
        })
    }

    pub fn poll_effects(&mut self) -> impl Iterator<Item = Effect> + '_ {
        self.effects.drain(..)
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().into_iter().chain(self.counted_syncs.front()).map(|&(at, _)| at).min()
    }

    pub fn has_job(&self) -> bool {
        self.next_runnable().is_some()
    }

    fn next_runnable(&self) -> Option<Id> {
        let front = |lane: Lane, open: bool, limit: usize| {
            let counted = match (lane, self.config.slow_after) {
                (Lane::Sync, Some(_)) => self.counted_syncs.len(),
                _ => self.running[lane as usize],
            };
            self.lanes.front(lane).filter(|_| open && counted < limit)
        };
        let live = self.started && !self.stopping;
        front(Lane::Ending, self.started, self.config.max_terminations)
            .or_else(|| front(Lane::Admission, live, 1))
            .or_else(|| front(Lane::Sync, live && !self.gate_closed, self.config.max_syncs))
    }

    /// Asks for a step as soon as the instance can have one.
    fn wake(&mut self, id: Id) {
        let instance = &mut self.instances[id];
        instance.due = None;
        instance.only_resync = false;
        if instance.running.is_some() {
            instance.dirty = true;
        } else if instance.phase != Phase::Finished && !instance.waits_for_name {
            self.lanes.push(lane_of(instance.phase), id);
        }
    }

    fn wake_at(&mut self, id: Id, due: Instant, now: Instant) {
        if due <= now {
            return self.wake(id);
        }
        let instance = &mut self.instances[id];
        instance.due = Some(due);
        // If the instance already has an earlier timer, that one stays: `handle_timeout` re-arms it
        // for `due`. So a key that syncs often seldom touches `timers`.
        if instance.timer.is_none_or(|timer| timer > due) {
            if let Some(timer) = instance.timer.replace(due) {
                self.timers.remove(&(timer, id));
            }
            self.timers.insert((due, id));
        }
    }

    pub fn find(&self, key: &K) -> Option<Id> {
        self.index.get(key).copied()
    }

    pub fn find_unfinished(&self, key: &K) -> Option<Id> {
        self.find(key).filter(|&id| self.instances[id].phase != Phase::Finished)
    }

    fn ids(&self) -> Vec<Id> {
        self.instances.iter().map(|(id, _)| id).collect()
    }

    pub fn worker(&self, key: &K, now: Instant) -> Option<Worker<K, S>> {
        self.find(key).map(|id| self.instances[id].snapshot(now))
    }

    pub fn workers(&self, now: Instant) -> Vec<Worker<K, S>> {
        self.instances.iter().map(|(_, instance)| instance.snapshot(now)).collect()
    }

    pub fn admitted(&self, now: Instant) -> Vec<Worker<K, S>> {
        (self.instances.iter())
            .filter(|(_, instance)| instance.was_admitted && instance.phase <= Phase::Terminating)
            .map(|(_, instance)| instance.snapshot(now))
            .collect()
    }

    /// How many instances are in each phase, and how many wait in line for a step.
    pub fn counts(&self) -> ([usize; 5], usize) {
        (self.by_phase, self.lanes.len())
    }

    pub fn unfinished(&self) -> usize {
        self.index.len() - self.by_phase[Phase::Finished as usize]
    }

    pub fn ending(&self) -> usize {
        self.by_phase[Phase::Terminating as usize] + self.by_phase[Phase::CleaningUp as usize]
    }

    /// Shutdown has begun, and no step is running or ready to.
    pub fn is_drained(&self) -> bool {
        self.stopping && self.running == [0; 3] && !self.has_job()
    }
}

//! Drives the machine through random interleavings, beside a plain model of what was asked of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{Config, Effect, Id, Job, Machine, Report};
use crate::backoff::Backoff;
use crate::desired::{Change, Desired};
use crate::outcome::{Cause, Next, Reason};
use crate::status::Phase;

const KEYS: u8 = 6;
const RESYNC: Duration = Duration::from_secs(20);
const GRACE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));

#[derive(Clone, Copy, Debug, PartialEq)]
struct Spec {
    version: u8,
    deletion: Option<Duration>,
}

/// Keys 0 to 2 share a name.
fn name_of(key: u8) -> Option<Arc<str>> {
    (key < 3).then(|| "shared".into())
}

fn desired(key: u8, spec: Spec) -> Arc<Desired<Spec>> {
    Arc::new(Desired { spec, name: name_of(key), deletion: spec.deletion, grace: None })
}

/// What a handler would have seen of an instance, from its first step to its last.
struct Life {
    id: Id,
    holds_name: bool,
    /// The steps that it may be given next.
    allowed: &'static [Phase],
    running: Option<(Phase, Instant)>,
    cancelled: bool,
    end: Option<(Arc<Cause>, Instant)>,
    synced: Option<Spec>,
    failures: u32,
    /// When the next sync may begin at the earliest, and when it must be on offer.
    window: Option<(Instant, Instant)>,
}

struct World {
    rng: Rng,
    now: Instant,
    machine: Machine<u8, Spec>,
    sources: [BTreeMap<u8, Spec>; 2],
    reported: [bool; 2],
    lives: BTreeMap<u8, Life>,
    /// Keys with a trigger or a change that no step has answered yet.
    owed: BTreeSet<u8>,
    /// Wanted keys that ended by themselves, and so must stay finished.
    spent: BTreeSet<u8>,
    steps: [usize; 4],
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut machine = Machine::new(seed);
        let mut limit = || [1, 2, usize::MAX][rng.usize(..3)];
        let (max_syncs, max_terminations) = (limit(), limit());
        machine.config = Config {
            resync: RESYNC,
            backoff: BACKOFF,
            grace: GRACE,
            max_syncs,
            slow_after: None,
            max_terminations,
        };
        assert_eq!([machine.add_source(), machine.add_source()], [0, 1]);
        machine.handle_start();
        Self {
            rng,
            now: Instant::now(),
            machine,
            sources: Default::default(),
            reported: [false; 2],
            lives: BTreeMap::new(),
            owed: BTreeSet::new(),
            spent: BTreeSet::new(),
            steps: [0; 4],
        }
    }

    fn wanted(&self, key: u8) -> Option<Spec> {
        let listed = self.sources.iter().find_map(|source| source.get(&key));
        listed.copied().filter(|spec| spec.deletion.is_none())
    }

    fn phase(&self, key: u8) -> Option<Phase> {
        self.machine.worker(&key, self.now).map(|worker| worker.phase())
    }

    fn seconds(&mut self, below: u64) -> Duration {
        Duration::from_secs(self.rng.u64(..below))
    }

    fn spec(&mut self) -> Spec {
        let deletion = (self.rng.u8(..10) == 0).then(|| self.seconds(40));
        Spec { version: self.rng.u8(..3), deletion }
    }

    fn running(&self, phases: &[Phase]) -> usize {
        let steps = self.lives.values().filter_map(|life| life.running);
        steps.filter(|(phase, _)| phases.contains(phase)).count()
    }

    fn act(&mut self) {
        let (key, source) = (self.rng.u8(..KEYS), self.rng.usize(..2));
        match self.rng.u8(..100) {
            0..2 => {
                let keys = self.rng.choose_multiple(0..KEYS, 3);
                let items = keys.into_iter().map(|key| (key, self.spec())).collect();
                self.change(source, Change::Set(items));
            }
            2..8 => {
                let spec = self.spec();
                self.change(source, Change::Put(key, spec));
            }
            8..12 => {
                let grace = self.rng.bool().then(|| self.seconds(40));
                self.change(source, Change::Remove(key, grace));
            }
            12..22 => {
                assert_eq!(self.machine.handle_trigger(&key), self.phase(key).is_some());
                self.owed.insert(key);
            }
            22 => self.evict(key),
            23..25 => {
                let is_orphan = self.reported == [true; 2] && self.phase(key).is_none();
                assert_eq!(self.machine.handle_orphan(key, GRACE, self.now), is_orphan);
                assert!(!is_orphan || self.wanted(key).is_none(), "a wanted key has no worker");
            }
            25..28 => self.machine.gate_closed = self.rng.u8(..4) == 0,
            28..38 => {
                self.now += self.rng.u32(..8000) * Duration::from_millis(1);
                self.machine.handle_timeout(self.now);
            }
            38..62 => _ = self.start_step(),
            _ => {
                let running = self.lives.iter().filter(|(_, life)| life.running.is_some());
                if let Some(key) = self.rng.choice(running.map(|(&key, _)| key).collect::<Vec<_>>())
                {
                    self.end_step(key, true);
                }
            }
        }
        self.check();
    }

    fn change(&mut self, source: usize, change: Change<u8, Spec>) {
        let before: Vec<_> = (0..KEYS).map(|key| self.wanted(key)).collect();
        match &change {
            Change::Set(items) => {
                self.sources[source] = items.iter().copied().collect();
                self.reported[source] = true;
            }
            Change::Put(key, spec) => _ = self.sources[source].insert(*key, *spec),
            Change::Remove(key, _) => _ = self.sources[source].remove(key),
        }
        self.machine.handle_change(source, change.map(|&key, spec| desired(key, spec)), self.now);
        for (key, before) in (0..).zip(before) {
            if self.wanted(key) != before {
                self.owed.insert(key);
            }
            if self.wanted(key).is_none() {
                self.spent.remove(&key);
            }
        }
    }

    fn evict(&mut self, key: u8) {
        let Some(id) = self.machine.find_unfinished(&key) else { return };
        if self.phase(key) <= Some(Phase::Syncing) {
            self.spent.insert(key);
        }
        let grace = self.seconds(40);
        self.machine.handle_eviction(id, Reason::new("Test", ""), Some(grace), self.now);
        if self.phase(key) == Some(Phase::Terminating) {
            let deadline = self.machine.instances[id].end.as_ref().unwrap().1;
            assert!(deadline <= self.now + grace, "the eviction's grace period was ignored");
        }
    }

    fn start_step(&mut self) -> Option<u8> {
        let Job { id, key, phase, desired, failures, end, .. } = self.machine.poll_job(self.now)?;
        let key = *key;
        self.steps[phase as usize] += 1;
        let (wanted, was_owed) = (self.wanted(key), self.owed.remove(&key));
        let life = self.lives.entry(key).or_insert(Life {
            id,
            holds_name: desired.as_ref().is_some_and(|desired| desired.name.is_some()),
            allowed: &[Phase::Waiting, Phase::Terminating],
            running: None,
            cancelled: false,
            end: None,
            synced: None,
            failures: 0,
            window: None,
        });
        assert_eq!(life.id, id, "two instances of {key} overlap");
        assert!(life.running.replace((phase, self.now)).is_none(), "two steps of {key} overlap");
        assert!(life.allowed.contains(&phase), "{phase:?} is not among {:?}", life.allowed);
        let spec = desired.map(|desired| desired.spec);
        if phase <= Phase::Syncing {
            assert_eq!(spec, wanted, "{key} was not given its newest spec");
            assert!(!self.spent.contains(&key), "{key} started again");
        } else {
            let (cause, deadline) = end.expect("an ending has a cause");
            assert_eq!(spec.is_none(), *cause == Cause::Orphaned);
            let known = life.end.get_or_insert((cause.clone(), deadline));
            assert_eq!(*known, (cause, deadline), "the ending changed unannounced");
        }
        if phase == Phase::Syncing {
            assert!(!self.machine.gate_closed, "a sync passed a closed gate");
            assert_eq!(failures, life.failures);
            let is_early = life.window.take().is_some_and(|(earliest, _)| self.now < earliest);
            assert!(was_owed || !is_early, "{key} was synced early for no reason");
            life.synced = spec;
        }
        Some(key)
    }

    fn end_step(&mut self, key: u8, by_chance: bool) {
        let luck = if by_chance { self.rng.u8(..20) } else { u8::MAX };
        let (now, delay) = (self.now, self.seconds(30));
        let ends_by_itself = self.phase(key) <= Some(Phase::Syncing);
        let life = self.lives.get_mut(&key).unwrap();
        let (phase, since) = life.running.take().unwrap();
        let jittered = |delay: Duration| Some((now + delay, now + delay + delay / 4));
        let failures = std::mem::take(&mut life.failures);
        let (report, allowed): (_, &[_]) = match (phase, luck) {
            (Phase::Syncing, 10..) if life.cancelled => (Report::Cancelled, &[Phase::Terminating]),
            (Phase::Syncing, 0..4) => {
                life.failures = if now - since > BACKOFF.delay(99) { 1 } else { failures + 1 };
                life.window = jittered(BACKOFF.delay(life.failures));
                (Report::Failed("no".into()), life.allowed)
            }
            (Phase::Terminating, 0..4) => (Report::Failed("no".into()), &[Phase::Terminating]),
            (_, 0..4) => (Report::Failed("no".into()), life.allowed),
            (Phase::Waiting, 4) => {
                (Report::Rejected(Reason::new("Test", "")), &[Phase::Terminating])
            }
            (Phase::Waiting, _) => (Report::Passed, &[Phase::Syncing, Phase::Terminating]),
            (Phase::Syncing, 4) => (Report::Synced(Next::Finish), &[Phase::Terminating]),
            (Phase::Syncing, 5..10) => {
                life.window = Some((now + delay, now + delay));
                (Report::Synced(Next::After(delay)), life.allowed)
            }
            (Phase::Syncing, _) => {
                life.window = jittered(RESYNC);
                (Report::Synced(Next::Resync), life.allowed)
            }
            (Phase::Terminating, _) => (Report::Passed, &[Phase::CleaningUp]),
            _ => (Report::Passed, &[]),
        };
        if ends_by_itself && matches!(report, Report::Rejected(_) | Report::Synced(Next::Finish)) {
            self.spent.insert(key);
        }
        life.allowed = allowed;
        self.machine.handle_report(life.id, report, now);
    }

    fn check(&mut self) {
        for effect in self.machine.poll_effects() {
            let (Effect::Cancel(id) | Effect::Deadline(id, _) | Effect::Finished(id)) = effect;
            let Some((&key, life)) = self.lives.iter_mut().find(|(_, life)| life.id == id) else {
                continue;
            };
            match (effect, &mut life.end) {
                (Effect::Cancel(_), _) => {
                    assert!(matches!(life.running, Some((Phase::Syncing, _))));
                    life.cancelled = true;
                }
                (Effect::Deadline(_, new), Some((_, old))) => {
                    assert!(new < std::mem::replace(old, new), "the grace period grew");
                }
                (Effect::Deadline(..), None) => {}
                (Effect::Finished(_), _) => {
                    assert!(life.allowed.is_empty(), "{key} finished without cleaning up");
                    self.lives.remove(&key);
                }
            }
        }
        let config = &self.machine.config;
        let syncs = self.running(&[Phase::Syncing]);
        let endings = self.running(&[Phase::Terminating, Phase::CleaningUp]);
        assert!(syncs <= config.max_syncs && endings <= config.max_terminations);
        assert!(self.running(&[Phase::Waiting]) <= 1, "admissions overlap");
        assert!(
            self.lives.values().filter(|life| life.holds_name).count() <= 1,
            "a name is shared"
        );

        let could_sync =
            !self.machine.has_job() && !self.machine.gate_closed && syncs < config.max_syncs;
        for (&key, life) in &self.lives {
            let is_syncing = self.phase(key) == Some(Phase::Syncing);
            assert!(!is_syncing || self.wanted(key).is_some(), "{key} outlives its spec");
            if let Some((Phase::Syncing, _)) = life.running {
                assert_eq!(life.cancelled, !is_syncing, "termination must cancel a sync");
            } else if is_syncing && could_sync {
                assert!(!self.owed.contains(&key), "a trigger or update of {key} was lost");
                let (_, latest) = life.window.expect("a first sync is due at once");
                assert!(
                    self.machine.poll_timeout().is_some_and(|at| self.now < at && at <= latest)
                );
            }
        }
        if !self.machine.has_job() && endings < config.max_terminations {
            for worker in self.machine.workers(self.now) {
                let is_waiting = worker.running_for().is_none() && worker.failures() == 0;
                assert!(
                    !(worker.phase() == Phase::Terminating && is_waiting),
                    "termination starves"
                );
            }
        }
    }

    /// Lets every step succeed, with no new input, until all backoffs have passed.
    fn settle(&mut self) {
        self.machine.gate_closed = false;
        for _ in 0..3 {
            loop {
                let running = self.lives.iter().find(|(_, life)| life.running.is_some());
                let running = running.map(|(&key, _)| key);
                let Some(key) = running.or_else(|| self.start_step()) else { break };
                self.end_step(key, false);
                self.check();
            }
            self.now += RESYNC;
            self.machine.handle_timeout(self.now);
        }
    }

    fn assert_converged(&self) {
        let name_is_held = self.lives.values().any(|life| life.holds_name);
        for key in 0..KEYS {
            let is_listed = self.sources.iter().any(|source| source.contains_key(&key));
            match (self.wanted(key).filter(|_| !self.spent.contains(&key)), self.phase(key)) {
                (Some(_), Some(Phase::Waiting)) => assert!(name_of(key).is_some() && name_is_held),
                (Some(spec), phase) => {
                    assert_eq!(phase, Some(Phase::Syncing));
                    assert_eq!(self.lives[&key].synced, Some(spec));
                }
                (None, Some(phase)) => assert!(is_listed && phase == Phase::Finished),
                (None, None) => assert!(!is_listed),
            }
        }
    }
}

/// Names the seed of a failing run.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with seed {}", self.0);
        }
    }
}

#[test]
fn the_rules_hold_and_every_history_converges() {
    let seeds = std::env::var("SYNCLOOP_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    let mut steps = [0; 4];
    for seed in (0..seeds).map(Seed) {
        let mut world = World::new(seed.0);
        for _ in 0..2 {
            (0..400).for_each(|_| world.act());
            world.settle();
            world.assert_converged();
        }
        for source in 0..2 {
            world.change(source, Change::Set(Vec::new()));
            world.check();
        }
        world.settle();
        let machine = &world.machine;
        assert!(machine.index.is_empty() && machine.names.is_empty() && machine.timers.is_empty());
        assert_eq!((machine.counts(), machine.running), (([0; 5], 0), [0; 3]));
        steps = std::array::from_fn(|step| steps[step] + world.steps[step]);
    }
    assert!(steps.iter().all(|&count| count as u64 > 10 * seeds), "too few steps ran: {steps:?}");
}

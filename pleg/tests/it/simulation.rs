//! Random histories on a misbehaving runtime. `PLEG_SEEDS=10000` runs more of them.

use std::collections::{BTreeMap, BTreeSet};

use cri_api::Error;
use cri_api::v1::{ContainerEventResponse, ContainerState, PodSandboxState};
use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use pleg::{Event, EventKind, Options, Pleg, PodStatus, Subscription, Update};

use crate::support::{ms, pass};
use crate::world::{Fate, World};

const PODS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Created,
    Running,
    Ended,
}

/// The pod and stage of each sandbox and container.
type View = BTreeMap<String, (String, Stage)>;

fn stage(state: ContainerState) -> Stage {
    match state {
        ContainerState::Created => Stage::Created,
        ContainerState::Running => Stage::Running,
        _ => Stage::Ended,
    }
}

fn sandbox_stage(state: PodSandboxState) -> Stage {
    if state == PodSandboxState::Ready { Stage::Running } else { Stage::Ended }
}

fn truth(world: &World) -> View {
    let state = world.state();
    let uid = |sandbox: &str| state.sandboxes[sandbox].metadata().uid.clone();
    let sandboxes = state.sandboxes.iter().map(|(id, it)| (id, uid(id), sandbox_stage(it.state)));
    let containers = state.containers.iter().map(|(id, (of, it))| (id, uid(of), stage(it.state)));
    sandboxes.chain(containers).map(|(id, uid, stage)| (id.clone(), (uid, stage))).collect()
}

fn view_of(status: &PodStatus) -> View {
    let sandboxes = status.sandboxes.iter().map(|it| (&*it.id, sandbox_stage(it.status.state)));
    let containers = status.containers.iter().map(|it| (&*it.id, stage(it.state())));
    let entry = |(id, stage): (&str, _)| (id.to_owned(), (status.uid().to_string(), stage));
    sandboxes.chain(containers).map(entry).collect()
}

/// Every container exits with a code that follows from its id.
fn exit_code(id: &str) -> i32 {
    id.bytes().map(i32::from).sum::<i32>() % 200
}

/// Builds its view from updates alone, and checks each against the world.
struct Subscriber {
    updates: Subscription,
    /// The chance, in percent, that it reads at each step.
    diligence: u8,
    view: View,
    removed: BTreeSet<String>,
    lags: usize,
}

impl Subscriber {
    fn new(pleg: &Pleg, rng: &mut Rng) -> Self {
        let options = Options::new().replay(true).buffer(rng.choice([1, 4, 4096]).unwrap());
        Self {
            updates: pleg.subscribe(options),
            diligence: rng.choice([2, 30, 100]).unwrap(),
            view: View::new(),
            removed: BTreeSet::new(),
            lags: 0,
        }
    }

    fn read(&mut self, most: usize, world: &World) {
        for _ in 0..most {
            match self.updates.next().now_or_never().flatten() {
                Some(Update::Event(event)) => self.apply(&event, &truth(world)),
                Some(lagged) => {
                    self.lags += 1;
                    for status in lagged.pods() {
                        self.view.retain(|_, (uid, _)| **uid != **status.uid());
                        self.view.extend(view_of(status));
                    }
                }
                None => return,
            }
        }
    }

    fn apply(&mut self, event: &Event, truth: &View) {
        let id = event.subject.id();
        assert!(!self.removed.contains(id), "after its removal: {event}");
        let before = self.view.get(id).map(|(_, stage)| *stage);
        let actual = truth.get(id).map(|(_, stage)| *stage);
        if let Some(exit) = event.exit() {
            assert_eq!(exit.code, exit_code(id), "{event}");
        }
        let after = match event.kind {
            EventKind::Changed => Stage::Created,
            EventKind::Started => Stage::Running,
            EventKind::Died => Stage::Ended,
            _ => {
                assert_eq!((before, actual), (Some(Stage::Ended), None), "{event}");
                self.view.remove(id);
                self.removed.insert(id.into());
                return;
            }
        };
        assert!(before < Some(after), "a repeat, or out of order after {before:?}: {event}");
        assert!(actual.is_none_or(|actual| after <= actual), "it is {actual:?}: {event}");
        self.view.insert(id.into(), (event.pod().uid.to_string(), after));
    }
}

/// Makes one legal change. Even pods are labelled as by a kubelet.
fn change(world: &World, rng: &mut Rng, serial: usize) {
    let all = truth(world);
    let Some((id, (_, stage))) = rng.choice(&all).filter(|_| rng.u8(..10) > 0) else {
        let pod = rng.usize(..PODS);
        return world.sandbox(&format!("s{serial}"), &format!("p{pod}"), pod.is_multiple_of(2));
    };
    match (id.starts_with('s'), stage, rng.u8(..10)) {
        (true, Stage::Running, 0..7) => world.create(id, &format!("c{}.{serial}", serial % 3)),
        (true, Stage::Running, 7..9) => world.stop_sandbox(id),
        (true, ..) => world.remove_sandbox(id),
        (false, Stage::Created, 0..8) => world.start(id),
        (false, Stage::Created | Stage::Running, 0..9) => world.exit(id, exit_code(id)),
        (false, ..) => world.remove(id),
    }
}

/// Delivers, loses, delays and repeats hints. `late` holds those that may yet come.
fn relay_hints(world: &World, rng: &mut Rng, late: &mut Vec<ContainerEventResponse>) {
    for hint in world.take_hints() {
        let now = rng.u8(..10) < 7;
        let later = rng.u8(..10) < 3;
        world.send(now.then(|| hint.clone()));
        late.extend(later.then_some(hint));
    }
    if !late.is_empty() && rng.u8(..4) == 0 {
        world.send([late.swap_remove(rng.usize(..late.len()))]);
    }
    world.hold_hints();
}

fn misbehave(world: &World, mut rng: Rng) {
    let outage = rng.u8(..8) == 0;
    let trouble = rng.choice([0, 2, 20]).unwrap();
    let slowness = rng.choice([2, 50]).unwrap();
    world.script(move |_, _| match rng.u8(..100) {
        _ if outage => Fate::Fail(Error::unavailable("down")),
        roll if roll >= trouble => Fate::Delay(ms(rng.u64(..slowness)), ms(rng.u64(..slowness))),
        roll if roll % 4 == 0 => Fate::Hang,
        _ => Fate::Fail(Error::internal("injected")),
    });
    if outage {
        world.break_stream();
    }
}

/// Checks that `fresh` shows the pod no older than it was at the call. Returns whether it answered.
async fn check_fresh(pleg: Pleg, world: World, uid: String) -> bool {
    let before = truth(&world);
    let Ok(status) = pleg.cache().fresh(&uid).await else { return false };
    let seen = view_of(&status);
    let after = truth(&world);
    for (id, (_, stage)) in before.iter().filter(|(_, (of, _))| *of == uid) {
        match seen.get(id) {
            Some((_, seen)) => assert!(seen >= stage, "fresh gave an old state of {id}"),
            None => assert!(!after.contains_key(id), "fresh missed {id}"),
        }
    }
    let serial = |id: &String| id.rsplit(['s', '.']).next().unwrap().parse::<usize>().unwrap();
    let newest = before.keys().map(serial).max();
    for id in seen.keys().filter(|id| Some(serial(id)) <= newest) {
        assert!(before.contains_key(id), "fresh gave {id}, which had been removed");
    }
    true
}

/// Returns how many events, lags, failed inspections and answers to `fresh` there were.
async fn simulate(seed: u64) -> [usize; 4] {
    let mut rng = Rng::with_seed(seed);
    let world = if seed.is_multiple_of(4) { World::polling() } else { World::streaming() };
    let concurrency = rng.usize(1..5);
    let pleg = Pleg::builder(world.clone())
        .concurrency(concurrency)
        .relist_period(ms(200))
        .streaming_relist_period(ms(1000))
        .relist_timeout(ms(700))
        .inspection_timeout(ms(600))
        .max_backoff(ms(500))
        .spawn();
    let mut subscribers = vec![Subscriber::new(&pleg, &mut rng)];
    let mut late = Vec::new();
    let mut callers = Vec::new();
    for serial in 0..300 {
        match rng.u8(..100) {
            0..70 => change(&world, &mut rng, serial),
            70..75 => misbehave(&world, rng.fork()),
            75 => world.break_stream(),
            76 => subscribers.push(Subscriber::new(&pleg, &mut rng)),
            77..90 => {
                let uid = format!("p{}", rng.usize(..PODS));
                callers.push(tokio::spawn(check_fresh(pleg.clone(), world.clone(), uid)));
            }
            _ => pass(rng.u64(..500)).await,
        }
        relay_hints(&world, &mut rng, &mut late);
        if rng.bool() {
            pass(rng.u64(..20)).await;
        }
        for subscriber in &mut subscribers {
            if rng.u8(..100) < subscriber.diligence {
                subscriber.read(rng.usize(1..20), &world);
            }
        }
    }

    world.heal();
    pass(5000).await;
    world.send(late);
    pass(2000).await;
    let expected = truth(&world);
    let health = pleg.health();
    let stats = pleg.stats();
    for subscriber in &mut subscribers {
        subscriber.read(usize::MAX, &world);
        assert_eq!(subscriber.view, expected);
    }
    assert_eq!(
        pleg.cache().snapshot().iter().flat_map(|it| view_of(it)).collect::<View>(),
        expected
    );
    assert!(health.is_healthy() && health.stale.is_empty(), "{health}");
    assert!(health.streaming || !world.state().has_stream, "the stream was given up");
    assert!(world.state().most_in_flight <= concurrency);
    pass(3000).await;
    assert_eq!(pleg.stats().inspections, stats.inspections, "the engine has come to rest");

    let mut answers = 0;
    for caller in callers {
        assert!(caller.is_finished(), "fresh never returned");
        answers += usize::from(caller.await.unwrap());
    }
    let lags = subscribers.iter().map(|subscriber| subscriber.lags).sum();
    [stats.events as usize, lags, stats.inspection_failures as usize, answers]
}

#[test]
fn every_view_converges_through_legal_events() {
    let seeds = std::env::var("PLEG_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let mut totals = [0; 4];
    for seed in 0..seeds {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let run = std::panic::AssertUnwindSafe(simulate(seed)).catch_unwind();
        let counts = runtime.block_on(run).unwrap_or_else(|_| panic!("seed {seed} failed"));
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    assert!(totals.iter().all(|total| *total > seeds as usize), "too tame: {totals:?}");
}

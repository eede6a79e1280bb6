//! Random calls, cancellations and restarts, checked against a model of the contract.
//!
//! The model predicts the outcome of each whole call and the lists after it. A call that is cut
//! short must leave the lists as they were or as the model would have them, or somewhere between
//! for a stop or removal of a pod. With a failing backend and overlapping calls, only the
//! invariants are checked: states move forward, names are unique, and nothing leaks.

use std::collections::{BTreeMap, BTreeSet};

use cri_api::v1::{ContainerFilter, ContainerState as State, PodSandboxState};
use cri_api::{ErrorKind, Result};
use cri_server_kit::backend::Exit;
use fastrand::Rng;

use super::{Calls, Node, app, eventually, pod};

const PODS: u8 = 2;
const APPS: u8 = 2;

/// A pod and a container, by the numbers in their names.
type Key = (u8, u8);

#[derive(Clone, Copy, Debug)]
enum Call {
    Run(u8),
    StopPod(u8),
    RemovePod(u8),
    Create(Key),
    Start(Key),
    Stop(Key),
    Remove(Key),
}

impl Call {
    fn random(rng: &mut Rng) -> Self {
        let key = (rng.u8(..PODS), rng.u8(..APPS));
        match rng.u8(..20) {
            0..4 => Self::Run(key.0),
            4 => Self::StopPod(key.0),
            5..7 => Self::RemovePod(key.0),
            7..12 => Self::Create(key),
            12..17 => Self::Start(key),
            17..19 => Self::Stop(key),
            _ => Self::Remove(key),
        }
    }

    async fn make(self, node: &Node, ids: &Ids) -> Result<()> {
        let pod_id = |number| ids.pods.get(&number).map_or("unknown", String::as_str);
        let app_id = |key| ids.apps.get(&key).map_or("unknown", String::as_str);
        let shim = &node.shim;
        match self {
            Self::Run(number) => shim.run(pod(&number.to_string())).await.map(drop),
            Self::StopPod(number) => shim.stop_pod(pod_id(number)).await,
            Self::RemovePod(number) => shim.remove_pod(pod_id(number)).await,
            Self::Create(key) => {
                shim.create(pod_id(key.0), app(&key.1.to_string())).await.map(drop)
            }
            Self::Start(key) => shim.start(app_id(key)).await,
            Self::Stop(key) => shim.stop(app_id(key), 30).await,
            Self::Remove(key) => shim.remove(app_id(key)).await,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    /// Whether each is ready.
    pods: BTreeMap<u8, bool>,
    apps: BTreeMap<Key, State>,
}

impl Model {
    fn apply(&mut self, call: Call) -> Result<(), ErrorKind> {
        let require = |holds: bool| holds.then_some(()).ok_or(ErrorKind::FailedPrecondition);
        match call {
            Call::Run(number) => {
                require(!self.pods.contains_key(&number))?;
                self.pods.insert(number, true);
            }
            Call::StopPod(number) => {
                self.pods.entry(number).and_modify(|ready| *ready = false);
                (0..APPS).for_each(|app| self.end((number, app)));
            }
            Call::RemovePod(number) => {
                self.pods.remove(&number);
                self.apps.retain(|key, _| key.0 != number);
            }
            Call::Create(key) => {
                require(*self.pods.get(&key.0).ok_or(ErrorKind::NotFound)?)?;
                require(!self.apps.contains_key(&key))?;
                self.apps.insert(key, State::Created);
            }
            Call::Start(key) => {
                require(*self.apps.get(&key).ok_or(ErrorKind::NotFound)? == State::Created)?;
                require(self.pods[&key.0])?;
                self.apps.insert(key, State::Running);
            }
            Call::Stop(key) => self.end(key),
            Call::Remove(key) => _ = self.apps.remove(&key),
        }
        Ok(())
    }

    fn end(&mut self, key: Key) {
        if self.apps.get(&key) == Some(&State::Running) {
            self.apps.insert(key, State::Exited);
        }
    }

    /// Whether everything is at least as far through its life as in `from`, and no further than in `to`.
    fn is_between(&self, from: &Self, to: &Self) -> bool {
        fn between<K: Ord, V>(maps: [&BTreeMap<K, V>; 3], stage: fn(&V) -> u8) -> bool {
            maps.iter().flat_map(|map| map.keys()).all(|key| {
                let absent = if maps[0].contains_key(key) { u8::MAX } else { 0 };
                maps.map(|map| map.get(key).map_or(absent, stage)).is_sorted()
            })
        }
        between([&from.pods, &self.pods, &to.pods], |ready| 2 - u8::from(*ready))
            && between([&from.apps, &self.apps, &to.apps], stage)
    }
}

fn stage(state: &State) -> u8 {
    match state {
        State::Created => 1,
        State::Running => 2,
        _ => 3,
    }
}

#[derive(Default)]
struct Ids {
    pods: BTreeMap<u8, String>,
    apps: BTreeMap<Key, String>,
}

/// Lists everything, and checks that names are unique and every container has its sandbox.
async fn observe(node: &Node) -> (Model, Ids) {
    let (mut model, mut ids) = (Model::default(), Ids::default());
    for pod in node.shim.pods().await {
        let number = pod.metadata().name.parse().unwrap();
        assert_eq!(model.pods.insert(number, pod.state == PodSandboxState::Ready), None);
        ids.pods.insert(number, pod.id);
    }
    for app in node.shim.containers(ContainerFilter::new()).await {
        let pod = ids.pods.iter().find(|(_, id)| **id == app.pod_sandbox_id).expect("no sandbox");
        let key = (*pod.0, app.metadata().name.parse().unwrap());
        assert_eq!(model.apps.insert(key, app.state), None);
        ids.apps.insert(key, app.id);
    }
    (model, ids)
}

/// Gives a call a random head start, then drops it.
async fn cut_short<T>(call: impl Future<Output = T>, rng: &mut Rng) {
    let turns = 1_u32 << rng.u32(..9);
    let patience = async {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        _ = call => {}
        () = patience => {}
    }
}

async fn clean_up(node: &mut Node) {
    node.world.state().chaos = None;
    eventually(async || {
        node.shim.remove_all().await.unwrap();
        node.files("records").is_empty()
    })
    .await;
    node.assert_nothing_is_left();
    assert_eq!(node.world.state().violations, Vec::<String>::new());
    for number in 0..PODS {
        // Every name is free again.
        eventually(async || node.shim.run(pod(&number.to_string())).await.is_ok()).await;
    }
}

#[tokio::test]
async fn calls_exits_and_crashes_follow_the_model() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..12 {
        let (mut rng, mut node) = (Rng::with_seed(seed), Node::new().await);
        let (mut model, mut ids) = observe(&node).await;
        for step in 0..80 {
            let (call, before) = (Call::random(&mut rng), model.clone());
            let at = format!("seed {seed}, step {step}, {call:?} on {before:?}");
            match rng.u8(..10) {
                0..2 => {
                    let _ = model.apply(call);
                    cut_short(call.make(&node, &ids), &mut rng).await;
                    node.restart().await;
                    let found = observe(&node).await.0;
                    assert!(found.is_between(&before, &model), "{at}: {found:?}");
                    model = found;
                }
                2 => {
                    let key = (rng.u8(..PODS), rng.u8(..APPS));
                    ids.apps.get(&key).inspect(|id| node.world.end(id, Exit::code(0)));
                    model.end(key);
                    eventually(async || observe(&node).await.0 == model).await;
                }
                _ => {
                    let outcome = call.make(&node, &ids).await.map_err(|error| error.kind());
                    assert_eq!(outcome, model.apply(call), "{at}");
                    outcomes.insert(format!("{outcome:?}"));
                }
            }
            let found;
            (found, ids) = observe(&node).await;
            assert_eq!(found, model, "{at}");
            for (key, state) in &model.apps {
                let alive = node.world.has("process", &ids.apps[key]);
                assert_eq!(alive, *state == State::Running, "{at}");
            }
        }
        clean_up(&mut node).await;
    }
    assert_eq!(outcomes.len(), 3, "the calls met too few cases: {outcomes:?}");
}

#[tokio::test]
async fn overlapping_cancelled_and_failing_calls_leak_nothing() {
    for seed in 0..12 {
        let (mut rng, mut node) = (Rng::with_seed(seed), Node::new().await);
        node.world.state().chaos = Some(rng.fork());
        let mut furthest = BTreeMap::new();
        for step in 0..40 {
            let (model, ids) = observe(&node).await;
            for (key, state) in model.apps.iter().filter(|(_, state)| **state != State::Unknown) {
                let before = furthest.insert(ids.apps[key].clone(), stage(state));
                assert!(
                    before <= Some(stage(state)),
                    "seed {seed}, step {step}: back to {state:?}"
                );
            }
            let calls = (0..4).map(|_| (Call::random(&mut rng), rng.fork())).collect::<Vec<_>>();
            let (on, ids) = (&node, &ids);
            let calls = calls.into_iter().map(|(call, mut rng)| async move {
                match rng.bool() {
                    true => _ = call.make(on, ids).await,
                    false => cut_short(call.make(on, ids), &mut rng).await,
                }
            });
            futures::future::join_all(calls).await;
            if rng.u8(..6) == 0 {
                node.restart().await;
            }
        }
        clean_up(&mut node).await;
    }
}

//! The sync loop against kube-runtime.
//!
//! Every side has the same keys (kube's `ObjectRef`), reads triggers from the same kind of channel,
//! and calls a handler that only counts. The peer is its `applier`, which like our loop runs one
//! handler at a time for each key.
//!
//! - Throughput: trigger each of 10,000 keys, wait until all were handled, and repeat 50 times.
//! - Latency: from one trigger on an idle loop to the start of its handler.
//! - Memory: the growth of the resident set for 100,000 idle keys that each wait for a resync, with
//!   36-byte ids and empty specs. The peer's store of objects is not counted.
//! - Hung handlers: our latency with 1,000 syncs that never return, against ours with none.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cri_benches::dispatch::{Countdown, Name, names, start_ours};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{applier, watcher};
use tokio::time::sleep;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "syncloop-applier",
        peer: "kube-runtime's applier",
        needs_lab: false,
        figures: DISPATCH,
        measure: |trial| dispatch(trial).boxed_local(),
    },
    Benchmark {
        name: "syncloop-memory",
        peer: "kube-runtime's applier",
        needs_lab: false,
        figures: &[Figure {
            work: "Memory for each of 100,000 keys",
            unit: "B",
            target: Target::Under(1024.0),
        }],
        measure: |trial| memory(trial).boxed_local(),
    },
    Benchmark {
        name: "syncloop-hung",
        peer: "our loop with no hung handler",
        needs_lab: false,
        // The latency should not change. The target allows 10% for noise.
        figures: &[Figure {
            work: "Latency beside 1,000 hung handlers",
            unit: "µs",
            target: Target::AtMost(1.1),
        }],
        measure: |trial| beside_hung_handlers(trial).boxed_local(),
    },
];

const DISPATCH: &[Figure] = &[
    Figure { work: "Dispatch over 10,000 keys", unit: "thousand/s", target: Target::AtLeast(2.0) },
    Figure { work: "Trigger to handler, median", unit: "µs", target: Target::AtMost(1.0) },
    Figure {
        work: "Trigger to handler, 99th percentile", unit: "µs", target: Target::AtMost(1.0)
    },
];

/// Starts one side's loop. Like [`start_ours`], it handles every key once at the start.
type Start = fn(&[Name], UnboundedReceiver<Name>, Arc<Countdown>);

fn store_of(names: &[Name]) -> Store<ConfigMap> {
    let (store, mut writer) = reflector::store();
    writer.apply_watcher_event(&watcher::Event::Init);
    for name in names {
        let mut object = ConfigMap::default();
        object.metadata.name = Some(name.name.clone());
        writer.apply_watcher_event(&watcher::Event::InitApply(object));
    }
    writer.apply_watcher_event(&watcher::Event::InitDone);
    store
}

/// Every reconcile ends with `action`.
fn start_applier(
    store: Store<ConfigMap>,
    queue: impl Stream<Item = Name> + Send + 'static,
    action: Action,
    countdown: Arc<Countdown>,
) {
    let reconcile = move |_, countdown: Arc<Countdown>| {
        countdown.count();
        ready(Ok::<_, Infallible>(action.clone()))
    };
    let on_error = |_, _: &Infallible, _| Action::await_change();
    let queue = queue.map(Ok::<_, Infallible>);
    let results = applier(reconcile, on_error, countdown, store, queue, Config::default());
    tokio::spawn(results.for_each(|_| ready(())));
}

/// In microseconds, sorted.
async fn latencies(
    names: &[Name],
    triggers: &UnboundedSender<Name>,
    countdown: &Countdown,
) -> Vec<f64> {
    let mut samples = Vec::new();
    for name in names.iter().cloned() {
        sleep(Duration::from_millis(1)).await;
        samples.push(1e6 * countdown.time(1, || triggers.unbounded_send(name).unwrap()).await);
    }
    samples.sort_by(f64::total_cmp);
    samples
}

async fn dispatch(trial: Trial) -> Result<Vec<f64>> {
    let names = names(trial.size(10_000, 500));
    let rounds = trial.size(50, 3);
    let countdown = Arc::<Countdown>::default();
    let (triggers, receiver) = unbounded();
    let start: Start = match trial.side {
        Side::Ours => |names, triggers, countdown| {
            start_ours(names.iter().map(|name| (name.clone(), false)), triggers, countdown);
        },
        Side::Peer => |names, triggers, countdown| {
            let queue = stream::iter(names.to_vec()).chain(triggers);
            start_applier(store_of(names), queue, Action::await_change(), countdown);
        },
    };
    countdown.time(names.len(), || start(&names, receiver, countdown.clone())).await;
    let mut seconds = 0.0;
    for _ in 0..rounds {
        let round = names.clone().into_iter();
        let send = || round.for_each(|name| triggers.unbounded_send(name).unwrap());
        seconds += countdown.time(names.len(), send).await;
    }
    let samples = latencies(&names[..trial.size(500, 50)], &triggers, &countdown).await;
    let rate = (rounds * names.len()) as f64 / seconds / 1000.0;
    Ok(vec![rate, median(&samples), samples[samples.len() * 99 / 100]])
}

async fn beside_hung_handlers(trial: Trial) -> Result<Vec<f64>> {
    let responsive = trial.size(2000, 50);
    let names = names(responsive + 1000);
    let countdown = Arc::<Countdown>::default();
    let (triggers, receiver) = unbounded();
    let hangs = |place| place >= responsive && trial.side == Side::Ours;
    let keys = names.iter().enumerate().map(|(place, name)| (name.clone(), hangs(place)));
    countdown.time(names.len(), || start_ours(keys, receiver, countdown.clone())).await;
    Ok(vec![median(&latencies(&names[..responsive], &triggers, &countdown).await)])
}

async fn memory(trial: Trial) -> Result<Vec<f64>> {
    let count = trial.size(100_000, 20_000);
    let ids = (0..count).map(|number| format!("{number:036}"));
    let names: Vec<_> = ids.clone().map(|id| Name::new(&id)).collect();
    let store = store_of(&names);
    let countdown = Arc::<Countdown>::default();
    let start = || match trial.side {
        Side::Ours => {
            let keys = ids.map(|id| (Arc::<str>::from(id), false));
            start_ours(keys, unbounded().1, countdown.clone());
        }
        Side::Peer => {
            let queue = stream::iter(ids.map(|id| Name::new(&id))).chain(stream::pending());
            let resync = Action::requeue(Duration::from_secs(60));
            start_applier(store.clone(), queue, resync, countdown.clone());
        }
    };
    let before = resident_bytes()?;
    countdown.time(count, start).await;
    Ok(vec![(resident_bytes()? - before) / count as f64])
}

fn resident_bytes() -> Result<f64> {
    let kibibytes = procfs::process::Process::myself()?.status()?.vmrss.context("no VmRSS")?;
    Ok(kibibytes as f64 * 1024.0)
}

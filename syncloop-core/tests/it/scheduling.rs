use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::stream;
use syncloop_core::{Backoff, Handler, Outcome, Phase, Step, SyncLoop, Update};
use tokio::time::{sleep, timeout};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn updates_and_triggers_during_a_step_cause_exactly_one_more() {
    let (keys, triggers) = channel();
    let rig = Rig::start(Loop::new().trigger(triggers));
    let slow = |version| Spec { version, ..syncs(Does::Take(5)) };
    rig.put("a", slow(0)).await;
    for version in 1..=3 {
        assert_eq!(rig.put("a", slow(version)).await, NOTHING);
    }
    assert_eq!(rig.wait(5).await, ["sync a v3"]);
    ["a", "unknown", "a"].into_iter().for_each(|key| keys.send(key).unwrap());
    assert_eq!(rig.wait(30).await, ["sync a v3"]);
    assert_eq!(rig.put("a", slow(3)).await, NOTHING, "an equal spec is no update");
    rig.handle.trigger_all();
    assert_eq!(rig.log.take().await, ["sync a v3"]);
}

#[tokio::test(start_paused = true)]
async fn resyncs_are_jittered_and_asked_for_delays_are_not() {
    let rig = Rig::start(Loop::new().resync_every(secs(40)));
    rig.feed.send(Update::put("a", version(0)));
    sleep(secs(1000)).await;
    let gaps = rig.log.gaps();
    assert!(gaps.iter().all(|gap| (40..=50).contains(&gap.as_secs())), "{gaps:?}");
    assert!(gaps.len() >= 19 && gaps.iter().any(|gap| gap.as_secs() != gaps[0].as_secs()));

    rig.put("a", syncs(Does::ComeBackIn(100))).await;
    assert_eq!(rig.wait(99).await, NOTHING);
    assert_eq!(rig.wait(1).await, ["sync a v0"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_sync_that_nothing_asked_for_is_a_resync() {
    struct Tells(Log);
    impl Handler for Tells {
        type Key = Name;
        type Spec = u32;
        type State = ();
        type Error = String;

        async fn sync(&self, step: &Step<Self>, (): &mut ()) -> Result<Outcome, String> {
            self.0.push(if step.is_resync() { "resync" } else { "asked" });
            Ok(if *step.spec() == 0 { Outcome::done() } else { Outcome::after(secs(40)) })
        }
    }
    let log = Log::default();
    let mut sync_loop = SyncLoop::new().resync_every(secs(40));
    let feed = sync_loop.feed("test");
    let handle = sync_loop.handle();
    tokio::spawn(sync_loop.run(Tells(log.clone()), std::future::pending::<()>()));

    feed.send(Update::put("a", 0));
    sleep(secs(55)).await;
    assert_eq!(log.take().await, ["asked", "resync"]);
    handle.trigger(&"a");
    sleep(secs(55)).await;
    assert_eq!(log.take().await, ["asked", "resync"]);
    feed.send(Update::put("a", 1));
    sleep(secs(55)).await;
    assert_eq!(log.take().await, ["asked", "asked"]);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_until_a_success() {
    let rig =
        Rig::start(Loop::new().backoff(Backoff::new(secs(4), secs(16))).resync_every(secs(999)));
    rig.feed.send(Update::put("a", syncs(Does::Fail(4))));
    sleep(secs(10)).await;
    assert_eq!((rig.worker("a").failures(), rig.worker("a").last_error()), (2, Some("failure 2")));
    sleep(secs(100)).await;
    let gaps = rig.log.gaps();
    assert_eq!(gaps.len(), 4);
    for (gap, least) in gaps.into_iter().zip([4, 8, 16, 16]) {
        assert!((least..=least + least / 4).contains(&gap.as_secs()), "{gap:?} for {least}");
    }
    assert_eq!((rig.worker("a").failures(), rig.worker("a").last_error()), (0, None));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_method_is_that_keys_error() {
    let rig = Rig::new();
    rig.send(Update::set([
        ("read", Spec { read: Does::Panic, ..version(0) }),
        ("admit", Spec { admit: Does::Panic, ..version(0) }),
        ("sync", syncs(Does::Panic)),
        ("terminate", Spec { terminate: Does::Panic, ..syncs(Does::Finish) }),
        ("clean up", Spec { clean_up: Does::Panic, ..syncs(Does::Finish) }),
    ]))
    .await;
    for (key, phase, message) in [
        ("read", Phase::Waiting, "unreadable"),
        ("admit", Phase::Waiting, "undecided"),
        ("sync", Phase::Syncing, "panicked: as told"),
        ("terminate", Phase::Terminating, "panicked: as told"),
        ("clean up", Phase::CleaningUp, "panicked: as told"),
    ] {
        let worker = rig.worker(key);
        assert!(
            worker.phase() == phase && worker.last_error().unwrap().contains(message),
            "{worker:?}"
        );
    }
    assert_eq!(rig.put("sync", version(1)).await, ["sync sync v1"]);
    assert_eq!(rig.put("admit", version(1)).await, ["sync admit v1"]);
}

#[tokio::test(start_paused = true)]
async fn hung_syncs_fill_their_limit_but_cannot_starve_termination() {
    let rig = Rig::start(Loop::new().max_syncs(2).max_terminations(1));
    rig.put("x", terminates(Does::Take(5))).await;
    rig.put("y", version(0)).await;
    let hung = ["a", "b", "c"].map(|key| Update::put(key, syncs(Does::Hang)));
    hung.into_iter().for_each(|update| rig.feed.send(update));
    assert_eq!(rig.wait(10).await, ["sync a v0", "sync b v0"]);
    assert_eq!(rig.worker("a").running_for().unwrap().as_secs(), 10);
    assert_eq!(rig.remove("x").await, ["terminate x: removed, 30s"]);
    assert_eq!(rig.remove("y").await, NOTHING);
    assert_eq!(rig.wait(5).await.len(), 3);
    assert!(rig.remove("a").await.contains(&"sync c v0".into()));
}

#[tokio::test(start_paused = true)]
async fn a_closed_gate_holds_back_only_syncs() {
    let (open, gate) = channel();
    let rig = Rig::start(Loop::new().gate("runtime", gate).gate("other", stream::iter([true])));
    assert_eq!(rig.put("a", version(0)).await, NOTHING);
    open.send(true).unwrap();
    assert_eq!(rig.log.take().await, ["sync a v0"]);
    open.send(false).unwrap();
    settle().await;
    assert_eq!(rig.health()[..2], ["gate runtime: closed", "gate other: ok"]);
    rig.put("b", version(1)).await;
    assert_eq!(rig.put("b", version(2)).await, NOTHING);
    assert_eq!(rig.remove("a").await, ["terminate a: removed, 30s", "clean up a after 1"]);
    open.send(true).unwrap();
    assert_eq!(rig.log.take().await, ["sync b v2"]);
}

#[tokio::test(start_paused = true)]
async fn idle_keys_have_no_task() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let rig = Rig::new();
    rig.send(Update::set([])).await;
    let idle = tasks();
    let keys = (0..500).map(|key| (&*key.to_string().leak(), syncs(Does::Take(1))));
    assert_eq!(rig.send(Update::set(keys)).await.len(), 500, "keys run in parallel");
    rig.wait(1).await;
    assert_eq!(tasks(), idle);
}

#[tokio::test]
async fn input_and_steps_that_are_always_ready_leave_room_for_other_tasks() {
    let rig = Rig::start(Loop::new().trigger(stream::repeat("a")));
    rig.feed.send(Update::put("a", syncs(Does::ComeBackIn(0))));
    sleep(Duration::from_millis(10)).await;
    assert_eq!(rig.shut_down().await.0, Ok(()));
}

#[derive(Default)]
struct Counter {
    wanted: AtomicU32,
    seen: AtomicU32,
    in_step: AtomicBool,
    overlapped: AtomicBool,
}

struct Copier(Arc<[Counter; 8]>);

impl Handler for Copier {
    type Key = usize;
    type Spec = ();
    type State = ();
    type Error = String;

    async fn sync(&self, step: &Step<Self>, (): &mut ()) -> Result<Outcome, String> {
        let counter = &self.0[*step.key()];
        counter.overlapped.fetch_or(counter.in_step.swap(true, SeqCst), SeqCst);
        let wanted = counter.wanted.load(SeqCst);
        tokio::task::yield_now().await;
        counter.seen.store(wanted, SeqCst);
        counter.in_step.store(false, SeqCst);
        Ok(Outcome::done())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_trigger_is_lost_and_no_step_overlaps_across_threads() {
    let counters = Arc::new(<[Counter; 8]>::default());
    let keys = stream::iter([Update::set((0..8).map(|key| (key, ())))]);
    let sync_loop = SyncLoop::new().source("keys", keys).resync_every(Duration::MAX);
    let handle = sync_loop.handle();
    tokio::spawn(sync_loop.run(Copier(counters.clone()), std::future::pending::<()>()));
    handle.sources_ready().await.unwrap();
    let hammer = || {
        for key in (0..8).cycle().take(8 * 1000) {
            counters[key].wanted.fetch_add(1, SeqCst);
            assert!(handle.trigger(&key));
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(hammer)));
    let caught_up = async {
        while counters.iter().any(|counter| counter.seen.load(SeqCst) < 3000) {
            settle().await;
        }
    };
    timeout(secs(60), caught_up).await.expect("the last trigger was lost");
    assert!(counters.iter().all(|counter| !counter.overlapped.load(SeqCst)));
}

use futures_util::FutureExt;
use syncloop_core::{Cause, Grace, Phase, Reason, Update};
use tokio::time::{Instant, timeout};

use crate::rig::*;

fn pressure() -> Reason {
    Reason::new("Pressure", "low on memory")
}

#[tokio::test(start_paused = true)]
async fn admission_goes_in_order_and_sees_earlier_verdicts() {
    let rig = Rig::new();
    let weighs = |weight| Spec { weight, terminate: Does::Take(5), ..version(0) };
    let mut log =
        rig.send(Update::set([("a", weighs(6)), ("b", weighs(6)), ("c", weighs(4))])).await;
    log.sort();
    assert_eq!(log, ["sync a v0", "sync c v0", "terminate b: rejected (Full: 6 in use), 30s"]);
    assert_eq!(rig.wait(5).await, ["clean up b after 0"]);

    rig.remove("a").await;
    assert_eq!(rig.put("d", weighs(1)).await, ["terminate d: rejected (Full: 10 in use), 30s"]);
    rig.wait(5).await;
    assert_eq!(rig.put("b", weighs(2)).await, NOTHING, "a rejection is final");
    assert_eq!(rig.put("e", weighs(6)).await, ["sync e v0"]);
}

#[tokio::test(start_paused = true)]
async fn termination_cancels_a_sync_and_keeps_its_state() {
    let rig = Rig::new();
    rig.put("a", Spec { grace: Some(7), ..syncs(Does::Hang) }).await;
    assert_eq!(rig.remove("a").await, ["terminate a: removed, 7s", "clean up a after 1"]);
    assert!(rig.handle.workers().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_running_terminate_sees_the_grace_period_shrink_but_not_grow() {
    let rig = Rig::new();
    let deleted = |grace| Spec { deletion: Some(grace), ..terminates(Does::WaitOutGrace) };
    rig.put("a", version(0)).await;
    assert_eq!(rig.put("a", deleted(60)).await, ["terminate a: deleted, 60s"]);
    rig.put("a", deleted(10)).await;
    rig.put("a", deleted(300)).await;
    assert_eq!(rig.wait(9).await, NOTHING);
    assert_eq!(rig.wait(1).await, ["clean up a after 1"]);
    assert_eq!(rig.worker("a").phase(), Phase::Finished);
    assert_eq!(rig.remove("a").await, NOTHING);
    assert!(rig.handle.worker(&"a").is_none());
}

#[tokio::test(start_paused = true)]
async fn retries_get_the_rest_of_the_grace_period_and_one_comes_at_its_end() {
    let rig = Rig::start(Loop::new().backoff(syncloop_core::Backoff::new(secs(100), secs(100))));
    rig.put("a", terminates(Does::Fail(2))).await;
    assert_eq!(rig.send(Update::delete("a", secs(20))).await, ["terminate a: deleted, 20s"]);
    assert_eq!(rig.wait(20).await, ["terminate a: deleted, 0s"]);
    assert_eq!(rig.wait(99).await, NOTHING);
    assert_eq!(rig.wait(27).await, ["terminate a: deleted, 0s", "clean up a after 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_back_starts_anew_when_the_old_instance_is_done() {
    let rig = Rig::new();
    rig.put("a", Spec { clean_up: Does::Take(2), ..terminates(Does::Take(5)) }).await;
    rig.remove("a").await;
    assert_eq!(rig.put("a", version(1)).await, NOTHING);
    assert_eq!(rig.put("a", version(2)).await, NOTHING);
    assert_eq!(rig.wait(5).await, ["clean up a after 1"]);
    assert_eq!(rig.wait(2).await, ["sync a v2"]);
    assert_eq!(rig.remove("a").await[1], "clean up a after 1", "the state is new");
}

#[tokio::test(start_paused = true)]
async fn keys_with_one_name_take_turns_in_order() {
    let rig = Rig::new();
    let named = || Spec { name: Some("web"), ..terminates(Does::Take(5)) };
    let all = ["a", "b", "c", "d"].map(|key| (key, named()));
    assert_eq!(rig.send(Update::set(all)).await, ["sync a v0"]);
    assert_eq!(rig.worker("b").phase(), Phase::Waiting);
    assert_eq!(rig.remove("b").await, NOTHING);
    assert_eq!(rig.remove("a").await, ["terminate a: removed, 30s"]);
    assert_eq!(rig.wait(5).await, ["clean up a after 1", "sync c v0"]);
}

#[tokio::test(start_paused = true)]
async fn eviction_can_be_awaited_and_lasts_until_the_key_is_added_again() {
    let rig = Rig::new();
    rig.put("a", terminates(Does::WaitOutGrace)).await;
    let began = Instant::now();
    rig.handle.evict(&"a", pressure(), Some(secs(3))).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 3);
    let log = rig.log.take().await;
    assert_eq!(log, ["terminate a: evicted (Pressure: low on memory), 3s", "clean up a after 1"]);
    assert_eq!(rig.worker("a").cause(), Some(&Cause::Evicted(pressure())));
    assert_eq!(rig.put("a", version(1)).await, NOTHING);
    assert_eq!(rig.handle.evict(&"unknown", pressure(), None).now_or_never(), Some(Ok(())));
    rig.remove("a").await;
    assert_eq!(rig.put("a", version(1)).await, ["sync a v1"]);
}

#[tokio::test(start_paused = true)]
async fn a_spec_first_seen_while_being_deleted_is_only_terminated() {
    let rig = Rig::new();
    let log = rig.put("a", Spec { deletion: Some(4), ..version(0) }).await;
    assert_eq!(log, ["terminate a: deleted, 4s", "clean up a after 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_finished_when_its_sources_have_reported_and_its_workers_are_done() {
    let rig = Rig::new();
    assert!(timeout(secs(100), rig.handle.all_finished()).await.is_err());
    rig.send(Update::set([("a", Spec { clean_up: Does::Take(9), ..syncs(Does::Finish) })])).await;
    assert!(timeout(secs(8), rig.handle.all_finished()).await.is_err());
    timeout(secs(2), rig.handle.all_finished()).await.unwrap().unwrap();
    assert_eq!(rig.worker("a").cause(), Some(&Cause::Finished));
}

#[tokio::test(start_paused = true)]
async fn the_longest_delays_do_not_overflow() {
    let rig = Rig::new();
    let spec = Spec { grace: Some(u64::MAX), ..syncs(Does::ComeBackIn(u64::MAX)) };
    assert_eq!(rig.put("a", spec).await, ["sync a v0"]);
    assert_eq!(rig.remove("a").await[1], "clean up a after 1");
    assert!(timeout(secs(1000), Grace::fixed(secs(u64::MAX)).expired()).await.is_err());
    assert_eq!(
        syncloop_core::Backoff::new(secs(1), secs(u64::MAX)).delay(u32::MAX),
        secs(u64::MAX)
    );
}

//! Filters, replay, lag and the engine's lifetime.

use cri_api::labels;
use futures::StreamExt;
use pleg::{Cache, EventKind, Options, Pleg, Subscription, Update};

use crate::support::*;
use crate::world::World;

#[tokio::test(start_paused = true)]
async fn each_subscriber_gets_what_it_asked_for() {
    let world = with_app(World::polling());
    let (pleg, mut all) = settled(&world).await;
    let mut deaths = pleg.subscribe(Options::new().kinds([EventKind::Died]));
    let mut by_uid = pleg.subscribe(Options::new().pod_uid("q").namespace("ns"));
    let mut by_label = pleg.subscribe(Options::new().label(labels::POD_UID, "p"));
    let mut elsewhere = pleg.subscribe(Options::new().namespace("other").replay(true));
    world.exit("app", 0);
    world.pod("q");
    pass(PERIOD).await;
    assert_eq!(drain(&mut all), ["died app 0", "started q"]);
    assert_eq!(drain(&mut deaths), ["died app 0"]);
    assert_eq!(drain(&mut by_uid), ["started q"]);
    assert_eq!(drain(&mut by_label), ["died app 0"]);
    assert_eq!(drain(&mut elsewhere), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_replay_joins_the_live_events_whatever_the_buffer() {
    let world = with_app(World::polling());
    world.run("p", "init");
    world.exit("init", 0);
    world.create("p", "next");
    let (pleg, _events) = settled(&world).await;
    let mut late = pleg.subscribe(Options::new().replay(true).buffer(1));
    world.exit("app", 1);
    pass(PERIOD).await;
    let expected = ["started p", "started app", "died init 0", "changed next", "died app 1"];
    assert_eq!(drain(&mut late), expected);
}

#[tokio::test(start_paused = true)]
async fn a_lag_summary_stays_bounded_and_keeps_every_pod_the_subscriber_knew() {
    let world = with_app(World::streaming());
    let (pleg, _events) = settled(&world).await;
    let mut slow = pleg.subscribe(Options::new().buffer(3));
    for n in 0..100 {
        world.pod(&format!("brief-{n}"));
        pass(1).await;
        world.remove_sandbox(&format!("brief-{n}"));
        pass(1).await;
    }
    world.remove_sandbox("p");
    pass(1).await;

    let updates = updates(&mut slow);
    let [_, _, _, Update::Lagged(lagged)] = &updates[..] else { panic!("{updates:?}") };
    let uids: Vec<_> = lagged.pods.iter().map(|pod| pod.uid().as_str()).collect();
    assert_eq!((uids, lagged.omitted), (vec!["brief-1", "brief-2", "brief-3", "p"], 96));
    assert!(lagged.pods.iter().all(|pod| pod.is_absent()));

    world.pod("after");
    pass(1).await;
    assert_eq!(drain(&mut slow), ["started after"]);
    assert_eq!(pleg.stats().overflows, 1);
}

#[tokio::test(start_paused = true)]
async fn a_lag_summary_stays_bounded_when_arrivals_are_filtered_out() {
    let world = World::streaming();
    let (pleg, _events) = settled(&world).await;
    let mut slow = pleg.subscribe(Options::new().kinds([EventKind::Died]).buffer(3));
    for n in 0..100 {
        world.pod(&format!("brief-{n}"));
        pass(1).await;
        world.remove_sandbox(&format!("brief-{n}"));
        pass(1).await;
    }
    let updates = updates(&mut slow);
    let [_, _, _, Update::Lagged(lagged)] = &updates[..] else { panic!("{updates:?}") };
    assert_eq!((lagged.pods.len(), lagged.omitted), (3, 94));
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_subscriptions_after_what_they_hold() {
    let world = with_app(World::polling());
    let (pleg, events) = settled(&world).await;
    world.exit("app", 0);
    pass(PERIOD).await;
    pleg.shutdown();
    assert_eq!(events.count().await, 1);
    assert_eq!(pleg.subscribe(Options::new()).count().await, 0);
}

#[tokio::test(start_paused = true)]
async fn the_engine_stops_with_its_last_handle() {
    let world = World::polling();
    let (pleg, events) = settled(&world).await;
    drop(pleg);
    pass(PERIOD).await;
    assert!(!world.state().calls.is_empty());
    drop(events);
    world.state().calls.clear();
    pass(10 * PERIOD).await;
    assert!(world.state().calls.is_empty());
}

#[tokio::test]
async fn handles_and_futures_can_cross_threads() {
    fn shareable<T: Send + Sync + Unpin + 'static>() {}
    shareable::<(Pleg, Cache, Subscription, Update)>();
    let cache = Pleg::spawn(with_app(World::polling())).cache().clone();
    let read = async move { (cache.fresh("p").await, cache.fresh_snapshot().await) };
    let (one, all) = tokio::spawn(read).await.unwrap();
    assert_eq!([one.unwrap()], &all.unwrap()[..]);
}

//! What the runtime's event stream adds, and what it cannot break.

use cri_api::rpc::Rpc;
use cri_api::v1::{ContainerEventResponse, ContainerState};
use pleg::Pleg;

use crate::support::*;
use crate::world::{Fate, World};

fn full_relists(world: &World) -> usize {
    let state = world.state();
    state.calls.iter().filter(|call| call.1 == Rpc::ListContainers && call.2.is_empty()).count()
}

#[tokio::test(start_paused = true)]
async fn a_hint_relists_one_pod_at_once() {
    for labelled in [true, false] {
        let world = World::streaming();
        let (pleg, mut events) = settled(&world).await;
        assert!(pleg.health().streaming);
        world.sandbox("s", "p", labelled);
        world.run("s", "app");
        pass(1).await;
        world.exit("app", 137);
        pass(1).await;
        assert_eq!(drain(&mut events), ["started s", "started app", "died app 137"]);
        assert_eq!(full_relists(&world), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn relists_slow_down_only_while_there_is_a_stream() {
    for (world, expected) in [(World::streaming(), 6), (World::polling(), 60)] {
        let (_pleg, _events) = settled(&world).await;
        pass(500).await;
        world.state().calls.clear();
        pass(60_000).await;
        assert_eq!(full_relists(&world), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_stream_can_be_left_alone() {
    let world = World::streaming();
    let _pleg = Pleg::builder(world.clone()).event_stream(false).spawn();
    pass(120_000).await;
    assert_eq!(world.count(Rpc::GetContainerEvents), 0);
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_gains_a_stream_is_subscribed_to() {
    let world = World::polling();
    let (pleg, _events) = settled(&world).await;
    world.state().has_stream = true;
    pass(60_000).await;
    assert!(pleg.health().streaming);
    assert_eq!(world.count(Rpc::GetContainerEvents), 1);
}

#[tokio::test(start_paused = true)]
async fn a_life_between_two_lists_is_reported_once() {
    let world = World::streaming();
    let (pleg, mut events) = settled(&world).await;
    world.hold_hints();
    world.pod("p");
    world.run("p", "job");
    world.exit("job", 7);
    world.stop_sandbox("p");
    world.remove_sandbox("p");
    let hints = world.take_hints();

    world.send(hints.clone());
    pass(1).await;
    let life = ["started p", "started job", "died job 7", "removed job 7", "died p", "removed p"];
    assert_eq!(drain(&mut events), life);
    let status = pleg.cache().get("p").unwrap();
    assert_eq!(status.last_known("job").unwrap().exit().unwrap().code, 7);

    world.send(hints);
    pass(30_000).await;
    assert_eq!(drain(&mut events), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_hint_supplies_the_exit_code_of_a_container_removed_at_once() {
    let world = with_app(World::streaming());
    let (_pleg, mut events) = settled(&world).await;
    world.exit("app", 9);
    world.remove("app");
    pass(1).await;
    assert_eq!(drain(&mut events), ["died app 9", "removed app 9"]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_no_list_bears_out_changes_nothing() {
    let world = with_app(World::streaming());
    let (pleg, mut events) = settled(&world).await;
    world.exit("app", 1);
    world.edit("app", |status| status.state = ContainerState::Running);
    world.send([
        ContainerEventResponse::new(),
        ContainerEventResponse::new().with_container_id("x"),
    ]);
    pass(30_000).await;
    assert_eq!(drain(&mut events), NOTHING);
    assert_eq!(pleg.cache().get("p").unwrap().containers[0].state(), ContainerState::Running);
    assert_eq!(pleg.stats().inspections, 3, "the first, the hint's, and one second look");
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_comes_before_the_list_shows_it_is_not_taken_for_a_whole_life() {
    let world = with_app(World::streaming());
    let (_pleg, mut events) = settled(&world).await;
    world.run("p", "early");
    let hidden = world.state().containers.remove("early").unwrap();
    pass(100).await;
    world.state().containers.insert("early".into(), hidden);
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["started early"]);
}

#[tokio::test(start_paused = true)]
async fn history_from_before_the_engine_started_is_not_reported() {
    let world = with_app(World::streaming());
    world.hold_hints();
    world.run("p", "job");
    world.exit("job", 0);
    world.remove("job");
    let backlog = world.take_hints();
    let (_pleg, mut events) = settled(&world).await;
    let a_minute_ago = cri_api::time::now_nanos() - 60_000_000_000;
    world.send(backlog.into_iter().map(|hint| hint.with_created_at(a_minute_ago)));
    pass(30_000).await;
    assert_eq!(drain(&mut events), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_hint_older_than_every_tombstone_is_not_reported_again() {
    let world = World::streaming();
    world.pod("p");
    let (pleg, _) = settled(&world).await;
    let live_and_go = |id: &str| {
        world.create("p", id);
        world.exit(id, 0);
        world.remove(id);
    };
    world.hold_hints();
    live_and_go("job.0");
    let first = world.take_hints();
    world.send(first.clone());
    for attempt in 1..=16_500 {
        live_and_go(&format!("job.{attempt}"));
        if attempt % 100 == 0 {
            pass(1).await;
        }
    }
    assert_eq!(pleg.stats().events, 1 + 2 * 16_501);
    world.send(first);
    pass(30_000).await;
    assert_eq!(pleg.stats().events, 1 + 2 * 16_501);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_hangs_is_replaced() {
    let world = with_app(World::streaming());
    world.script(|rpc, _| if rpc == Rpc::GetContainerEvents { Fate::Hang } else { Fate::Answer });
    let (_pleg, mut events) = settled(&world).await;
    world.heal();
    pass(60_000).await;
    world.run("p", "found-by-relist");
    pass(11_000).await;
    assert_eq!(drain(&mut events), ["started found-by-relist"]);
    world.exit("app", 0);
    pass(1).await;
    assert_eq!(drain(&mut events), ["died app 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_waits_for_a_dead_runtime_is_not_called_open() {
    let world = World::streaming();
    world.script(|rpc, _| match rpc {
        Rpc::GetContainerEvents => Fate::Hang,
        _ => Fate::Fail(cri_api::Error::unavailable("down")),
    });
    let (pleg, _events) = settled(&world).await;
    assert!(!pleg.health().streaming);
}

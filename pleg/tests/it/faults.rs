//! Faults that the kubelet's PLEG has had.

use std::collections::BTreeSet;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::v1::ContainerState;
use cri_api::{Context, Error, ErrorKind, Result, RuntimeService, async_trait};
use futures::StreamExt;
use pleg::{Options, Pleg, Reachability, Update};
use tokio::time::Instant;

use crate::support::*;
use crate::world::{Fate, World};

fn with_pods(world: World, count: usize) -> World {
    for n in 0..count {
        world.pod(&format!("p{n}"));
        world.run(&format!("p{n}"), &format!("c{n}"));
    }
    world
}

fn stale(pleg: &Pleg) -> Vec<String> {
    pleg.health().stale.iter().map(|stale| stale.pod.uid.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn one_hung_pod_goes_stale_alone() {
    let world = with_pods(World::polling(), 3);
    let (pleg, mut events) = settled(&world).await;
    world.script(|_, id| if id == "c0" { Fate::Hang } else { Fate::Answer });
    world.exit("c0", 1);
    world.exit("c1", 2);
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["died c1 2"]);
    assert_eq!(pleg.cache().fresh("p1").await.unwrap().containers[0].exit().unwrap().code, 2);

    pass(600_000).await;
    assert!(pleg.health().is_healthy());
    assert_eq!(stale(&pleg), ["p0"]);
    assert_eq!(pleg.health().stale[0].error.kind(), ErrorKind::TimedOut);
    assert_eq!(world.state().most_in_flight_for["c0"], 1);

    world.heal();
    pass(21_000).await;
    assert_eq!(drain(&mut events), ["died c0 1"]);
    assert_eq!(stale(&pleg), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn hung_pods_leave_room_for_the_others() {
    let world = with_pods(World::polling(), 40);
    let (pleg, mut events) = settled(&world).await;
    world.script(|_, id| if id.starts_with('c') && id != "c0" { Fate::Hang } else { Fate::Answer });
    (1..40).for_each(|n| world.exit(&format!("c{n}"), 1));
    pass(60_000).await;
    assert_eq!(stale(&pleg).len(), 39);
    world.exit("c0", 0);
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["died c0 0"]);
}

#[tokio::test(start_paused = true)]
async fn hung_containers_do_not_hide_their_siblings_death() {
    let world = World::polling();
    world.pod("p");
    let ids = ["a-hung", "b-hung", "c"];
    ids.iter().for_each(|id| world.run("p", id));
    let (_pleg, mut events) = settled(&world).await;
    world.script(|_, id| if id.ends_with("hung") { Fate::Hang } else { Fate::Answer });
    ids.iter().for_each(|id| world.exit(id, 4));
    pass(35_000).await;
    assert_eq!(drain(&mut events), ["died c 4"]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_pod_is_retried_with_growing_pauses() {
    let world = with_app(World::streaming());
    let (_pleg, _events) = settled(&world).await;
    world.script(
        |_, id| if id == "app" { Fate::Fail(Error::internal("bad")) } else { Fate::Answer },
    );
    world.exit("app", 1);
    pass(35_000).await;
    let state = world.state();
    let times: Vec<_> = state.calls.iter().filter(|call| call.2 == "app").map(|it| it.0).collect();
    let pauses: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
    assert_eq!(pauses, [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn a_node_full_of_dead_containers_is_inspected_concurrently() {
    let world = World::polling();
    for pod in 0..200 {
        world.pod(&format!("p{pod}"));
        for attempt in 0..10 {
            world.create(&format!("p{pod}"), &format!("c{pod}.{attempt}"));
            world.exit(&format!("c{pod}.{attempt}"), 1);
        }
    }
    world.script(|rpc, _| match rpc {
        Rpc::ContainerStatus | Rpc::PodSandboxStatus => Fate::Delay(ms(100), ms(0)),
        _ => Fate::Answer,
    });
    let pleg = Pleg::spawn(world.clone());
    pass(1150).await;
    assert_eq!(pleg.cache().snapshot().len(), 16, "the first pods are usable already");
    let asked = Instant::now();
    assert_eq!(pleg.cache().fresh("p99").await.unwrap().containers.len(), 10);
    assert!(asked.elapsed() < ms(2200), "a caller goes ahead of the backlog");
    while pleg.stats().backlog > 0 {
        assert!(pleg.health().is_healthy() && stale(&pleg).is_empty());
        pass(500).await;
    }
    assert_eq!((pleg.cache().snapshot().len(), world.state().most_in_flight), (200, 16));
    assert_eq!(world.count(Rpc::ContainerStatus), 2000);
}

#[tokio::test(start_paused = true)]
async fn a_pod_too_large_for_one_deadline_is_read_in_several() {
    let world = World::polling();
    world.pod("p");
    (0..300).for_each(|attempt| world.run("p", &format!("c.{attempt}")));
    world.script(|_, _| Fate::Delay(ms(99), ms(0)));
    let pleg = Pleg::spawn(world);
    pass(40_000).await;
    assert_eq!(pleg.cache().get("p").unwrap().containers.len(), 300);
    assert_eq!((pleg.stats().events, stale(&pleg).len()), (301, 0));
}

#[tokio::test(start_paused = true)]
async fn a_paused_consumer_stalls_nothing_and_catches_up() {
    let world = with_app(World::polling());
    let (pleg, mut attentive) = settled(&world).await;
    let mut paused = pleg.subscribe(Options::new().buffer(8));
    for attempt in 1..=300 {
        world.run("p", &format!("job.{attempt}"));
        pass(PERIOD).await;
        world.remove(&format!("job.{attempt}"));
        assert_eq!(drain(&mut attentive).last().unwrap(), &format!("started job.{attempt}"));
    }
    assert!(pleg.health().is_healthy());
    let updates = updates(&mut paused);
    assert!(updates.len() <= 9);
    let Some(Update::Lagged(lagged)) = updates.last() else { panic!("no lag signal") };
    assert_eq!(lagged.pods, pleg.cache().snapshot());
}

#[tokio::test(start_paused = true)]
async fn an_overflow_drops_no_pod() {
    let world = with_pods(World::polling(), 50);
    let (pleg, _events) = settled(&world).await;
    let triggers = pleg.subscribe(Options::new().buffer(2)).pod_uids();
    (0..50).for_each(|n| world.exit(&format!("c{n}"), 1));
    pass(PERIOD).await;
    pleg.shutdown();
    assert_eq!(triggers.collect::<BTreeSet<_>>().await.len(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_container_caught_before_its_failed_start_is_fresh_as_exited() {
    let world = World::polling();
    world.pod("p");
    world.create("p", "once");
    let (pleg, _events) = settled(&world).await;
    world.exit("once", 128);
    assert_eq!(pleg.cache().fresh("p").await.unwrap().containers[0].exit().unwrap().code, 128);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_vanishes_between_list_and_status_fails_nothing() {
    let world = with_app(World::polling());
    let (pleg, mut events) = settled(&world).await;
    world.exit("app", 0);
    world.run("p", "other");
    world.script(|_, id| if id == "app" { Fate::Delay(ms(10), ms(0)) } else { Fate::Answer });
    let collect = async {
        pass(5).await;
        world.remove("app");
    };
    let (status, ()) = tokio::join!(pleg.cache().fresh("p"), collect);
    assert_eq!(status.unwrap().containers.len(), 1);
    assert_eq!(drain(&mut events), ["died app", "removed app", "started other"]);
    assert_eq!(pleg.stats().inspection_failures, 0);
}

#[tokio::test(start_paused = true)]
async fn not_found_is_skipped_and_other_errors_are_retried() {
    for (kind, failures) in [(ErrorKind::NotFound, 0), (ErrorKind::Unknown, 1)] {
        let world = with_app(World::polling());
        let (pleg, mut events) = settled(&world).await;
        let mut error = Some(Error::new(kind, "no such container"));
        world.script(move |_, id| error.take_if(|_| id == "app").map_or(Fate::Answer, Fate::Fail));
        world.exit("app", 6);
        pass(2 * PERIOD).await;
        assert_eq!(drain(&mut events), ["died app 6"]);
        assert_eq!(pleg.stats().inspection_failures, failures);
    }
}

#[tokio::test(start_paused = true)]
async fn the_newest_container_is_the_highest_attempt_when_the_clock_steps_back() {
    let world = with_app(World::polling());
    world.exit("app", 1);
    world.run("p", "app.1");
    world.edit("app.1", |status| status.created_at = -40_000_000_000);
    let (pleg, _events) = settled(&world).await;
    assert_eq!(pleg.cache().fresh("p").await.unwrap().container("app").unwrap().attempt(), 1);
    world.remove("app.1");
    assert_eq!(pleg.cache().fresh("p").await.unwrap().last_known("app").unwrap().attempt(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_exit_code_survives_removal_before_anyone_has_read_it() {
    let world = with_app(World::polling());
    let (pleg, _events) = settled(&world).await;
    world.exit("app", 1);
    pass(PERIOD).await;
    world.remove("app");
    let status = pleg.cache().fresh("p").await.unwrap();
    assert_eq!(status.container("app"), None);
    assert_eq!(status.last_known("app").unwrap().exit().unwrap().code, 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_hint_never_replaces_newer_state() {
    let world = World::streaming();
    world.pod("p");
    let (pleg, mut events) = settled(&world).await;
    world.hold_hints();
    world.run("p", "app");
    let state = async || pleg.cache().fresh("p").await.unwrap().containers[0].state();
    assert_eq!(state().await, ContainerState::Running);
    let created = world.take_hints().remove(0);
    world.send([created]);
    pass(1).await;
    assert_eq!(pleg.cache().get("p").unwrap().containers[0].state(), ContainerState::Running);
    assert_eq!(state().await, ContainerState::Running);
    assert_eq!(drain(&mut events), ["started app"]);
}

#[tokio::test(start_paused = true)]
async fn fresh_needs_no_timer_after_the_last_event_has_come() {
    let world = with_app(World::streaming());
    let pleg = Pleg::builder(world.clone()).relist_period(ms(300_000)).spawn();
    pass(1000).await;
    world.exit("app", 0);
    world.stop_sandbox("p");
    pass(1).await;
    let began = Instant::now();
    assert!(!pleg.cache().fresh("p").await.unwrap().sandboxes[0].is_ready());
    world.remove_sandbox("p");
    for _ in 0..2 {
        assert!(pleg.cache().fresh("p").await.unwrap().is_absent());
    }
    assert_eq!(began.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn short_restarts_never_disable_the_stream() {
    let world = with_app(World::streaming());
    let (pleg, mut events) = settled(&world).await;
    for restart in 0..10 {
        world.state().calls.clear();
        world.script(|_, _| Fate::Fail(Error::unavailable("connection refused")));
        world.break_stream();
        if restart == 4 {
            world.exit("app", 137);
        }
        pass(400).await;
        assert!(matches!(pleg.health().runtime, Reachability::Unreachable(_)));
        assert!((1..=3).contains(&world.count(Rpc::GetContainerEvents)), "retries are spaced");
        world.heal();
        pass(2000).await;
        assert!(pleg.health().streaming && pleg.health().is_healthy());
    }
    assert_eq!(drain(&mut events), ["died app 137"]);
}

#[tokio::test(start_paused = true)]
async fn a_swallowed_hint_is_made_up_for_and_relists_speed_up() {
    let world = with_pods(World::streaming(), 2);
    let (_pleg, mut events) = settled(&world).await;
    world.hold_hints();
    world.exit("c0", 1);
    pass(10_000).await;
    assert_eq!(drain(&mut events), ["died c0 1"]);
    world.exit("c1", 1);
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["died c1 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_list_never_yields_removals() {
    for failing in [Rpc::ListContainers, Rpc::ListPodSandbox] {
        let world = with_app(World::polling());
        let (pleg, mut events) = settled(&world).await;
        let error = Error::new(ErrorKind::TooLarge, "20 MiB");
        world.script(
            move |rpc, _| if rpc == failing { Fate::Fail(error.clone()) } else { Fate::Answer },
        );
        assert!(pleg.cache().fresh("p").await.is_err());
        pass(30_000).await;
        let Reachability::Unreachable(error) = pleg.health().runtime else { panic!("healthy") };
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        world.heal();
        pass(PERIOD).await;
        assert_eq!(drain(&mut events), NOTHING);
        assert_eq!(stale(&pleg), NOTHING, "recovery cuts the backoff short");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_an_embedded_runtime_is_one_pods_error() {
    struct Panicky(World);
    #[async_trait]
    impl RuntimeService for Panicky {
        async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
            assert_ne!(request.container_id(), Some("c0"));
            self.0.runtime_fallback(cx, request).await
        }
    }
    let pleg = Pleg::spawn(Panicky(with_pods(World::polling(), 2)));
    assert_eq!(pleg.cache().fresh("p0").await.unwrap_err().kind(), ErrorKind::Internal);
    assert_eq!(pleg.cache().fresh("p1").await.unwrap().containers.len(), 1);
}

//! Events from relisting alone.

use cri_api::rpc::Rpc;
use cri_api::v1::ContainerState;
use cri_api::{Error, labels};
use futures::StreamExt;
use pleg::{Options, Pleg, Subject, Update};

use crate::support::*;
use crate::world::{Fate, World};

#[tokio::test(start_paused = true)]
async fn a_whole_life_is_reported_in_order() {
    let world = World::polling();
    let (_pleg, mut events) = settled(&world).await;
    world.pod("p");
    world.create("p", "app");
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["started p", "changed app"]);
    world.start("app");
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["started app"]);
    world.exit("app", 3);
    world.run("p", "app.1");
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["died app 3", "started app.1"]);
    world.remove_sandbox("p");
    pass(PERIOD).await;
    let end = ["removed app 3", "died app.1", "removed app.1", "died p", "removed p"];
    assert_eq!(drain(&mut events), end);
}

#[tokio::test(start_paused = true)]
async fn a_death_names_its_pod_and_finds_the_cache_updated() {
    let world = with_app(World::polling());
    let (pleg, mut events) = settled(&world).await;
    world.exit("app", 137);
    let Some(Update::Event(event)) = events.next().await else { panic!("no event") };
    assert_eq!(
        event.to_string(),
        "died container app pod=ns/p uid=p name=app exit=137 reason=Error"
    );
    assert_eq!(event.container().unwrap().sandbox_id.as_str(), "p");
    assert_eq!(pleg.cache().get("p").unwrap(), event.status);
}

#[tokio::test(start_paused = true)]
async fn a_name_cannot_break_an_events_line() {
    let world = World::polling();
    world.sandbox("s", "two\nlines", false);
    let mut events = Pleg::spawn(world).subscribe(Options::new());
    let Some(Update::Event(event)) = events.next().await else { panic!("no event") };
    assert_eq!(event.to_string(), r"started sandbox s pod=ns/two\nlines uid=two\nlines");
}

#[tokio::test(start_paused = true)]
async fn a_replaced_sandbox_ends_before_its_successor_starts() {
    let world = with_app(World::polling());
    let (_pleg, mut events) = settled(&world).await;
    world.exit("app", 137);
    world.stop_sandbox("p");
    world.sandbox("next", "p", true);
    world.run("next", "app.1");
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["died app 137", "died p", "started next", "started app.1"]);
}

#[tokio::test(start_paused = true)]
async fn pods_that_no_kubelet_made_are_grouped_by_sandbox() {
    let world = World::polling();
    world.sandbox("s1", "", false);
    world.sandbox("s2", "", false);
    world.sandbox("s3", "uid", false);
    world.run("s1", "a");
    world.run("s2", "b");
    world.run("s3", "c");
    // Two containers whose sandboxes the runtime has lost.
    world.run("lost", "d");
    world.run("also-lost", "e");
    world.edit("e", |status| drop(status.labels.insert(labels::POD_UID.into(), "uid".into())));

    let (pleg, mut events) = settled(&world).await;
    let pods = pleg.cache().snapshot();
    let members = pods.iter().map(|pod| {
        (pod.uid().as_str(), pod.containers.iter().map(|it| it.name()).collect::<String>())
    });
    let expected = [("lost", "d"), ("s1", "a"), ("s2", "b"), ("uid", "ec")];
    assert_eq!(members.collect::<Vec<_>>(), expected.map(|(uid, names)| (uid, names.to_owned())));
    world.exit("d", 1);
    pass(PERIOD).await;
    assert_eq!(drain(&mut events), ["died d 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_and_a_container_may_share_an_id() {
    let world = World::polling();
    world.pod("p");
    world.run("p", "p");
    let (_pleg, mut events) = settled(&world).await;
    world.exit("p", 0);
    pass(PERIOD).await;
    let [Update::Event(event)] = &updates(&mut events)[..] else { panic!("not one event") };
    assert!(matches!(event.subject, Subject::Container(_)));
}

#[tokio::test(start_paused = true)]
async fn only_what_changed_is_inspected() {
    let world = with_app(World::polling());
    world.run("p", "sidecar");
    world.pod("other");
    let (_pleg, _events) = settled(&world).await;
    pass(5 * PERIOD).await;
    world.exit("app", 0);
    pass(5 * PERIOD).await;
    let state = world.state();
    let named = state.calls.iter().filter(|call| !call.2.is_empty());
    assert_eq!(
        named.map(|call| (call.1, &*call.2)).collect::<Vec<_>>(),
        [(Rpc::ContainerStatus, "app")]
    );
}

#[tokio::test(start_paused = true)]
async fn a_container_that_the_runtime_loses_and_finds_is_not_reported_dead() {
    let world = with_app(World::polling());
    let (_pleg, mut events) = settled(&world).await;
    for state in [ContainerState::Unknown, ContainerState::Running] {
        world.edit("app", |status| status.state = state);
        pass(PERIOD).await;
    }
    assert_eq!(drain(&mut events), ["changed app", "started app"]);
}

#[tokio::test(start_paused = true)]
async fn health_tells_an_unreachable_runtime_from_stale_pods() {
    let world = with_app(World::polling());
    let pleg = Pleg::spawn(world.clone());
    let mut health = pleg.watch_health().map(|health| health.to_string());
    assert_eq!(health.next().await.unwrap(), "runtime not listed yet");
    assert_eq!(health.next().await.unwrap(), "healthy, polling");
    pass(10).await;

    world.script(|_, _| Fate::Hang);
    assert_eq!(health.next().await.unwrap(), "runtime unreachable: the relist timed out");
    world.script(
        |_, id| if id == "app" { Fate::Fail(Error::internal("bad")) } else { Fate::Answer },
    );
    assert_eq!(health.next().await.unwrap(), "healthy, polling");
    world.exit("app", 1);
    assert_eq!(health.next().await.unwrap(), "healthy, polling; 1 pod is stale");
    world.heal();
    assert_eq!(health.next().await.unwrap(), "healthy, polling");

    pleg.shutdown();
    assert_eq!(health.next().await.unwrap(), "runtime unreachable: the PLEG has stopped");
    assert_eq!(health.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn stats_measure_relists_and_lag() {
    let world = with_app(World::polling());
    let (pleg, mut events) = settled(&world).await;
    world.script(|_, _| Fate::Delay(ms(30), ms(0)));
    world.exit("app", 0);
    events.next().await;
    let stats = pleg.stats();
    assert_eq!((stats.last_relist, stats.last_lag, stats.max_lag), (ms(60), ms(90), ms(90)));
    assert_eq!((stats.since_relist, stats.events, stats.inspections), (Some(ms(30)), 3, 2));
}

//! Reading statuses.

use std::net::IpAddr;

use cri_api::rpc::Rpc;
use cri_api::v1::{ContainerResources, ContainerState};
use cri_api::{Error, ErrorKind};
use futures::future::join_all;
use pleg::Pleg;
use tokio::time::{Instant, timeout};

use crate::support::*;
use crate::world::{Fate, World};

#[tokio::test(start_paused = true)]
async fn fresh_finds_what_nothing_announced_without_waiting() {
    let world = World::polling();
    let (pleg, _events) = settled(&world).await;
    let began = Instant::now();
    for (uid, labelled) in [("kubelet", true), ("crictl", false)] {
        assert!(pleg.cache().fresh(uid).await.unwrap().is_absent());
        for count in 1..=2 {
            let id = format!("{uid}-{count}");
            world.sandbox(&id, uid, labelled);
            world.run(&id, &format!("{id}-app"));
            let status = pleg.cache().fresh(uid).await.unwrap();
            assert_eq!((status.sandboxes.len(), status.containers.len()), (count, count));
        }
    }
    assert_eq!(began.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_new_pod_is_found_by_its_label_with_no_relist() {
    let world = World::polling();
    let (pleg, mut events) = settled(&world).await;
    pass(100).await;
    let relists = pleg.stats().relists;
    assert!(pleg.cache().fresh_by_label("p").await.unwrap().is_absent());
    assert!(pleg.cache().get("p").is_none());
    world.sandbox("p", "p", true);
    world.run("p", "app");
    let status = pleg.cache().fresh_by_label("p").await.unwrap();
    assert_eq!((status.sandboxes.len(), status.containers.len()), (1, 1));
    assert!(status.pod.labels.contains_key(cri_api::labels::POD_UID), "{:?}", status.pod);
    assert_ne!(drain(&mut events), NOTHING);
    assert_eq!(pleg.stats().relists, relists);
}

#[tokio::test(start_paused = true)]
async fn fresh_is_not_answered_by_an_inspection_that_had_begun() {
    let world = with_app(World::streaming());
    let (pleg, _events) = settled(&world).await;
    world.script(|_, _| Fate::Delay(ms(0), ms(10)));
    world.hold_hints();
    let later = async {
        pass(35).await;
        world.exit("app", 1);
        pleg.cache().fresh("p").await
    };
    let (first, second) = tokio::join!(pleg.cache().fresh("p"), later);
    assert_eq!(first.unwrap().containers[0].state(), ContainerState::Running);
    assert_eq!(second.unwrap().containers[0].state(), ContainerState::Exited);
}

#[tokio::test(start_paused = true)]
async fn fresh_finds_a_sandbox_made_while_the_last_one_was_being_found_gone() {
    let world = with_app(World::polling());
    let (pleg, _events) = settled(&world).await;
    world.script(|_, _| Fate::Delay(ms(0), ms(10)));
    world.remove_sandbox("p");
    let later = async {
        pass(5).await;
        world.sandbox("next", "p", true);
        pleg.cache().fresh("p").await
    };
    let (first, second) = tokio::join!(pleg.cache().fresh("p"), later);
    assert!(first.unwrap().is_absent());
    assert_eq!(second.unwrap().sandboxes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_share_the_work() {
    let world = with_app(World::streaming());
    let (pleg, _events) = settled(&world).await;
    let uids = (0..200).map(|n| if n % 2 == 0 { "p".to_owned() } else { format!("new-{n}") });
    assert!(join_all(uids.map(|uid| pleg.cache().fresh(uid))).await.iter().all(Result::is_ok));
    assert_eq!((world.count(Rpc::ListContainers), world.count(Rpc::ContainerStatus)), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn fresh_sees_a_change_that_left_the_state_alone() {
    let world = with_app(World::polling());
    let (pleg, mut events) = settled(&world).await;
    world.edit("app", |status| status.resources = Some(ContainerResources::new()));
    for _ in 0..2 {
        assert!(pleg.cache().fresh("p").await.unwrap().containers[0].status.resources.is_some());
    }
    assert_eq!(drain(&mut events), ["changed app"]);
}

#[tokio::test(start_paused = true)]
async fn fresh_fails_or_is_cancelled_but_never_gives_an_old_status() {
    let world = with_app(World::polling());
    let (pleg, _events) = settled(&world).await;
    let cache = pleg.cache();
    world.script(|_, _| Fate::Fail(Error::unavailable("down")));
    for uid in ["p", "unseen"] {
        assert_eq!(cache.fresh(uid).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert_eq!(cache.fresh_snapshot().await.unwrap_err().kind(), ErrorKind::Unavailable);

    world.script(|_, id| if id == "app" { Fate::Hang } else { Fate::Answer });
    assert!(timeout(ms(5), cache.fresh("p")).await.is_err());
    assert_eq!(cache.fresh("p").await.unwrap_err().kind(), ErrorKind::TimedOut);

    let (waiting, ()) = tokio::join!(cache.fresh("p"), async { pleg.shutdown() });
    assert_eq!(waiting.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(cache.fresh("p").await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(cache.get("p").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_fresh_snapshot_waits_for_inspections_but_not_for_stale_pods() {
    let world = with_app(World::polling());
    world.pod("hung");
    world.script(|rpc, id| match (rpc, id) {
        (Rpc::PodSandboxStatus, "hung") => Fate::Hang,
        _ => Fate::Delay(ms(5), ms(0)),
    });
    let pleg = Pleg::spawn(world.clone());
    assert_eq!(pleg.cache().fresh_snapshot().await.unwrap().len(), 1);
    world.exit("app", 2);
    let pods = timeout(ms(100), pleg.cache().fresh_snapshot()).await.unwrap().unwrap();
    assert_eq!(pods[0].containers[0].exit().unwrap().code, 2);
}

#[tokio::test(start_paused = true)]
async fn exit_codes_and_addresses_outlive_the_pod_until_retention_ends() {
    let world = with_app(World::polling());
    let (pleg, _events) = settled(&world).await;
    let address: IpAddr = "10.0.0.7".parse().unwrap();
    world.exit("app", 5);
    world.stop_sandbox("p");
    assert_eq!(pleg.cache().fresh("p").await.unwrap().ips, [address]);
    world.remove_sandbox("p");
    pass(290_000).await;

    let status = pleg.cache().fresh("p").await.unwrap();
    assert!(status.is_absent() && pleg.cache().snapshot().is_empty());
    assert_eq!(status.last_known("app").unwrap().exit().unwrap().code, 5);
    assert_eq!(status.ips, [address]);
    pass(20_000).await;
    assert_eq!(pleg.cache().get("p"), None);
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_pod_starts_again_with_no_history() {
    let world = with_app(World::polling());
    let (pleg, _events) = settled(&world).await;
    world.remove_sandbox("p");
    let gone = pleg.cache().fresh("p").await.unwrap();
    assert_eq!(gone.removed[0].state(), ContainerState::Unknown);
    pleg.cache().forget("p");
    world.sandbox("again", "p", true);
    assert_eq!(pleg.cache().fresh("p").await.unwrap().last_known("app"), None);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_comes_after_the_sandbox_is_ready_is_picked_up() {
    let world = World::polling();
    world.pod("p");
    let network = world.state().sandboxes.get_mut("p").unwrap().network.take();
    let (pleg, _events) = settled(&world).await;
    world.state().sandboxes.get_mut("p").unwrap().network = network;
    world.run("p", "app");
    pass(2_000).await;
    assert_eq!(pleg.cache().get("p").unwrap().ips, ["10.0.0.7".parse::<IpAddr>().unwrap()]);
}

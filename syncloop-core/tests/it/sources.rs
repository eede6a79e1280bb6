use futures_util::{StreamExt, stream};
use syncloop_core::Update;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_set_is_compared_with_the_last_one() {
    let rig = Rig::new();
    rig.send(Update::set(["same", "edited", "dropped"].map(|key| (key, version(0))))).await;
    let next = [("same", 0), ("edited", 1), ("new", 1), ("new", 2)];
    let mut log = rig.send(Update::set(next.map(|(key, number)| (key, version(number))))).await;
    log.sort();
    let dropped = ["clean up dropped after 1", "terminate dropped: removed, 30s"];
    assert_eq!(log, [dropped[0], "sync edited v1", "sync new v1", dropped[1]]);
}

#[tokio::test(start_paused = true)]
async fn the_first_source_wins_and_a_key_moves_between_sources_without_a_restart() {
    let mut sync_loop = Loop::new();
    let first = sync_loop.feed("first");
    first.send(Update::put("a", version(1)));
    let rig = Rig::start(sync_loop);
    assert_eq!(rig.put("a", version(2)).await, ["sync a v1"]);
    first.send(Update::set([]));
    assert_eq!(rig.log.take().await, ["sync a v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_superseded_key_ends_while_another_source_is_silent() {
    let (_silent, updates) = channel();
    let rig = Rig::start(Loop::new().source("silent", updates));
    rig.send(Update::set([("new", version(0))])).await;
    assert!(!rig.handle.terminate_superseded("new", secs(1)));
    assert!(rig.handle.terminate_superseded("old", secs(1)));
    let log = rig.wait(5).await;
    assert!(log.iter().any(|line| line.starts_with("terminate old")), "{log:?}");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_an_orphan_until_every_source_has_sent_a_set() {
    let (slow, updates) = channel();
    let rig = Rig::start(Loop::new().source("slow", updates));
    *rig.handler.leftovers.lock().unwrap() = vec!["kept", "stray"];
    rig.send(Update::set([])).await;
    slow.send(Update::put("other", version(0))).unwrap();
    slow.send(Update::failed("no route")).unwrap();
    assert_eq!(rig.wait(50).await, ["sync other v0"]);
    assert!(!rig.handle.terminate_orphan("stray", secs(1)));
    let health =
        ["source slow: no route", "source test: ok", "manager housekeeping: not ready yet"];
    assert_eq!(rig.health(), health);

    slow.send(Update::set([("other", version(0)), ("kept", version(0))])).unwrap();
    let mut log = rig.log.take().await;
    log.sort();
    assert_eq!(log, ["sync kept v0", "terminate stray: orphaned, 1s"]);
    assert_eq!(rig.put("stray", version(1)).await, NOTHING);
    assert_eq!(rig.wait(1).await, ["clean up stray after 0", "sync stray v1"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_ends_or_panics_keeps_its_set() {
    let lists = |key| stream::iter([Update::set([(key, version(0))])]);
    let sync_loop = Loop::new()
        .resync_every(secs(999))
        .source("fails", lists("a").chain(stream::iter([Update::failed("disk error")])))
        .source("ends", lists("b"))
        .source("panics", lists("c").chain(stream::poll_fn(|_| panic!("bug"))))
        .source("silent", stream::empty());
    let rig = Rig::start(sync_loop);
    assert_eq!(rig.wait(100).await, ["sync a v0", "sync b v0", "sync c v0"]);
    let silent = "source silent: the source ended before it sent a whole set";
    let health =
        ["source fails: disk error", "source ends: ok", "source panics: panicked: bug", silent];
    assert_eq!(rig.health()[..4], health);
}

#[tokio::test(start_paused = true)]
async fn specs_stay_out_of_debug_output() {
    let rig = Rig::new();
    let update = Update::put("a", Spec { name: Some("hunter2"), ..version(0) });
    assert_eq!(format!("{update:?}"), r#"Put("a")"#);
    rig.send(update).await;
    assert!(!format!("{:?}", rig.worker("a")).contains("hunter2"));
}

//! The event stream.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::rpc::{Response, Rpc};
use cri_api::{Error, v1};
use cri_client::ErrorKind;
use cri_client::events::{Event, Events};
use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::support::*;

fn event(id: impl ToString) -> Step {
    message(v1::ContainerEventResponse::new().with_container_id(id.to_string()))
}

async fn next(events: &mut Events) -> String {
    match soon(events.next()).await.unwrap().unwrap() {
        Event::Container(event) => event.id.to_string(),
        Event::Gap { cause, .. } => {
            assert!(cause.rpc().is_some() && cause.endpoint().is_some(), "{cause}");
            format!("gap: {:?}", cause.kind())
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn subscribing_does_not_wait_for_a_first_event() {
    let go = Arc::new(Notify::new());
    let server = Scripted::answering(vec![Step::Until(go.clone()), event("first"), Step::Hang]);
    let mut events = soon(server.client().events()).await.unwrap();
    go.notify_one();
    assert_eq!(next(&mut events).await, "first");
}

#[tokio::test]
async fn every_restart_is_one_gap_and_then_the_very_next_event() {
    let mut server = Scripted::start(|_, earlier| vec![event(earlier), Step::Hang]);
    let mut events = server.client().events().await.unwrap();
    assert_eq!(next(&mut events).await, "0");
    for round in 1..=3 {
        server.crash().await;
        server.restart();
        assert_eq!(next(&mut events).await, "gap: Unavailable");
        assert_eq!(next(&mut events).await, round.to_string());
    }
}

#[tokio::test]
async fn garbage_and_a_clean_end_are_gaps_and_unimplemented_is_the_end() {
    let server = Scripted::start(|rpc, earlier| match earlier {
        _ if rpc == Some(Rpc::Version) => reply(version()),
        0 => vec![framed(b"\xff"), Step::Hang],
        1 => vec![event("a"), OK],
        2 => vec![event("b"), UNIMPLEMENTED],
        _ => unreachable!(),
    });
    let mut events = server.client().events().await.unwrap();
    for expected in ["gap: MalformedReply", "a", "gap: Unavailable", "b"] {
        assert_eq!(next(&mut events).await, expected);
    }
    assert_eq!(events.next().await.unwrap().unwrap_err().kind(), ErrorKind::Unimplemented);
    assert!(events.next().await.is_none());
    assert!(events.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn retries_are_spaced_and_never_run_out() {
    let started = Instant::now();
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let log = attempts.clone();
    let cri = Stub::client(move |_| {
        log.lock().unwrap().push(started.elapsed().as_millis());
        let up = started.elapsed().is_zero() || started.elapsed() > Duration::from_secs(3_600);
        let ended = || Response::GetContainerEvents(futures::stream::empty().boxed());
        Some(up.then(ended).ok_or_else(|| Error::unavailable("down")))
    });
    let mut events = cri.events().await.unwrap();
    assert!(matches!(events.next().await, Some(Ok(Event::Gap { .. }))));
    let attempts = attempts.lock().unwrap();
    assert_eq!(attempts[..8], [0, 100, 300, 700, 1_500, 3_100, 6_100, 9_100]);
    assert!(attempts.len() > 1_000);
}

#[tokio::test]
async fn an_unread_stream_holds_up_no_other_call() {
    let flood = std::iter::repeat_n(event("x".repeat(1 << 20)), 8).chain([Step::Hang]).collect();
    let server = Scripted::answering(flood);
    let cri = server.client();
    let _unread = (cri.events().await.unwrap(), cri.events().await.unwrap());
    for _ in 0..50 {
        soon(cri.version()).await.unwrap();
    }
}

//! Helpers for tests on a paused clock.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use pleg::{Event, Options, Pleg, Subscription, Update};

use crate::world::World;

/// Long enough for the default relist period to pass once.
pub const PERIOD: u64 = 1010;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn pass(millis: u64) {
    tokio::time::sleep(ms(millis)).await;
}

/// An engine that has reported what was there and has settled into its idle rhythm.
pub async fn settled(world: &World) -> (Pleg, Subscription) {
    let pleg = Pleg::spawn(world.clone());
    pass(3000).await;
    let events = pleg.subscribe(Options::new());
    world.state().calls.clear();
    (pleg, events)
}

/// A world's usual start: the pod `p`, running `app`.
pub fn with_app(world: World) -> World {
    world.pod("p");
    world.run("p", "app");
    world
}

pub fn updates(subscription: &mut Subscription) -> Vec<Update> {
    std::iter::from_fn(|| subscription.next().now_or_never()?).collect()
}

/// The unread events, each as in `died app 137`.
pub fn drain(subscription: &mut Subscription) -> Vec<String> {
    let line = |update| match update {
        Update::Event(event) => brief(&event),
        other => panic!("expected an event, got {other:?}"),
    };
    updates(subscription).into_iter().map(line).collect()
}

pub fn brief(event: &Event) -> String {
    let code = event.exit().map(|exit| format!(" {}", exit.code)).unwrap_or_default();
    format!("{} {}{code}", event.kind, event.subject.id())
}

pub const NOTHING: [&str; 0] = [];

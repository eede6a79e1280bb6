//! Many steps and triggers at once.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::stream;
use syncloop_core::{Handler, Outcome, Step, SyncLoop, Update};
use tokio::sync::mpsc;
use tokio::time::Instant;

/// Reports each sync, and then hangs if the spec says so.
struct Reporter(mpsc::UnboundedSender<u32>);

impl Handler for Reporter {
    type Key = u32;
    type Spec = bool;
    type State = ();
    type Error = Infallible;

    async fn sync(&self, step: &Step<Self>, (): &mut ()) -> Result<Outcome, Infallible> {
        self.0.send(*step.key()).unwrap();
        if *step.spec() { pending().await } else { Ok(Outcome::done()) }
    }
}

#[tokio::test(start_paused = true)]
async fn steps_that_hang_amid_a_burst_delay_no_other() {
    let keys = stream::iter([Update::set((0..2000).map(|key| (key, key % 100 == 50)))]);
    let (sender, mut synced) = mpsc::unbounded_channel();
    let began = Instant::now();
    tokio::spawn(SyncLoop::new().source("keys", keys).run(Reporter(sender), pending::<()>()));
    let mut seen = Vec::new();
    while seen.len() < 2000 {
        seen.push(synced.recv().await.unwrap());
    }
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..2000));
    assert_eq!(Instant::now(), began);
}

#[tokio::test(start_paused = true)]
async fn slow_syncs_give_up_their_place_under_the_limit() {
    let specs = [false, true, false, true, true, true, false];
    let keys = stream::iter([Update::set((0..).zip(specs))]);
    let sync_loop =
        SyncLoop::new().source("keys", keys).max_syncs(2).slow_after(Duration::from_secs(3));
    let (sender, mut synced) = mpsc::unbounded_channel();
    let began = Instant::now();
    tokio::spawn(sync_loop.run(Reporter(sender), pending::<()>()));
    for (key, second) in (0..).zip([0, 0, 0, 0, 3, 3, 6]) {
        assert_eq!((synced.recv().await.unwrap(), began.elapsed().as_secs()), (key, second));
    }
}

#[test]
fn each_trigger_stream_has_a_name_of_its_own() {
    let sync_loop = SyncLoop::<Reporter>::new().trigger(stream::empty()).trigger(stream::empty());
    let health = sync_loop.handle().health();
    assert_eq!(Vec::from_iter(health.iter().map(|it| it.name())), ["keys", "keys-2"]);
}

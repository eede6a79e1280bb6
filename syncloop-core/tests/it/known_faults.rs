//! Faults of the kubelet's loop and pod workers, each as the part that a scheduler is to blame for.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream;
use syncloop_core::{Cause, Feed, Handle, Handler, Outcome, Step, SyncLoop, Update};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_closed_gate_never_blocks_the_producer_and_loses_no_event() {
    let (events, mut receiver) = mpsc::channel(1);
    let (open, gate) = channel();
    let triggers = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    let rig =
        Rig::start(Loop::new().resync_every(Duration::MAX).trigger(triggers).gate("pleg", gate));
    let pods: Vec<Name> = (0..50).map(|pod| &*pod.to_string().leak()).collect();
    open.send(true).unwrap();
    assert_eq!(rig.send(Update::set(pods.iter().map(|&pod| (pod, version(0))))).await.len(), 50);

    open.send(false).unwrap();
    settle().await;
    for &pod in pods.iter().cycle().take(5000) {
        timeout(secs(1), events.send(pod)).await.expect("the loop stopped reading").unwrap();
    }
    assert_eq!(rig.wait(600).await, NOTHING);
    open.send(true).unwrap();
    assert_eq!(
        rig.log.take().await,
        pods.iter().map(|pod| format!("sync {pod} v0")).collect::<Vec<_>>()
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_termination_is_retried_and_the_restored_pod_starts() {
    let rig = Rig::new();
    let pod = || Spec { name: Some("web_default"), ..terminates(Does::Fail(1)) };
    rig.send(Update::set([("web", pod())])).await;
    assert_eq!(rig.send(Update::set([])).await, ["terminate web: removed, 30s"]);
    assert_eq!(rig.send(Update::set([("web", pod())])).await, NOTHING);
    let log = rig.wait(2).await;
    assert_eq!(log, ["terminate web: removed, 29s", "clean up web after 1", "sync web v0"]);
}

#[tokio::test(start_paused = true)]
async fn deletion_waits_for_no_timer() {
    let rig = Rig::start(Loop::new().resync_every(secs(300)));
    rig.put("a", syncs(Does::Take(1))).await;
    rig.handle.trigger(&"a");
    let began = Instant::now();
    rig.feed.send(Update::delete("a", secs(30)));
    rig.handle.finished(&"a").await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_terminal_result_never_changes() {
    let rig = Rig::new();
    rig.put("job", Spec { terminate: Does::Take(5), ..syncs(Does::Finish) }).await;
    rig.handle.trigger(&"job");
    rig.put("job", Spec { deletion: Some(9), ..version(1) }).await;
    assert_eq!(rig.wait(100).await, ["clean up job after 1"]);
    assert_eq!(rig.worker("job").cause(), Some(&Cause::Finished));
}

/// A runtime that takes five seconds to create, goes on when its caller gives up, and shows nothing
/// until it is done.
#[derive(Default)]
struct Runtime {
    calls: u32,
    reserved: bool,
    created: u32,
}

struct Creator {
    runtime: Arc<Mutex<Runtime>>,
    patience: Duration,
    run_once: bool,
}

impl Handler for Creator {
    type Key = Name;
    type Spec = u32;
    type State = ();
    type Error = &'static str;

    async fn sync(&self, _: &Step<Self>, (): &mut ()) -> Result<Outcome, Self::Error> {
        {
            let mut runtime = self.runtime.lock().unwrap();
            if runtime.created > 0 {
                return Ok(if self.run_once { Outcome::finished() } else { Outcome::done() });
            }
            runtime.calls += 1;
            if std::mem::replace(&mut runtime.reserved, true) {
                return Err("the name is reserved");
            }
        }
        let runtime = self.runtime.clone();
        let create = tokio::spawn(async move {
            sleep(secs(5)).await;
            runtime.lock().unwrap().created += 1;
        });
        timeout(self.patience, create).await.map_err(|_| "timed out")?.unwrap();
        if self.run_once { Err("the start failed") } else { Ok(Outcome::done()) }
    }
}

async fn create(
    patience: Duration,
    run_once: bool,
    meanwhile: fn(&Feed<Name, u32>, &Handle<Name, u32>),
) -> (u32, syncloop_core::Worker<Name, u32>) {
    let runtime = Arc::<Mutex<Runtime>>::default();
    let mut sync_loop = SyncLoop::new();
    let (feed, handle) = (sync_loop.feed("test"), sync_loop.handle());
    feed.send(Update::put("pod", 0));
    let scenario = async {
        sleep(secs(1)).await;
        meanwhile(&feed, &handle);
        sleep(secs(30)).await;
    };
    sync_loop
        .run(Creator { runtime: runtime.clone(), patience, run_once }, scenario)
        .await
        .unwrap();
    let runtime = runtime.lock().unwrap();
    assert_eq!(runtime.created, 1);
    (runtime.calls, handle.worker(&"pod").unwrap())
}

#[tokio::test(start_paused = true)]
async fn updates_back_to_back_do_not_duplicate_a_container() {
    let twice = |feed: &Feed<_, _>, _: &_| (1..=2).for_each(|n| feed.send(Update::put("pod", n)));
    let (calls, worker) = create(secs(60), false, twice).await;
    assert_eq!((calls, worker.spec()), (1, Some(&2)));
}

#[tokio::test(start_paused = true)]
async fn a_trigger_during_a_failing_start_does_not_run_a_job_twice() {
    let (calls, worker) = create(secs(60), true, |_, handle| _ = handle.trigger(&"pod")).await;
    assert_eq!((calls, worker.cause()), (1, Some(&Cause::Finished)));
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_create_backs_off_and_adopts_the_result() {
    let (calls, worker) = create(secs(2), false, |_, _| {}).await;
    assert_eq!((calls, worker.last_error()), (2, None));
}

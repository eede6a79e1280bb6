use std::sync::Arc;

use syncloop_core::{Manager, Phase, Update};
use tokio::time::sleep;

use crate::rig::*;

fn stops_in(seconds: u64, name: &'static str, log: &Log) -> Manager {
    let log = log.clone();
    Manager::continuous(move |stop| {
        let log = log.clone();
        async move {
            stop.await;
            sleep(secs(seconds)).await;
            log.push(name);
            Ok::<_, String>(())
        }
    })
}

#[tokio::test(start_paused = true)]
async fn workloads_are_left_running_but_terminations_go_on() {
    let rig = Rig::new();
    rig.put("idle", version(0)).await;
    rig.put("busy", syncs(Does::Hang)).await;
    rig.put("going", terminates(Does::Take(3))).await;
    rig.remove("going").await;
    rig.put("going", version(1)).await;
    let (log, handle) = (rig.log.clone(), rig.handle.clone());
    let idle_finished = handle.finished(&"idle");
    assert_eq!(rig.shut_down().await, (Ok(()), 3.0));
    assert_eq!(log.take().await, ["clean up going after 1"]);
    assert_eq!(handle.worker(&"busy").unwrap().phase(), Phase::Syncing);
    assert!(idle_finished.await.is_err() && handle.finished(&"idle").await.is_err());
    assert!(handle.all_finished().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn workloads_are_terminated_within_the_bound_if_asked() {
    let rig = Rig::start(Loop::new().terminate_on_shutdown(true).shutdown_timeout(secs(8)));
    rig.put("a", Spec { name: Some("web"), ..terminates(Does::WaitOutGrace) }).await;
    rig.put("waiter", Spec { name: Some("web"), ..version(0) }).await;
    rig.put("b", Spec { grace: Some(1), clean_up: Does::Fail(1), ..syncs(Does::Hang) }).await;
    let log = rig.log.clone();
    assert_eq!(rig.shut_down().await, (Ok(()), 4.0));
    let mut log = log.take().await;
    log.sort();
    assert_eq!(log[..3], ["clean up a after 1", "clean up b after 1", "clean up b after 1"]);
    assert_eq!(log[3..], ["terminate a: shutdown, 4s", "terminate b: shutdown, 1s"]);
}

#[tokio::test(start_paused = true)]
async fn managers_stop_in_reverse_order_and_what_hangs_is_named() {
    let log = Log::default();
    let sync_loop = Loop::new()
        .terminate_on_shutdown(true)
        .shutdown_timeout(secs(48))
        .manager("first", stops_in(1, "first", &log))
        .manager("hung", stops_in(1000, "hung", &log))
        .manager("last", stops_in(2, "last", &log));
    let rig = Rig::start(sync_loop);
    rig.put("a", terminates(Does::Hang)).await;
    let (result, took) = rig.shut_down().await;
    let message = "shutdown timed out; workers still terminating: 1; managers still running: hung";
    assert_eq!(result.unwrap_err().to_string(), message);
    assert_eq!(took, 36.0 + 2.0 + 5.0 + 1.0);
    sleep(secs(2000)).await;
    assert_eq!(log.take().await, ["last", "first"]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_loop_drops_every_task_and_the_handler() {
    let rig = Rig::start(Loop::new().manager("idle", stops_in(1, "idle", &Log::default())));
    let stuck = Spec { terminate: Does::Hang, ..syncs(Does::Finish) };
    rig.send(Update::set([("a", syncs(Does::Hang)), ("b", stuck)])).await;
    rig.task.abort();
    settle().await;
    assert_eq!(rig.put("c", version(0)).await, NOTHING);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    assert_eq!(Arc::strong_count(&rig.handler.leftovers), 1);
}

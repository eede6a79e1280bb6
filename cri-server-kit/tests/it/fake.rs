//! The fake runtime, and through it the shim's timing on a paused clock.

use std::time::Duration;

use cri_api::rpc::{Request, Rpc};
use cri_api::v1::*;
use cri_api::{Context, Error, ErrorKind, RuntimeService};
use cri_server_kit::fake::{ExecOutput, FakeRuntime, Fault};
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use crate::shim::{Calls, app, pod};

const SECOND: Duration = Duration::from_secs(1);

async fn running() -> (FakeRuntime, String, String) {
    let fake = FakeRuntime::new();
    let sandbox = fake.add_pod("web").await;
    let container = fake.add_container(&sandbox, "app").await;
    (fake, sandbox.into(), container.into())
}

#[tokio::test(start_paused = true)]
async fn a_stop_kills_after_its_grace_and_a_shorter_one_overtakes_it() {
    let (fake, sandbox, stubborn) = running().await;
    let (meek, began) = (fake.add_container(&sandbox, "meek").await, Instant::now());
    fake.stop(&meek, 30).await.unwrap();
    assert_eq!((began.elapsed(), fake.ending(&meek).await.0), (Duration::ZERO, 143));

    fake.ignore_signals(&stubborn);
    let signals = fake.inject(Fault::delay(Rpc::StopContainer, Duration::ZERO).in_backend());
    let shorter = async {
        sleep(SECOND).await;
        fake.stop(&stubborn, 5).await
    };
    tokio::try_join!(fake.stop(&stubborn, i64::MAX), shorter).unwrap();
    assert_eq!((began.elapsed().as_secs(), fake.ending(&stubborn).await.0), (6, 137));
    assert_eq!(signals.hits(), 2, "one stop signal and one kill");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_stop_does_not_escalate() {
    let (fake, _, id) = running().await;
    fake.ignore_signals(&id);
    timeout(SECOND, fake.stop(&id, 5)).await.unwrap_err();
    sleep(600 * SECOND).await;
    assert_eq!(fake.state(&id).await, ContainerState::Running);
}

#[tokio::test(start_paused = true)]
async fn exec_sync_reports_the_exit_and_times_out() {
    let (fake, _, id) = running().await;
    fake.on_exec(|_, _| {
        ExecOutput::code(3).with_stdout("out").with_stderr("err").with_duration(10 * SECOND)
    });
    let reply = fake.command(&id, 0).await.unwrap();
    assert_eq!(
        (reply.exit_code, &reply.stdout[..], &reply.stderr[..]),
        (3, &b"out"[..], &b"err"[..])
    );

    let began = Instant::now();
    assert_eq!(fake.command(&id, 4).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(began.elapsed().as_secs(), 4);
    fake.exit(&id, 0).await;
    assert_eq!(fake.command(&id, 0).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
}

#[tokio::test]
async fn exec_sync_output_is_cut_to_fit_one_message() {
    let (fake, _, id) = running().await;
    fake.on_exec(|_, _| {
        ExecOutput::code(0).with_stdout(vec![1; 10 << 20]).with_stderr(vec![2; 10 << 20])
    });
    let size = cri_api::Message::encoded_len(&fake.command(&id, 0).await.unwrap());
    assert!(((16 << 20) - 2048..16 << 20).contains(&size), "{size}");
}

#[tokio::test(start_paused = true)]
async fn faults_strike_by_rpc_id_and_count() {
    let (fake, sandbox, sick) = running().await;
    let healthy = fake.add_container(&sandbox, "app").await;
    assert_eq!(fake.inspect(&healthy).await.unwrap().metadata().attempt, 1);

    let fault =
        fake.inject(Fault::error(Rpc::ContainerStatus, Error::internal("x")).id(&sick).times(1));
    fake.inspect(&healthy).await.unwrap();
    fake.inspect(&sick).await.unwrap_err();
    fake.inspect(&sick).await.unwrap();
    assert_eq!((fault.hits(), fake.count(Rpc::ContainerStatus)), (1, 4));
    assert!(matches!(&fake.calls()[3], Request::ContainerStatus(it) if it.container_id == sick));

    fake.clear_calls();
    fake.inject(Fault::delay(Rpc::ListContainers, 3 * SECOND));
    let began = Instant::now();
    let briefs = fake.list_container_briefs(&Context::new(), Default::default()).await.unwrap();
    assert_eq!((began.elapsed().as_secs(), briefs.len(), fake.calls().len()), (3, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_held_reply_is_stale_when_it_arrives() {
    let (fake, _, id) = running().await;
    let hang = fake.inject(Fault::hang(Rpc::ContainerStatus).on_reply());
    let meanwhile = async {
        hang.until_hit(1).await;
        fake.exit(&id, 1).await;
        fake.clear_faults();
    };
    assert_eq!(tokio::join!(fake.state(&id), meanwhile).0, ContainerState::Running);
    assert_eq!(fake.ending(&id).await.0, 1);
}

#[tokio::test(start_paused = true)]
async fn faults_in_the_backend_have_real_consequences() {
    let fake = FakeRuntime::new();
    fake.inject(Fault::delay(Rpc::RunPodSandbox, 10 * SECOND).in_backend().times(1));
    let cx = Context::new().with_deadline((Instant::now() + SECOND).into_std());
    let late = fake.run_pod_sandbox(&cx, RunPodSandboxRequest::new().with_config(pod("web"))).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(fake.run(pod("web")).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    sleep(10 * SECOND).await;
    let sandbox = fake.pods().await.remove(0).id;

    assert!(fake.create(&sandbox, app("app")).await.unwrap_err().is_not_found());
    let pull = PullImageRequest::new().with_image("app");
    cri_api::ImageService::pull_image(&fake, &Context::new(), pull).await.unwrap();
    let id = fake.create(&sandbox, app("app")).await.unwrap();
    fake.inject(Fault::error(Rpc::StartContainer, Error::internal("x")).in_backend());
    fake.start(&id).await.unwrap_err();
    assert_eq!(fake.ending(&id).await, (128, "StartError".into()));
}

#[tokio::test(start_paused = true)]
async fn events_and_streamed_lists_can_be_lost_broken_and_switched_off() {
    let (fake, sandbox, id) = running().await;
    let mut events = fake.events().await.unwrap();
    fake.drop_events(1);
    fake.exit(&id, 0).await;
    fake.kill_sandbox(&sandbox).await;
    assert_eq!(events.next().await.unwrap().unwrap().container_id, sandbox);

    fake.set_events(false);
    assert_eq!(events.next().await.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(events.next().await.is_none());
    assert!(fake.events().await.is_err_and(|error| error.is_unimplemented()));

    fake.set_streamed_lists(false);
    let streamed = fake.stream_containers(&Context::new(), Default::default()).await;
    assert!(streamed.is_err_and(|error| error.is_unimplemented()));
}

#[tokio::test]
async fn stats_cover_running_containers_and_add_up_for_the_pod() {
    let ((fake, sandbox, exited), cx) = (running().await, Context::new());
    fake.exit(&exited, 0).await;
    fake.add_container(&sandbox, "one").await;
    fake.add_container(&sandbox, "two").await;

    let stats = fake.list_container_stats(&cx, Default::default()).await.unwrap().stats;
    assert_eq!(stats.len(), 2);
    for each in &stats {
        assert!(each.cpu().timestamp > 0 && each.memory().timestamp > 0);
        assert!(!each.attributes().metadata().name.is_empty());
    }
    sleep(Duration::from_millis(2)).await;
    let pods = fake.list_pod_sandbox_stats(&cx, Default::default()).await.unwrap().stats;
    assert_eq!(pods[0].linux().memory().working_set_bytes().value, 2 << 20);
    assert!(pods[0].linux().cpu().usage_nano_cores.is_some(), "the second sample gives a rate");
}

#[tokio::test]
async fn the_socket_can_go_away_and_come_back() {
    let mut server = FakeRuntime::new().serve().await;
    let path = server.endpoint().path().to_owned();
    let listens = async || tokio::net::UnixStream::connect(&path).await.is_ok();
    assert!(listens().await);
    server.stop().await;
    assert!(!listens().await);
    server.start().await;
    assert!(listens().await);
}

#[test]
#[should_panic(expected = "has no backend step")]
fn a_fault_that_could_never_strike_is_refused() {
    let _ = Fault::hang(Rpc::ContainerStatus).in_backend();
}

#[tokio::test]
#[should_panic(expected = "use FakeRuntime::with_logs")]
async fn output_with_nowhere_to_go_is_refused() {
    let (fake, _, container) = running().await;
    fake.write_stdout(&container, "lost\n").await;
}

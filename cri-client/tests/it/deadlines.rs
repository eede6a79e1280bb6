//! Deadlines and cancellation.

use std::time::Duration;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::{Context, Error, v1};
use cri_client::{Client, ErrorKind};
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// After how many seconds a call times out, if it does within a day.
async fn limit<T>(call: impl IntoFuture<Output = cri_api::Result<T>>) -> Option<u64> {
    let started = Instant::now();
    let error = timeout(seconds(86_400), call).await.ok()?.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    Some(started.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn calls_get_the_kubelets_deadlines() {
    let cri = Stub::client(|_| None);
    assert_eq!(limit(cri.version()).await, Some(120));
    assert_eq!(limit(cri.containers()).await, Some(120));
    assert_eq!(limit(cri.run_sandbox(Default::default(), "")).await, Some(240));
    assert_eq!(limit(cri.stop_container("c", seconds(30))).await, Some(150));
    assert_eq!(limit(cri.stop_container("c", Duration::MAX)).await, None);
    assert_eq!(limit(cri.exec_sync("c", ["x"], Some(seconds(5)))).await, Some(125));
    assert_eq!(limit(cri.exec_sync("c", ["x"], Some(Duration::ZERO))).await, Some(121));
    assert_eq!(limit(cri.exec_sync("c", ["x"], None)).await, None);
    assert_eq!(limit(cri.checkpoint_container("c", "/x", None)).await, Some(120));
    assert_eq!(limit(cri.checkpoint_container("c", "/x", Some(seconds(500)))).await, Some(500));
    assert_eq!(limit(cri.checkpoint_sandbox(Default::default())).await, Some(120));
    assert_eq!(limit(cri.restore_sandbox(Default::default())).await, Some(120));
    assert_eq!(limit(cri.pull("busybox")).await, None);
    assert_eq!(limit(cri.events()).await, None);
}

#[tokio::test(start_paused = true)]
async fn deadlines_can_be_overridden() {
    let cri = cri_client::Builder::from_service(Stub(|_| None))
        .request_timeout(seconds(10))
        .connect_lazy()
        .unwrap();
    assert_eq!(limit(cri.run_sandbox(Default::default(), "")).await, Some(20));
    assert_eq!(limit(cri.with_timeout(seconds(900)).version()).await, Some(900));
    assert_eq!(limit(cri.with_timeout(Duration::MAX).version()).await, None);
    assert_eq!(limit(cri.with_timeout(seconds(3)).pull("busybox")).await, Some(3));
    assert_eq!(limit(cri.with_timeout(seconds(3)).events()).await, None);
    let within = async |cri: &Client, count| {
        let cx = Context::new().with_deadline((Instant::now() + seconds(count)).into_std());
        limit(cri.raw().version(&cx, Default::default())).await
    };
    assert_eq!(within(&cri, 50).await, Some(50));
    assert_eq!(within(&cri.with_timeout(seconds(7)), 50).await, Some(7));
    assert_eq!(within(&cri.with_timeout(seconds(7)), 2).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_a_whole_list_stream() {
    let cri = Stub::client(|_| {
        let trickle = futures::stream::repeat(())
            .then(|()| sleep(seconds(50)))
            .map(|()| Ok::<_, Error>(Default::default()));
        Some(Ok(Response::StreamContainers(trickle.boxed())))
    });
    let stream = cri.raw().stream_containers(&Context::new(), Default::default()).await.unwrap();
    let outcomes: Vec<_> =
        stream.map(|item| item.err().map(|error| (error.kind(), error.rpc()))).collect().await;
    assert_eq!(outcomes, [None, None, Some((ErrorKind::TimedOut, Some(Rpc::StreamContainers)))]);
}

#[tokio::test]
async fn the_server_is_told_the_deadline_and_whole_seconds() {
    let server = Scripted::answering(vec![framed(b""), OK]);
    let cri = server.client();
    cri.stop_container("c", Duration::from_millis(600_001)).await.unwrap();
    cri.exec_sync("c", ["x"], None).await.unwrap();
    let seen = server.seen();
    let stop = v1::StopContainerRequest::new().with_container_id("c").with_timeout(601);
    assert_eq!(seen[0].request, Request::from(stop));
    assert!((seconds(660)..=seconds(721)).contains(&seen[0].timeout.unwrap()), "{seen:?}");
    assert_eq!(seen[1].timeout, None);
}

#[tokio::test]
async fn the_longest_timeouts_fit_a_go_duration() {
    let server = Scripted::answering(vec![framed(b""), OK]);
    let cri = server.client();
    cri.stop_container("c", Duration::MAX).await.unwrap();
    cri.exec_sync("c", ["x"], Some(Duration::MAX)).await.unwrap();
    cri.checkpoint_container("c", "/x", Some(Duration::MAX)).await.unwrap();
    let sent = server.seen().into_iter().map(|seen| match seen.request {
        Request::StopContainer(request) => request.timeout,
        Request::ExecSync(request) => request.timeout,
        Request::CheckpointContainer(request) => request.timeout,
        other => panic!("{other:?}"),
    });
    assert_eq!(sent.collect::<Vec<_>>(), [4_294_967_295; 3]);
}

#[tokio::test]
async fn dropping_a_future_cancels_the_call() {
    let server = Scripted::answering(vec![Step::Hang]);
    let cri = server.client();
    tokio::select! {
        result = cri.pull("busybox").into_future() => panic!("{result:?}"),
        () = until(|| server.calls() == [Rpc::PullImage]) => {}
    }
    until(|| server.seen()[0].cancelled).await;
    cri.version().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_create_is_not_repeated() {
    let calls = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = calls.clone();
    let cri = Stub::client(move |_| {
        counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        None
    });
    assert_eq!(limit(cri.run_sandbox(Default::default(), "")).await, Some(240));
    // A call whose deadline has passed is not even made.
    assert_eq!(
        limit(cri.with_timeout(Duration::ZERO).run_sandbox(Default::default(), "")).await,
        Some(0)
    );
    assert_eq!(calls.load(std::sync::atomic::Ordering::Relaxed), 1);
}

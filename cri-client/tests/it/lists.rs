//! Streamed lists, their fallback and their limits.

use cri_api::rpc::{Request, Rpc};
use cri_api::v1::{self, ContainerState};
use cri_api::{Context, labels};
use cri_client::ErrorKind;

use crate::support::*;

/// Sandboxes of 1 MiB each.
fn sandboxes(ids: std::ops::Range<u32>) -> v1::ListPodSandboxResponse {
    let sandbox = |id: u32| {
        v1::PodSandbox::new().with_id(id.to_string()).with_annotations([("a", "x".repeat(1 << 20))])
    };
    v1::ListPodSandboxResponse::new().with_items(ids.map(sandbox))
}

fn node(mebibytes: u32, streams: bool) -> Scripted {
    Scripted::start(move |rpc, _| match rpc {
        Some(Rpc::ListPodSandbox) => reply(sandboxes(0..mebibytes)),
        _ if streams => {
            (0..mebibytes).map(|id| message(sandboxes(id..id + 1))).chain([OK]).collect()
        }
        _ => vec![UNIMPLEMENTED],
    })
}

#[tokio::test]
async fn a_list_over_the_message_limit_needs_streaming() {
    for (mebibytes, streams) in [(0, true), (5, false), (5, true), (20, true)] {
        let server = node(mebibytes, streams);
        let ids: Vec<u32> = server
            .client()
            .sandboxes()
            .await
            .unwrap()
            .iter()
            .map(|s| s.id.parse().unwrap())
            .collect();
        assert_eq!(ids, Vec::from_iter(0..mebibytes));
        let briefs = server
            .client()
            .raw()
            .list_sandbox_briefs(&Context::new(), Default::default())
            .await
            .unwrap();
        assert_eq!(briefs.iter().map(|brief| brief.id.parse().unwrap()).collect::<Vec<u32>>(), ids);
    }
    let server = node(20, false);
    assert_eq!(server.client().sandboxes().await.unwrap_err().kind(), ErrorKind::TooLarge);
    let roomy = server.builder().max_message_size(32 << 20).connect_lazy().unwrap();
    assert_eq!(roomy.sandboxes().await.unwrap().len(), 20);

    let server = node(5, true);
    let error = server
        .builder()
        .max_list_size(3 << 20)
        .connect_lazy()
        .unwrap()
        .sandboxes()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert!(error.message().contains("max_list_size"), "{error}");
}

#[tokio::test]
async fn every_list_joins_its_batches() {
    // One item, whose field 1 holds two bytes that pass both for an id and for a message.
    let batch = || framed(b"\x0a\x04\x0a\x02\x0a\x00");
    let server = Scripted::answering(vec![batch(), batch(), batch(), OK]);
    let cri = server.client();
    let lengths = [
        cri.sandboxes().await.unwrap().len(),
        cri.containers().await.unwrap().len(),
        cri.list_container_stats().await.unwrap().len(),
        cri.list_sandbox_stats().await.unwrap().len(),
        cri.sandbox_metrics().await.unwrap().len(),
        cri.images().await.unwrap().len(),
        cri.raw().list_container_briefs(&Context::new(), Default::default()).await.unwrap().len(),
    ];
    assert_eq!(lengths, [3; 7]);
    let called = server.calls();
    for rpc in Rpc::ALL.iter().filter(|rpc| rpc.name().starts_with("Stream")) {
        assert!(called.contains(rpc), "{rpc} is not used");
    }
}

#[tokio::test]
async fn the_fallback_is_remembered_for_each_list_until_a_restart() {
    let mut server = Scripted::start(|rpc, _| match rpc {
        Some(Rpc::StreamContainers) => vec![UNIMPLEMENTED],
        _ => vec![framed(b""), OK],
    });
    let cri = server.client();
    cri.containers().await.unwrap();
    cri.containers().await.unwrap();
    cri.sandboxes().await.unwrap();
    use Rpc::{ListContainers, ListPodSandbox, StreamContainers, StreamPodSandboxes};
    assert_eq!(
        server.calls(),
        [StreamContainers, ListContainers, ListContainers, StreamPodSandboxes]
    );

    server.crash().await;
    server.restart();
    cri.containers().await.unwrap();
    server.builder().streamed_lists(false).connect_lazy().unwrap().sandboxes().await.unwrap();
    assert_eq!(server.calls()[4..], [StreamContainers, ListContainers, ListPodSandbox]);
}

#[tokio::test]
async fn a_list_that_breaks_halfway_is_an_error() {
    let batch = || {
        message(
            v1::ListContainersResponse::new().with_containers([v1::Container::new().with_id("c")]),
        )
    };
    for ending in [
        vec![Step::Status(13, "oops")],
        vec![Step::End],
        vec![Step::Reset(h2::Reason::NO_ERROR)],
        vec![Step::Reset(h2::Reason::CANCEL)],
        vec![Step::Disconnect],
        vec![framed(b"\xff"), OK],
    ] {
        let server = Scripted::answering([vec![batch()], ending].concat());
        let cri = server.client();
        assert_eq!(cri.containers().await.unwrap_err().rpc(), Some(Rpc::ListContainers));
        cri.raw().list_container_briefs(&Context::new(), Default::default()).await.unwrap_err();
        assert!(!server.calls().contains(&Rpc::ListContainers), "only Unimplemented may fall back");
    }
}

#[tokio::test]
async fn filters_reach_the_runtime_and_an_odd_item_hides_no_other() {
    let odd = v1::Container::new().with_id("c").with_state(ContainerState::from_number(9));
    let server =
        Scripted::answering(reply(v1::ListContainersResponse::new().with_containers([odd])));
    let list = server
        .client()
        .containers()
        .running()
        .sandbox("s")
        .id("c")
        .label("app", "web")
        .pod_uid("u");
    assert_eq!(list.await.unwrap()[0].state.number(), 9);
    let filter = v1::ContainerFilter::new()
        .with_id("c")
        .with_pod_sandbox_id("s")
        .with_state(ContainerState::Running)
        .with_label_selector([("app", "web"), (labels::POD_UID, "u")]);
    assert_eq!(
        server.seen()[0].request,
        Request::from(v1::StreamContainersRequest::new().with_filter(filter))
    );

    let nameless = Scripted::answering(reply(
        v1::ListContainersResponse::new().with_containers([v1::Container::new()]),
    ));
    assert_eq!(nameless.client().containers().await.unwrap_err().kind(), ErrorKind::MalformedReply);
}

//! Filters, streamed lists and events.

use std::collections::BTreeSet;

use cri_api::rpc::{Encoded, Request};
use cri_api::v1::*;
use cri_api::{Context, ErrorKind, RuntimeService};
use cri_server_kit::Shim;
use futures::{StreamExt, TryStreamExt};

use super::world::World;
use super::{Calls, Node, app, pod};

#[tokio::test]
async fn every_set_field_of_a_filter_must_match() {
    let node = Node::new().await;
    let ((web, running), (db, other)) = (node.running("web").await, node.running("db").await);
    let created = node.shim.create(&web, app("new").with_labels([("k", "v")])).await.unwrap();

    let all = ContainerFilter::new;
    let cases = [
        (all(), vec![&running, &other, &created]),
        (all().with_state(ContainerState::Created), vec![&created]),
        (all().with_pod_sandbox_id(&web[..20]), vec![&running, &created]),
        (all().with_pod_sandbox_id(&web).with_state(ContainerState::Running), vec![&running]),
        (all().with_id(&other[..20]), vec![&other]),
        (all().with_id(&running).with_pod_sandbox_id(&db), vec![]),
        (all().with_label_selector([("k", "v")]), vec![&created]),
        (all().with_label_selector([("k", "v"), ("absent", "")]), vec![]),
        (all().with_pod_sandbox_id("unknown"), vec![]),
    ];
    for (filter, expected) in cases {
        let found = node.shim.containers(filter.clone()).await;
        let found: BTreeSet<_> = found.iter().map(|it| &it.id).collect();
        assert_eq!(found, expected.into_iter().collect(), "{filter:?}");
    }

    node.shim.stop_pod(&db).await.unwrap();
    let ready = PodSandboxFilter::new().with_state(PodSandboxState::Ready);
    let ready = ListPodSandboxRequest::new().with_filter(ready);
    let briefs = node.shim.list_sandbox_briefs(&Context::new(), ready).await.unwrap();
    assert_eq!(briefs.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), [&web]);
}

#[tokio::test]
async fn lists_served_from_cached_bytes_equal_the_typed_ones() {
    let (node, cx) = (Node::new().await, Context::new());
    let running = ContainerFilter::new().with_state(ContainerState::Running);
    let requests: [Request; 5] = [
        ListContainersRequest::new().into(),
        ListContainersRequest::new().with_filter(running).into(),
        StreamContainersRequest::new().into(),
        ListPodSandboxRequest::new().into(),
        StreamPodSandboxesRequest::new().into(),
    ];
    let compare = async || {
        for request in &requests {
            let cached = node.shim.encoded_reply(&cx, request).unwrap();
            let typed = request.clone().call(&node.shim, &cx).await.unwrap().encode();
            assert_eq!(matches!(cached, Encoded::Unary(_)), matches!(typed, Encoded::Unary(_)));
            let messages =
                async |it: Encoded| it.into_stream().try_collect::<Vec<_>>().await.unwrap();
            assert_eq!(messages(cached).await, messages(typed).await, "{request:?}");
        }
    };
    compare().await;
    let ((web, _), (db, _)) = (node.running("web").await, node.running("db").await);
    node.shim.create(&web, app("new").with_annotations([("k", "v")])).await.unwrap();
    compare().await;
    node.shim.stop_pod(&db).await.unwrap();
    compare().await;
}

#[cfg(feature = "fake")]
#[tokio::test]
async fn a_list_of_20_mib_is_streamed_with_each_item_once() {
    use cri_api::Message;

    let fake = cri_server_kit::fake::FakeRuntime::new();
    let batches = async || {
        let stream = fake.stream_pod_sandboxes(&Context::new(), Default::default()).await;
        stream.unwrap().try_collect::<Vec<_>>().await.unwrap()
    };
    assert_eq!(batches().await, []);
    for number in 0..100 {
        let config = pod(&format!("pod-{number}")).with_annotations([("big", "x".repeat(210_000))]);
        fake.add_pod_with(config).await;
    }
    let batches = batches().await;
    assert!(batches.iter().all(|batch| (1..=1 << 20).contains(&batch.encoded_len())));
    let streamed: Vec<_> = batches.into_iter().flat_map(|batch| batch.pod_sandboxes).collect();
    assert!(streamed.len() == 100 && streamed == fake.pods().await);
}

#[tokio::test]
async fn every_subscriber_gets_every_event_in_order_whatever_the_others_do() {
    use ContainerEventType::{Created, Deleted, Started, Stopped};

    let node = Node::new().await;
    drop(node.shim.events().await);
    let _never_read = node.shim.events().await;
    let readers = [node.shim.events().await.unwrap(), node.shim.events().await.unwrap()];
    let (pod, app) = node.running("web").await;
    node.shim.remove_pod(&pod).await.unwrap();

    let expected = [
        (&pod, Created, None),
        (&pod, Started, None),
        (&app, Created, Some(ContainerState::Created)),
        (&app, Started, Some(ContainerState::Running)),
        (&app, Stopped, Some(ContainerState::Exited)),
        (&pod, Stopped, Some(ContainerState::Exited)),
        (&app, Deleted, None),
        (&pod, Deleted, None),
    ];
    for reader in readers {
        let events: Vec<_> = reader.take(expected.len()).try_collect().await.unwrap();
        assert!(events.iter().all(|it| it.pod_sandbox_status().metadata().name == "web"));
        let seen = events.iter().map(|it| {
            let state = it.containers_statuses.first().map(|status| status.state);
            (&it.container_id, it.container_event_type, state)
        });
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_stream_ends_with_an_error_when_it_lags_or_the_shim_closes() {
    let dir = tempfile::tempdir().unwrap();
    let shim = Shim::builder(World::default(), dir.path()).event_buffer(2).open().await.unwrap();
    let lagging = shim.events().await.unwrap();
    shim.remove_pod(&shim.run(pod("web")).await.unwrap()).await.unwrap();
    let open = shim.events().await.unwrap();
    let kinds = async |stream: cri_api::ResponseStream<_>| {
        stream.map(|item| item.map(drop).map_err(|error| error.kind())).collect::<Vec<_>>().await
    };
    assert_eq!(kinds(lagging).await, [Err(ErrorKind::ResourceExhausted)]);
    drop(shim);
    assert_eq!(kinds(open).await, [Err(ErrorKind::Unavailable)]);
}

fn annotated(name: &str, bytes: usize) -> PodSandboxConfig {
    pod(name).with_annotations([("filler", "x".repeat(bytes))])
}

#[tokio::test]
async fn a_few_large_events_end_a_stream_that_is_not_read() {
    let node = Node::new().await;
    let mut unread = node.shim.events().await.unwrap();
    for _ in 0..3 {
        let id = node.shim.run(annotated("web", 1_000_000)).await.unwrap();
        node.shim.remove_pod(&id).await.unwrap();
    }
    assert_eq!(unread.next().await.unwrap().unwrap_err().kind(), ErrorKind::ResourceExhausted);
}

#[tokio::test]
async fn large_items_are_refused_before_the_lists_outgrow_a_kubelet() {
    let mut node = Node::new().await;
    let refusal = async |node: &Node, config| node.shim.run(config).await.unwrap_err().kind();
    assert_eq!(refusal(&node, annotated("huge", 1 << 20)).await, ErrorKind::InvalidArgument);
    node.assert_nothing_is_left();

    let mut ids = Vec::new();
    for index in 0..12 {
        ids.push(node.shim.run(annotated(&format!("pod-{index}"), 1_000_000)).await.unwrap());
    }
    node.restart().await;
    assert_eq!(refusal(&node, annotated("more", 1_000_000)).await, ErrorKind::ResourceExhausted);
    let small = node.shim.run(pod("small")).await.unwrap();
    let large = app("app").with_labels([("filler", "x".repeat(1_000_000))]);
    let refused = node.shim.create(&small, large.clone()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ResourceExhausted);

    node.shim.remove_pod(&ids[0]).await.unwrap();
    node.shim.create(&small, large).await.unwrap();
}

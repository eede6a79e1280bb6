use cri_api::{Error, ResponseStream, conditions};
use cri_server_kit::contract;
use cri_server_kit::fake::Fault;
use futures::{StreamExt, TryStreamExt};

use super::*;

async fn setup() -> (Behind, Behind, Proxy) {
    let (default, wasm) = (Behind::new().await, Behind::new().await);
    let proxy = in_front_of(&default, &wasm).await;
    (default, wasm, proxy)
}

#[tokio::test]
async fn the_contract_holds_for_each_handler() {
    let (default, wasm, proxy) = setup().await;
    for (handler, used, unused) in [("", &default, &wasm), ("wasm", &wasm, &default)] {
        unused.fake.clear_calls();
        let options = contract::Options::new("busybox").shell(false).runtime_handler(handler);
        contract::check(&proxy.client, &options).await.assert_passed();
        assert!(used.fake.count(Rpc::CreateContainer) > 0);
        assert_eq!(unused.fake.count(Rpc::CreateContainer), 0);
    }
}

#[tokio::test]
async fn lists_are_merged_and_name_each_handler() {
    let (_default, wasm, proxy) = setup().await;
    let expected = [
        (proxy.run_pod(pod("plain"), "").await, String::new()),
        (proxy.run_pod(pod("module"), "wasm").await, "wasm".to_owned()),
    ];
    let summary = |list: Vec<PodSandbox>| -> Vec<_> {
        list.into_iter().map(|sandbox| (sandbox.id, sandbox.runtime_handler)).collect()
    };
    let listed: ListPodSandboxResponse = proxy.ask(ListPodSandboxRequest::new()).await;
    assert_eq!(summary(listed.items), expected);

    let streamed = async || -> Result<Vec<PodSandbox>> {
        let batches: ResponseStream<StreamPodSandboxesResponse> =
            proxy.call(StreamPodSandboxesRequest::new()).await?.try_into()?;
        batches.map_ok(|batch| batch.pod_sandboxes).try_concat().await
    };
    assert_eq!(summary(streamed().await.unwrap()), expected);
    wasm.fake.set_streamed_lists(false);
    assert!(streamed().await.unwrap_err().is_unimplemented());
}

#[tokio::test]
async fn a_new_proxy_finds_the_owner_of_each_id() {
    let (default, wasm, first) = setup().await;
    let sandbox = first.run_pod(pod("module"), "wasm").await;
    let container = wasm.fake.add_container(&sandbox, "app").await;
    drop(first);

    let proxy = in_front_of(&default, &wasm).await;
    proxy.call(StopContainerRequest::new().with_container_id(&container[..12])).await.unwrap();
    for _ in 0..3 {
        proxy.call(StopPodSandboxRequest::new().with_pod_sandbox_id(&sandbox)).await.unwrap();
    }
    let count = |behind: &Behind| {
        [Rpc::StopContainer, Rpc::StopPodSandbox].map(|rpc| behind.fake.count(rpc))
    };
    assert_eq!((count(&wasm), count(&default)), ([1, 3], [0, 0]));
    assert_eq!(wasm.fake.count(Rpc::PodSandboxStatus), 1);
}

#[tokio::test]
async fn a_prefix_that_two_runtimes_share_is_refused() {
    let (default, wasm, proxy) = setup().await;
    let ours = default.fake.add_pod("ours").await;
    for attempt in 0.. {
        if wasm.fake.add_pod(&format!("pod-{attempt}")).await[..1] == ours[..1] {
            break;
        }
    }
    let remove = RemovePodSandboxRequest::new().with_pod_sandbox_id(&ours[..1]);
    assert_eq!(proxy.refusal(remove).await, ErrorKind::InvalidArgument);
}

#[tokio::test]
async fn a_runtime_that_is_down_is_never_taken_for_empty() {
    let (default, mut wasm, proxy) = setup().await;
    let (healthy, unreachable) = (default.fake.add_pod("a").await, wasm.fake.add_pod("b").await);
    wasm.server.stop().await;

    let stop = |id: &str| StopPodSandboxRequest::new().with_pod_sandbox_id(id);
    assert_eq!(proxy.refusal(ListPodSandboxRequest::new()).await, ErrorKind::Unavailable);
    assert_eq!(proxy.refusal(stop(&unreachable)).await, ErrorKind::Unavailable);
    proxy.call(stop(&healthy)).await.unwrap();
    let status: StatusResponse = proxy.ask(StatusRequest::new()).await;
    let failing: Vec<_> = status.status().conditions.iter().filter(|c| !c.status).collect();
    assert_eq!(failing[0].r#type, conditions::RUNTIME_READY);
    assert!(failing.len() == 1 && failing[0].message.starts_with("backend wasm: "));
}

#[tokio::test]
async fn status_and_optional_rpcs_combine_the_runtimes() {
    let (default, wasm, proxy) = setup().await;
    wasm.fake.set_condition(conditions::NETWORK_READY, false);
    let status: StatusResponse = proxy.ask(StatusRequest::new()).await;
    let holds = |name| status.status().conditions.iter().find(|c| c.r#type == name).unwrap().status;
    assert!(holds(conditions::RUNTIME_READY) && !holds(conditions::NETWORK_READY));
    assert!(status.runtime_handlers.iter().any(|handler| handler.name == "wasm"));

    default.fake.add_container(&default.fake.add_pod("a").await, "app").await;
    let no_stats = || Fault::error(Rpc::ListContainerStats, Error::unimplemented("no stats"));
    wasm.fake.inject(no_stats());
    let stats: ListContainerStatsResponse = proxy.ask(ListContainerStatsRequest::new()).await;
    assert_eq!(stats.stats.len(), 1);
    default.fake.inject(no_stats());
    assert_eq!(proxy.refusal(ListContainerStatsRequest::new()).await, ErrorKind::Unimplemented);
}

#[tokio::test]
async fn events_of_all_runtimes_arrive_until_one_stream_breaks() {
    let (default, wasm, proxy) = setup().await;
    let mut events: ResponseStream<ContainerEventResponse> =
        proxy.ask(GetEventsRequest::new()).await;
    for (behind, handler) in [(&default, ""), (&wasm, "wasm")] {
        // Nothing says when the subscription has reached the runtime, so keep causing events.
        let cause_events = async {
            for attempt in 0.. {
                behind.fake.add_pod(&format!("pod-{attempt}")).await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let hear = async {
            while events.next().await.unwrap().unwrap().pod_sandbox_status().runtime_handler
                != handler
            {}
        };
        tokio::select! { () = cause_events => {}, () = hear => {} }
    }
    wasm.fake.break_event_streams();
    while events.next().await.expect("an error, not a clean end").is_ok() {}
}

#[tokio::test]
async fn an_image_goes_to_the_runtime_of_the_pod_that_needs_it() {
    let (default, wasm, proxy) = setup().await;
    let seen = |time: &'static str| [("kubernetes.io/config.seen", time)];
    let (plain, module) =
        (pod("a").with_annotations(seen("1")), pod("b").with_annotations(seen("2")));
    proxy.run_pod(plain.clone(), "").await;
    proxy.run_pod(module.clone(), "wasm").await;
    let present = async |spec: ImageSpec| {
        let request = ImageStatusRequest::new().with_image(spec.with_image("app:1"));
        proxy.ask::<ImageStatusResponse>(request).await.image.is_some()
    };
    let pull = |config| PullImageRequest::new().with_image("app:1").with_sandbox_config(config);

    proxy.call(pull(module)).await.unwrap();
    assert_eq!([&default, &wasm].map(|behind| behind.fake.count(Rpc::PullImage)), [0, 1]);
    assert!(present(ImageSpec::new()).await);
    assert!(present(ImageSpec::new().with_runtime_handler("wasm")).await);
    assert!(present(ImageSpec::new().with_annotations(seen("2"))).await);
    assert!(!present(ImageSpec::new().with_annotations(seen("1"))).await);

    proxy.call(pull(plain)).await.unwrap();
    let list: ListImagesResponse = proxy.ask(ListImagesRequest::new()).await;
    assert_eq!(
        list.images.iter().map(|image| &image.repo_tags[..]).collect::<Vec<_>>(),
        [["app:1"]]
    );
    proxy.call(RemoveImageRequest::new().with_image("app:1")).await.unwrap();
    assert!(!present(ImageSpec::new()).await);
}

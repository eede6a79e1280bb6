use cri_server_kit::server::{Call, Next};
use tower::ServiceExt;

use super::*;

#[tokio::test]
async fn the_context_carries_peer_and_deadline() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let peer = Some((uid, gid, Some(std::process::id())));
    assert_eq!(client.version("peer").await.unwrap(), format!("{peer:?}"));
    assert_eq!(client.version("deadline").await.unwrap(), "None");
    for timeout in ["3H", "180M", "10800S", "10800000m"] {
        let call = client.begin_version("deadline", &[("grpc-timeout", timeout)]).await;
        assert_eq!(call.version().await.unwrap(), "Some(3)");
    }
}

#[tokio::test]
async fn the_context_carries_metadata_and_prints_no_value() {
    let server = start(|server| server).await;
    let headers = [("authorization", "secret"), ("token-bin", "AP8"), ("broken-bin", "!")];
    let call = Client::connect(&server.path).await.begin_version("metadata", &headers).await;
    let seen = call.version().await.unwrap();
    assert!(seen.starts_with("Some([0, 255])"), "{seen}");
    assert!(seen.contains(r#"{"authorization": <hidden>, "token-bin": <hidden>}"#), "{seen}");
}

#[tokio::test]
async fn an_unread_stream_holds_a_few_messages_and_ends_at_its_deadline() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let call = client.send(Rpc::StreamPodSandboxes.path(), &[("grpc-timeout", "1S")], &[]).await;
    let unread = call.response.await.unwrap();
    take(&server.puppet.ended, 1).await;
    let made = server.puppet.waiting.available_permits();
    assert!(made <= 3, "{made}");
    let (batches, status) = read_reply(unread).await;
    assert_eq!((batches.len(), status.code()), (made, Code::DeadlineExceeded));
}

#[tokio::test]
async fn a_passed_deadline_is_deadline_exceeded() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    for timeout in ["20m", "20000u", "20000000n"] {
        let call = client.begin_version("wait", &[("grpc-timeout", timeout)]).await;
        assert_eq!(call.version().await.unwrap_err().code(), Code::DeadlineExceeded);
    }
}

#[tokio::test]
async fn cancelling_drops_handlers_and_streams() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let call = client.begin_version("wait", &[]).await;
    let events = client.send(Rpc::GetContainerEvents.path(), &[], &[]).await;
    let response = events.response.await.unwrap();
    take(&server.puppet.waiting, 1).await;
    drop((call, response, events.request));
    take(&server.puppet.ended, 2).await;
}

#[tokio::test]
async fn a_burst_of_cancelled_calls_leaves_the_connection_usable() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let mut calls = Vec::new();
    for _ in 0..3000 {
        calls.push(client.begin_version("wait", &[]).await);
    }
    take(&server.puppet.waiting, 3000).await;
    drop(calls);
    take(&server.puppet.ended, 3000).await;
    assert_eq!(client.version("alive").await.unwrap(), "alive");
}

#[tokio::test]
async fn a_panic_fails_only_its_call() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let bystander = client.begin_version("wait", &[]).await;

    let status = client.version("panic").await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Internal, "the call's handler panicked"));
    let (batches, status) =
        client.send(Rpc::StreamContainers.path(), &[], &[]).await.finish().await;
    assert_eq!((batches.len(), status.code()), (1, Code::Internal));

    server.puppet.go.add_permits(1);
    assert_eq!(bystander.version().await.unwrap(), "waited");
}

#[tokio::test]
async fn a_huge_error_keeps_its_code_and_beginning() {
    let server = start(|server| server).await;
    let status = Client::connect(&server.path).await.version("fail").await.unwrap_err();
    assert_eq!(status.code(), Code::NotFound);
    assert!(status.message().starts_with(r"é 100%\né"));
}

#[tokio::test]
async fn messages_over_4_mib_pass_by_default() {
    let server = start(|server| server).await;
    let big = "x".repeat(6 << 20);
    assert!(Client::connect(&server.path).await.version(&big).await.unwrap() == big);
}

#[tokio::test]
async fn replies_around_the_frame_and_window_sizes_arrive_whole() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    for len in (16_370..16_390).chain(65_520..65_540) {
        let text: String = ('a'..='z').cycle().take(len).collect();
        assert!(client.version(&text).await.unwrap() == text, "{len}");
    }
}

#[tokio::test]
async fn size_limits_are_exact_and_name_the_sizes() {
    let server = start(|server| server.max_request_size(102).max_response_size(52)).await;
    let client = Client::connect(&server.path).await;
    client.version(&"x".repeat(50)).await.unwrap();
    let refusal = async |len| {
        let status = client.version(&"x".repeat(len)).await.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted);
        status.message().to_owned()
    };
    assert_eq!(refusal(51).await, "reply message larger than max (53 vs. 52 bytes)");
    assert_eq!(refusal(100).await, "reply message larger than max (102 vs. 52 bytes)");
    assert_eq!(refusal(101).await, "request message larger than max (103 vs. 102 bytes)");

    let mut announced_only = client.open(Rpc::Version.path(), &[]).await;
    announced_only.request.send_data(Bytes::from_static(b"\0\xff\xff\xff\xff"), false).unwrap();
    assert_eq!(announced_only.finish().await.1.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn calls_over_the_limit_are_refused_until_one_ends() {
    let server = start(|server| server.max_concurrent_calls(1)).await;
    let (first, second) =
        (Client::connect(&server.path).await, Client::connect(&server.path).await);
    let call = first.begin_version("wait", &[]).await;
    take(&server.puppet.waiting, 1).await;
    for client in [&first, &second] {
        let status = client.version("").await.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert_eq!(status.message(), "the server is at its limit of 1 concurrent calls");
    }
    server.puppet.go.add_permits(1);
    call.version().await.unwrap();
    second.version("").await.unwrap();
}

#[tokio::test]
async fn malformed_requests_get_a_status() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    for (body, code) in [
        (&b""[..], Code::InvalidArgument),
        (b"\0\0\0\0\x09abc", Code::InvalidArgument),
        (b"\0\0\0\0\x02\x0a\x09", Code::InvalidArgument),
        (b"\x01\0\0\0\0", Code::Unimplemented),
        (b"\0\0\0\0\0\0\0\0\0\0", Code::Unimplemented),
    ] {
        let mut call = client.open(Rpc::Version.path(), &[]).await;
        call.request.send_data(Bytes::from_static(body), true).unwrap();
        assert_eq!(call.finish().await.1.code(), code, "{body:?}");
    }
    for timeout in ["", "S", "5", "-5S", "1.5S", "99999999999999999999S"] {
        let call = client.begin_version("", &[("grpc-timeout", timeout)]).await;
        assert_eq!(call.version().await.unwrap_err().code(), Code::InvalidArgument);
    }

    let get = http::Request::get("http://localhost/").body(()).unwrap();
    let (response, _) = client.0.clone().send_request(get, true).unwrap();
    assert_eq!(response.await.unwrap().status(), 415);
}

#[tokio::test]
async fn newer_rpcs_reach_the_service_and_other_services_do_not() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let path = "/runtime.v1.RuntimeService/Teleport";
    let (messages, status) = client.send(path, &[], b"\xff\x00").await.finish().await;
    assert_eq!(status.code(), Code::Ok);
    assert_eq!(messages, [path.as_bytes(), b"\xff\x00"]);
    for path in
        ["/runtime.v1.ImageService/Teleport", "/runtime.v1alpha2.RuntimeService/Version", "/"]
    {
        assert_eq!(client.code(path).await, Code::Unimplemented, "{path}");
    }
}

#[tokio::test]
async fn a_stream_that_is_not_read_holds_up_no_other_call() {
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    let events = client.send(Rpc::GetContainerEvents.path(), &[], &[]).await;
    let _unread = events.response.await.unwrap();
    assert_eq!(client.version(&"x".repeat(1 << 20)).await.unwrap().len(), 1 << 20);
}

#[tokio::test]
async fn layers_run_in_the_order_added() {
    let append = |letter: char| {
        tower::layer::layer_fn(move |inner: Next| {
            inner.map_request(move |mut call: Call| {
                if let Request::Version(request) = &mut call.request {
                    request.version.push(letter);
                }
                call
            })
        })
    };
    let server = start(|server| server.layer(append('a')).layer(append('b'))).await;
    assert_eq!(Client::connect(&server.path).await.version("").await.unwrap(), "ab");
}

#[tokio::test]
async fn an_encoded_reply_is_used_but_never_gets_past_a_layer() {
    let plain = start(|server| server).await;
    assert_eq!(Client::connect(&plain.path).await.version("shortcut").await.unwrap(), "taken");
    let layered = start(|server| server.layer(tower::layer::util::Identity::new())).await;
    assert_eq!(Client::connect(&layered.path).await.version("shortcut").await.unwrap(), "shortcut");
}

#[tokio::test]
async fn errors_of_tower_layers_get_fitting_codes() {
    let timeout = tower::timeout::TimeoutLayer::new(Duration::from_millis(20));
    let server = start(|server| server.layer(timeout)).await;
    let client = Client::connect(&server.path).await;
    assert_eq!(client.version("wait").await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(client.version("fail").await.unwrap_err().code(), Code::NotFound);

    let shedding = tower::ServiceBuilder::new().load_shed().concurrency_limit(1);
    let server = start(|server| server.layer(shedding)).await;
    let client = Client::connect(&server.path).await;
    let _call = client.begin_version("wait", &[]).await;
    take(&server.puppet.waiting, 1).await;
    assert_eq!(client.version("").await.unwrap_err().code(), Code::ResourceExhausted);
}

#[cfg(feature = "reflection")]
#[tokio::test]
async fn reflection_lists_both_services_when_switched_on() {
    let (on, off) = (start(Server::reflection).await, start(|server| server).await);
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let list_services = b"\x3a\x00";
        let call = Client::connect(&on.path).await.send(&path, &[], list_services).await;
        let (messages, status) = call.finish().await;
        assert_eq!(status.code(), Code::Ok);
        let listed = String::from_utf8_lossy(&messages[0]);
        assert!(listed.contains("v1.RuntimeService") && listed.contains("v1.ImageService"));
        assert_eq!(Client::connect(&off.path).await.code(&path).await, Code::Unimplemented);
    }
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn calls_are_counted_by_rpc_and_code() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _on_this_thread = metrics::set_default_local_recorder(&recorder);
    let server = start(|server| server).await;
    let client = Client::connect(&server.path).await;
    client.version("").await.unwrap();
    client.version("fail").await.unwrap_err();
    client.code("/runtime.v1.ImageService/Teleport").await;
    let page = recorder.handle().render();
    for line in [
        r#"cri_server_calls_total{rpc="Version",code="Ok"} 1"#,
        r#"cri_server_calls_total{rpc="Version",code="NotFound"} 1"#,
        r#"cri_server_calls_total{rpc="other",code="Unimplemented"} 1"#,
        r#"cri_server_call_duration_seconds_count{rpc="Version"} 2"#,
        "cri_server_calls_in_flight 0",
    ] {
        assert!(page.contains(line), "{line} is not in {page}");
    }
}

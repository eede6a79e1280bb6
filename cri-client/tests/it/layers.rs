//! tower layers, spans and metrics.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::rpc::{Response, Rpc};
use cri_api::{Context, Error, v1};
use cri_client::layer::{Call, Next, Reply};
use cri_client::{Builder, Container, ContainerStatus, ErrorKind, Sandbox, SandboxStatus};
use tower::layer::layer_fn;
use tower::service_fn;
use tower::timeout::TimeoutLayer;
use tower::util::MapRequestLayer;

use crate::support::*;

#[tokio::test]
async fn layers_see_each_call_once_in_the_order_added() {
    let server = Scripted::start(|rpc, _| match rpc {
        Some(Rpc::ListContainers) => vec![framed(b""), OK],
        Some(Rpc::ImageStatus) => vec![Step::Status(5, "gone")],
        _ => vec![UNIMPLEMENTED],
    });
    let trail = Arc::new(Mutex::new(Vec::new()));
    let note = |name: &'static str| {
        let trail = trail.clone();
        MapRequestLayer::new(move |call: Call| {
            trail.lock().unwrap().push(format!("{name} {}", call.request.name()));
            call
        })
    };
    let boxing = TimeoutLayer::new(Duration::from_secs(60));
    let cri =
        server.builder().layer(note("a")).layer(boxing).layer(note("b")).connect_lazy().unwrap();
    cri.raw().list_container_briefs(&Context::new(), Default::default()).await.unwrap();
    assert_eq!(cri.image_status("x").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(
        *trail.lock().unwrap(),
        ["a ListContainers", "b ListContainers", "a ImageStatus", "b ImageStatus"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_layer_may_answer_or_end_a_call() {
    let hung = || Builder::from_service(Stub(|_| None));
    let cri = hung().layer(TimeoutLayer::new(Duration::from_secs(1))).connect_lazy().unwrap();
    let error = cri.pull("busybox").await.unwrap_err();
    assert_eq!((error.kind(), error.rpc()), (ErrorKind::TimedOut, Some(Rpc::PullImage)));

    let cache = layer_fn(|_: Next| {
        service_fn(async |_: Call| {
            let list = v1::ListContainersResponse::new()
                .with_containers([v1::Container::new().with_id("cached")]);
            Ok::<_, Error>(Reply::from(Response::from(list)))
        })
    });
    let cri = hung().layer(cache).connect_lazy().unwrap();
    let briefs =
        cri.raw().list_container_briefs(&Context::new(), Default::default()).await.unwrap();
    assert_eq!(briefs[0].id.as_str(), "cached");
    assert_eq!(cri.version().await.unwrap_err().kind(), ErrorKind::MalformedReply);
}

#[tokio::test]
async fn spans_name_the_call_and_hold_no_secret() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(log.reopen().unwrap());
    let _default = tracing::subscriber::set_default(subscriber.finish());
    // With one subscriber, a callsite first reached by another test's thread would be cached as off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let cri = Stub::client(|_| Some(Err(Error::not_found("gone"))));
    cri.start_container("c0ffee").await.unwrap_err();
    cri.pull("busybox").auth(v1::AuthConfig::new().with_password("hunter2")).await.unwrap_err();
    let log = std::fs::read_to_string(log.path()).unwrap();
    for part in ["cri_client_call", "StartContainer", "c0ffee", "NotFound", "PullImage"] {
        assert!(log.contains(part), "{log}");
    }
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn debug_output_hides_the_manifest_that_kubectl_applied() {
    fn shown<T: std::fmt::Debug>(checked: Result<T, Error>) -> String {
        format!("{:?}", checked.unwrap())
    }
    let notes = [("kubectl.kubernetes.io/last-applied-configuration", "hunter2"), ("team", "web")];
    let pod = v1::PodSandboxMetadata::new().with_name("n").with_namespace("ns").with_uid("u");
    let sandbox = v1::PodSandboxStatus::new().with_id("s").with_metadata(pod).with_created_at(1);
    let container = container_status(v1::ContainerState::Running);
    for text in [
        shown::<Sandbox>(v1::PodSandbox::new().with_id("s").with_annotations(notes).try_into()),
        shown::<SandboxStatus>(sandbox.with_annotations(notes).try_into()),
        shown::<Container>(v1::Container::new().with_id("c").with_annotations(notes).try_into()),
        shown::<ContainerStatus>(container.with_annotations(notes).try_into()),
    ] {
        assert!(text.contains(r#""team": "web""#) && !text.contains("hunter2"), "{text}");
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_count_each_outcome() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _default = metrics::set_default_local_recorder(&recorder);
    let cri =
        Stub::client(|request| (request.rpc() == Some(Rpc::Version)).then(|| Ok(version().into())));
    cri.version().await.unwrap();
    cri.status().await.unwrap_err();
    tokio::time::timeout(Duration::from_secs(1), cri.pull("busybox")).await.unwrap_err();
    let text = recorder.handle().render();
    for line in [
        r#"cri_client_calls_total{rpc="Version",code="Ok"} 1"#,
        r#"cri_client_calls_total{rpc="Status",code="TimedOut"} 1"#,
        r#"cri_client_calls_total{rpc="PullImage",code="Cancelled"} 1"#,
        r#"cri_client_call_duration_seconds_sum{rpc="Status"} 120"#,
    ] {
        assert!(text.contains(line), "{text}");
    }
}

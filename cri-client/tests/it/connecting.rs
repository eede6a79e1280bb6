//! Endpoints, discovery, reconnecting and retries.

use std::time::Duration;

use cri_api::rpc::{Encoded, Request, Rpc};
use cri_api::{Context, v1};
use cri_client::{Client, Discovery, ErrorKind};
use futures::TryStreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::support::*;

const CRI_OFF: Step = Step::Status(12, "unknown service runtime.v1.RuntimeService");

#[tokio::test]
async fn paths_and_urls_connect_with_localhost_as_the_authority() {
    let server = Scripted::answering(vec![]);
    Client::connect(&server.socket).await.unwrap();
    Client::connect(server.socket.to_str().unwrap()).await.unwrap();
    let cri = Client::connect(format!("unix://{}", server.socket.display())).await.unwrap();
    assert_eq!(cri.version().await.unwrap().runtime_name, "scripted");
    assert_eq!(
        server.seen().iter().map(|seen| seen.authority.as_str()).collect::<Vec<_>>(),
        ["localhost"; 4]
    );
    assert_eq!(
        Client::connect("tcp://host:1").await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}

#[tokio::test]
async fn each_way_of_failing_to_connect_says_what_to_do() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    let mut stale = Scripted::answering(vec![]);
    stale.crash().await;
    let cri_off = Scripted::start(|_, _| vec![CRI_OFF]);
    let http1 = UnixListener::bind(at("http1.sock")).unwrap();
    tokio::spawn(async move {
        let mut stream = http1.accept().await.unwrap().0;
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n").await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    });
    let rude = UnixListener::bind(at("rude.sock")).unwrap();
    tokio::spawn(async move { while rude.accept().await.is_ok() {} });
    for (socket, kind, advice) in [
        (&at("rude.sock"), ErrorKind::Unavailable, "check that the endpoint is a CRI runtime's"),
        (&at("absent.sock"), ErrorKind::Unavailable, "does not exist; start the runtime"),
        (&stale.socket, ErrorKind::Unavailable, "check that the runtime is running"),
        (&cri_off.socket, ErrorKind::Unimplemented, "disabled_plugins"),
        (&at("http1.sock"), ErrorKind::MalformedReply, "does not speak gRPC"),
        (&at(&"x".repeat(200)), ErrorKind::InvalidArgument, "not a usable socket path"),
    ] {
        let error = Client::connect(socket).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        for part in ["Version", socket.to_str().unwrap(), advice] {
            assert!(error.to_string().contains(part), "{error}");
        }
    }
    let _silent = UnixListener::bind(at("silent.sock")).unwrap();
    let connect =
        Client::builder(at("silent.sock")).connect_timeout(Duration::from_millis(20)).connect();
    assert_eq!(connect.await.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test]
async fn image_calls_go_to_the_image_endpoint() {
    let runtime = Scripted::answering(vec![]);
    let images = Scripted::answering(vec![framed(b""), OK]);
    let cri = runtime.builder().image_endpoint(&images.socket).connect().await.unwrap();
    let error = cri.pull("busybox").await.unwrap_err();
    assert_eq!(error.endpoint().unwrap().path(), images.socket);
    assert_eq!(runtime.calls(), [Rpc::Version]);
    assert_eq!(images.calls(), [Rpc::ImageFsInfo, Rpc::PullImage]);
}

#[tokio::test]
async fn a_lazy_client_outlives_every_restart() {
    let mut server = Scripted::answering(vec![]);
    server.crash().await;
    let cri = server.client();
    for _ in 0..10 {
        assert_eq!(cri.version().await.unwrap_err().kind(), ErrorKind::Unavailable);
        server.restart();
        cri.version().await.unwrap();
        // With no call in between to notice that the connection is dead.
        server.crash().await;
        server.restart();
        cri.version().await.unwrap();
        server.crash().await;
    }
}

#[tokio::test]
async fn only_reads_are_repeated_when_the_connection_breaks() {
    let server =
        Scripted::start(
            |_, earlier| if earlier == 0 { vec![Step::Disconnect] } else { reply(version()) },
        );
    let cri = server.builder().retry_reads_for(Duration::from_secs(60)).connect_lazy().unwrap();
    cri.version().await.unwrap();
    let error = cri.run_sandbox(v1::PodSandboxConfig::new(), "").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(
        cri.exec_sync("c", ["true"], None).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(server.calls(), [Rpc::Version, Rpc::Version, Rpc::RunPodSandbox, Rpc::ExecSync]);
}

#[tokio::test]
async fn a_patient_read_waits_for_containerd_to_start() {
    let starting = Step::Status(2, "server is not initialized yet");
    let server =
        Scripted::start(
            move |_, earlier| if earlier < 3 { vec![starting.clone()] } else { reply(version()) },
        );
    assert_eq!(server.client().version().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(server.calls().len(), 1);
    server.builder().retry_reads_for(Duration::from_secs(60)).connect().await.unwrap();
    assert_eq!(server.calls().len(), 4);
}

#[tokio::test]
async fn an_rpc_newer_than_the_schema_is_forwarded() {
    let server = Scripted::answering(vec![framed(b"one"), framed(b"two"), OK]);
    let request = Request::decode("/runtime.v1.RuntimeService/Teleport", "body".into()).unwrap();
    let response = request.clone().call(&server.client(), &Context::new()).await.unwrap();
    let Encoded::Stream(messages) = response.encode() else { panic!("not a stream") };
    assert_eq!(messages.try_collect::<Vec<_>>().await.unwrap(), ["one", "two"]);
    assert_eq!(server.seen()[0].request, request);
}

#[tokio::test]
async fn discovery_takes_the_first_socket_that_serves_cri_below_the_host_root() {
    let root = tempfile::tempdir().unwrap();
    let _docker = Scripted::start_at(&root.path().join("run/off.sock"), |_, _| vec![CRI_OFF]);
    let first = Scripted::start_at(&root.path().join("run/a.sock"), |_, _| reply(version()));
    let _second = Scripted::start_at(&root.path().join("run/b.sock"), |_, _| reply(version()));
    std::os::unix::fs::symlink("/run", root.path().join("link")).unwrap();
    let discovery = Discovery::empty().host_root(root.path()).config_file("/absent.yaml");
    let discovery = discovery.probe_timeout(Duration::from_secs(60));

    let found = discovery.clone().candidates([
        "/run/absent.sock",
        "/run/off.sock",
        "/link/a.sock",
        "/run/b.sock",
    ]);
    let cri = found.find().await.unwrap().connect().await.unwrap();
    assert_eq!(cri.endpoint().unwrap().path(), first.socket);

    let error =
        discovery.candidates(["/run/absent.sock", "/run/off.sock"]).find().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    for part in ["CONTAINER_RUNTIME_ENDPOINT", "absent.sock: absent", "off.sock: unknown service"] {
        assert!(error.message().contains(part), "{error}");
    }
}

#[tokio::test]
async fn a_call_that_is_left_unpolled_while_it_dials_holds_up_no_other() {
    let server = Scripted::answering(vec![]);
    let cri = server.client();
    let mut parked = Box::pin(cri.version());
    assert!(futures::poll!(&mut parked).is_pending());
    soon(cri.version()).await.unwrap();
    parked.await.unwrap();
}

#[tokio::test]
async fn concurrent_first_calls_share_one_connection() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("silent.sock");
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let cri = Client::builder(socket).request_timeout(Duration::from_millis(20));
    let cri = cri.connect_lazy().unwrap();
    futures::future::join_all((0..20).map(|_| cri.version())).await;
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.incoming().map_while(Result::ok).count(), 1);
}

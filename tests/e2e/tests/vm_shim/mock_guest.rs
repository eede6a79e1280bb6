//! A guest that does not play by the rules. The shim's QEMU is a script that only sleeps, and the
//! test answers on the machine's sockets.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cri_api::Message;
use cri_api::v1::*;
use cri_e2e::{SCRATCH, eventually, sh};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::server::conn::http2;
use hyper::{HeaderMap, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::{TcpListener, UnixListener};
use vm_shim::greeting::{self, DATA_SOCKET, DOORBELL_SOCKET};

use crate::node::{Node, Pod, container, pod};

const QEMU: &str = "/var/lib/lab/mock-qemu";
/// A link to the directory of the machine that was started last.
const MACHINE: &str = "/run/lab/machine";

#[derive(Clone)]
enum Reply {
    Bytes(Bytes),
    /// These bytes over and over.
    Endless(Bytes),
    Failure(String),
}

/// Answers each method with its reply, and never answers one that has none.
#[derive(Clone, Default)]
struct Guest(Arc<Mutex<HashMap<&'static str, Reply>>>);

fn message(message: impl Message) -> Reply {
    let body = message.to_bytes();
    Reply::Bytes([&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat().into())
}

impl Guest {
    async fn boot(node: &Node, name: &str) -> (Self, Pod) {
        let guest = Self::default();
        guest.reply(
            "RunPodSandbox",
            message(RunPodSandboxResponse::new().with_pod_sandbox_id("a".repeat(64))),
        );
        guest.reply("StartContainer", message(StartContainerResponse::new()));
        guest.create_works();
        let (pod, ()) = tokio::join!(node.run(pod(name)), guest.clone().accept());
        (guest, pod.unwrap())
    }

    fn create_works(&self) {
        let id = "b".repeat(64);
        self.reply(
            "CreateContainer",
            message(CreateContainerResponse::new().with_container_id(&id)),
        );
        let status = ContainerStatus::new()
            .with_id(id)
            .with_metadata(ContainerMetadata::new().with_name("app"))
            .with_created_at(1)
            .with_image("image")
            .with_image_ref("image")
            .with_log_path(format!("{SCRATCH}/of-the-guests-choosing"));
        self.reply("ContainerStatus", message(ContainerStatusResponse::new().with_status(status)));
    }

    fn reply(&self, method: &'static str, reply: Reply) {
        self.0.lock().unwrap().insert(method, reply);
    }

    async fn accept(self) {
        eventually("the mock QEMU to start", async || fs::metadata(MACHINE)).await;
        let listen = |name| UnixListener::bind(format!("{MACHINE}/{name}")).unwrap();
        let [data, doorbell] = [DATA_SOCKET, DOORBELL_SOCKET].map(listen);
        fs::remove_file(MACHINE).unwrap();
        let mut data = BufReader::new(data.accept().await.unwrap().0);
        let marker = doorbell.accept().await.unwrap().0.read_u128().await.unwrap();
        greeting::answer(&mut data, marker.to_be_bytes()).await.unwrap();
        let service = hyper::service::service_fn(move |request| {
            let method = request.uri().path().rsplit('/').next().unwrap();
            respond(self.0.lock().unwrap().get(method).cloned())
        });
        tokio::spawn(
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(data), service),
        );
    }
}

type Frames = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;

async fn respond(reply: Option<Reply>) -> hyper::http::Result<Response<StreamBody<Frames>>> {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    let data = match reply {
        None => std::future::pending().await,
        Some(Reply::Bytes(bytes)) => stream::iter([bytes]).boxed(),
        Some(Reply::Endless(bytes)) => stream::repeat(bytes).boxed(),
        Some(Reply::Failure(text)) => {
            trailers.insert("grpc-status", 2.into());
            trailers.insert("grpc-message", text.parse().unwrap());
            stream::empty().boxed()
        }
    };
    let frames = data.map(Frame::data).chain(stream::iter([Frame::trailers(trailers)]));
    let response = Response::builder().header("content-type", "application/grpc");
    response.body(StreamBody::new(frames.map(Ok).boxed()))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_that_a_guest_sends_harms_the_node() {
    let script =
        format!(r#"[ "$1" = --version ] || {{ ln -s "$PWD" {MACHINE}; exec sleep 600; }}"#);
    fs::write(QEMU, format!("#!/bin/sh\n{script}\n")).unwrap();
    sh(&format!("chmod +x {QEMU}")).await;
    let node = Node::start(&["--qemu", QEMU]).await;
    let peak_kib = async || -> u64 {
        sh(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", node.shim.pid()))
            .await
            .parse()
            .unwrap()
    };
    let (guest, pod) = Guest::boot(&node, "liar").await;
    let peak_before = peak_kib().await;

    let filler = Bytes::from(vec![1; 64 << 10]);
    for (reply, complaint) in [
        (message(CreateContainerResponse::new().with_container_id("../../x")), "malformed id"),
        (
            message(CreateContainerResponse::new().with_container_id("b".repeat(1 << 20))),
            "too large",
        ),
        (Reply::Endless(vec![0; 64 << 10].into()), "more than one reply"),
        (Reply::Failure("%1B[2J%0A".repeat(1000)), r"\u{1b}[2J\n"),
    ] {
        guest.reply("CreateContainer", reply);
        let error = pod.create(container("app", "true")).await.unwrap_err();
        assert!(error.message().contains(complaint) && error.message().len() < 4096, "{error}");
    }

    guest.create_works();
    let app = pod.start(container("app", "true")).await;
    let log_path = node.cri.container_status(&app).await.unwrap().log_path;
    assert_eq!(log_path.unwrap(), pod.log_path("app"));

    let elsewhere = FilesystemIdentifier::new().with_mountpoint("/of-the-guests-choosing");
    let stats = ContainerStats::new()
        .with_memory(MemoryUsage::new().with_usage_bytes(UInt64Value::new().with_value(7)))
        .with_writable_layer(FilesystemUsage::new().with_fs_id(elsewhere));
    guest.reply("ContainerStats", message(ContainerStatsResponse::new().with_stats(stats)));
    let stats = node.cri.container_stats(&app).await.unwrap();
    assert_eq!(stats.memory().usage_bytes().value, 7);
    assert!(!format!("{stats:?}").contains("choosing"), "{stats:?}");

    let on_the_node = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/exec/token", on_the_node.local_addr().unwrap());
    guest.reply("Exec", message(ExecResponse::new().with_url(url)));
    guest.reply("Stream", Reply::Endless(filler.clone()));
    tokio::select! {
        biased;
        _ = on_the_node.accept() => panic!("the shim dialled the address in the guest's URL"),
        outcome = node.cri.exec_sync(&app, ["true"], None) => outcome.unwrap_err(),
    };

    for (name, log) in
        [("flood", Reply::Endless(filler)), ("junk", Reply::Bytes("no record\n".into()))]
    {
        let (guest, pod) = Guest::boot(&node, name).await;
        guest.reply("Log", log);
        pod.start(container("app", "true")).await;
        pod.until_not_ready().await;
        assert_eq!(fs::read(pod.log_path("app")).unwrap(), b"");
    }
    let growth = peak_kib().await - peak_before;
    assert!(growth < 32 << 10, "the shim's memory grew by {growth} KiB");

    // The first guest answers pings, and never a `StopContainer`.
    assert!(pod.is_ready().await);
    node.assert_removable().await;
}

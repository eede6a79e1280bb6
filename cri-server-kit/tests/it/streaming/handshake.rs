//! URLs, tokens, negotiation and the limits that apply before a session starts.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use cri_api::ErrorKind;
use cri_api::v1::{ExecRequest, PortForwardRequest};
use cri_server_kit::streaming::StreamingServer;
use tokio::io::AsyncWriteExt;

use super::runtime::Rig;
use super::wire::{self, SPDY, WEBSOCKET, assert_closes, text};

const V4: &str = "v4.channel.k8s.io";

async fn status(url: &str, headers: &str) -> u16 {
    wire::request(url, headers).await.1[9..12].parse().unwrap()
}

#[tokio::test]
async fn urls_have_a_scheme_a_host_and_the_real_port() {
    let addresses: [(SocketAddr, _); 2] = [
        ((Ipv4Addr::LOCALHOST, 0).into(), "127.0.0.1"),
        ((Ipv6Addr::LOCALHOST, 0).into(), "[::1]"),
    ];
    for (address, host) in addresses {
        if address.is_ipv6() && std::net::TcpListener::bind(address).is_err() {
            eprintln!("skipped: this host has no IPv6 loopback");
            continue;
        }
        let rig = Rig::with(StreamingServer::builder().address(address)).await;
        assert!(rig.exec_url(&["exit"]).await.starts_with(&format!("http://{host}:")));
        assert_eq!(rig.client.exec("c", ["exit"]).output().await.unwrap().stdout, b"out");
    }
}

#[tokio::test]
async fn a_base_url_needs_a_scheme_and_a_host() {
    for bad in [
        "//[::]:10010",
        "node:10010",
        "/cri",
        "",
        "ftp://node",
        "http://",
        "http://node/?a",
        "http://node/a b",
    ] {
        let error = StreamingServer::builder().base_url(bad).bind().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{bad}");
    }
    let rig = Rig::with(StreamingServer::builder().base_url("https://node.invalid:1/cri/")).await;
    assert!(rig.exec_url(&["exit"]).await.starts_with("https://node.invalid:1/cri/exec/"));
}

#[tokio::test]
async fn bad_requests_get_no_url() {
    let rig = Rig::with(StreamingServer::builder().max_tokens(1)).await;
    let good = || ExecRequest::new().with_container_id("c").with_cmd(["exit"]).with_stderr(true);
    for bad in [
        good().with_container_id(""),
        good().with_cmd([""; 0]),
        good().with_stderr(false),
        good().with_tty(true),
    ] {
        assert_eq!(rig.client.exec_url(bad).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    let forward = |port| PortForwardRequest::new().with_pod_sandbox_id("s").with_port([port]);
    for bad in [PortForwardRequest::new(), forward(0), forward(-1), forward(65_536)] {
        assert_eq!(
            rig.client.port_forward_url(bad).await.unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    rig.client.exec_url(good()).await.unwrap();
    assert_eq!(rig.client.exec_url(good()).await.unwrap_err().kind(), ErrorKind::ResourceExhausted);
}

#[tokio::test]
async fn a_token_opens_one_route_once() {
    let rig = Rig::new().await;
    let good = format!("{SPDY}X-Stream-Protocol-Version: {V4}\r\n");
    let url = rig.exec_url(&["exit"]).await;
    assert_eq!(status(&format!("{url}x"), &good).await, 404);
    assert_eq!(status(&format!("{url}?command=other/program"), &good).await, 101);
    assert_eq!(status(&url, &good).await, 404);
    assert_eq!(
        status(&rig.exec_url(&["exit"]).await.replace("/exec/", "/attach/"), &good).await,
        404
    );

    let url = rig.exec_url(&["exit"]).await;
    assert_eq!((status(&url, "").await, status(&url, &good).await), (400, 404));
}

#[tokio::test]
async fn the_clients_first_supported_version_is_echoed() {
    let rig = Rig::new().await;
    let offer = |versions: &[&str]| {
        versions.iter().fold(SPDY.to_owned(), |headers, version| {
            format!("{headers}x-stream-protocol-version: {version}\r\n")
        })
    };
    let client_go =
        ["v5.channel.k8s.io", V4, "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io"];
    let (tcp, head) = wire::request(&rig.exec_url(&["exit", "42"]).await, &offer(&client_go)).await;
    assert!(
        head.contains("\r\nX-Stream-Protocol-Version: v5.channel.k8s.io\r\n")
            && head.contains("\r\nUpgrade: SPDY/3.1\r\n"),
        "{head}"
    );
    let connection = wire::spdy(tcp);
    let (errors, _stdin, _stdout) = (
        wire::open(&connection, "error", &[]).await,
        wire::open(&connection, "stdin", &[]).await,
        wire::open(&connection, "stdout", &[]).await,
    );
    assert!(text(errors.unwrap().reader).await.contains(r#""message":"42""#));

    let head = wire::request(
        &rig.exec_url(&["exit"]).await,
        &offer(&["v9.channel.k8s.io, v3.channel.k8s.io", V4]),
    )
    .await
    .1;
    assert!(head.contains(": v3.channel.k8s.io\r\n"), "{head}");
    let head = wire::request(&rig.forward_url(&[]).await, &offer(&["portforward.k8s.io"])).await.1;
    assert!(head.contains("\r\nX-Stream-Protocol-Version: portforward.k8s.io\r\n"), "{head}");

    let head =
        wire::request(&rig.exec_url(&["exit"]).await, &offer(&["v9.channel.k8s.io"])).await.1;
    assert!(head.starts_with("HTTP/1.1 403"));
    assert_eq!(head.matches("X-Accepted-Stream-Protocol-Versions").count(), 5);
    assert_eq!(status(&rig.exec_url(&["exit"]).await, SPDY).await, 400);
    assert_eq!(
        status(
            &rig.exec_url(&["exit"]).await,
            &format!("{WEBSOCKET}Sec-WebSocket-Protocol: chat\r\n")
        )
        .await,
        403
    );
    assert_eq!(status(&rig.forward_url(&[]).await, WEBSOCKET).await, 400);
    assert_eq!(status(&rig.forward_url(&[80; 128]).await, WEBSOCKET).await, 400);
}

#[tokio::test]
async fn malformed_and_oversized_requests_are_refused() {
    let rig = Rig::new().await;
    let url = rig.exec_url(&["exit"]).await;
    let endless = format!("GET /{}", "a".repeat(600_000));
    for (request, reply) in [
        ("\x16\x03\x01", "400 Bad Request"),
        (&endless, "431 Request Header"),
        ("PUT / HTTP/1.1\r\n\r\n", "405"),
    ] {
        let (mut tcp, _) = wire::connect(&url).await;
        tcp.write_all(request.as_bytes()).await.unwrap();
        assert!(text(tcp).await.contains(reply), "{reply}");
    }
    wire::spdy_socket(&url, V4).await;
}

#[tokio::test]
async fn connections_are_limited_and_a_silent_one_is_dropped() {
    let rig = Rig::with(StreamingServer::builder().max_connections(2)).await;
    let url = rig.exec_url(&["sleep"]).await;
    let silent = wire::connect(&url).await.0;
    let connection = wire::spdy(wire::spdy_socket(&url, V4).await);
    let errors = wire::open(&connection, "error", &[]).await.unwrap();
    assert_eq!(status(&url, SPDY).await, 503);

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(30)).await;
    tokio::time::resume();
    assert_closes(silent).await;
    assert!(text(errors.reader).await.contains("did not open its streams"));
    assert_eq!(rig.record.running(), 0);
}

#[cfg(feature = "streaming-tls")]
#[tokio::test]
async fn tls_needs_a_good_key_and_a_trusting_client() {
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let error = StreamingServer::builder()
        .tls(ours.cert.pem(), other.signing_key.serialize_pem())
        .bind()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);

    let rig = Rig::with(
        StreamingServer::builder().tls(ours.cert.pem(), ours.signing_key.serialize_pem()),
    )
    .await;
    assert!(rig.exec_url(&["exit"]).await.starts_with("https://127.0.0.1:"));
    for options in super::transports() {
        let print = rig.client.exec("c", ["print", "1000000"]);
        let output =
            print.clone().options(options.clone().trust(ours.cert.pem())).output().await.unwrap();
        assert!(output.stdout == super::pattern(1_000_000));
        assert!(
            print
                .clone()
                .options(options.clone().trust(other.cert.pem()))
                .await
                .unwrap_err()
                .message()
                .contains("certificate")
        );
        assert_eq!(print.options(options).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    }
}

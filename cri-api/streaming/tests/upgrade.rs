//! Each end of an upgrade, against the other and against a peer that writes raw HTTP.

use std::error::Error;

use cri_streaming::Connection;
use cri_streaming::channel::Protocol::{self, V1, V4, V5};
use cri_streaming::spdy::{Encoder, Frame, Headers};
use cri_streaming::upgrade::http::Request;
use cri_streaming::upgrade::{self, ConnectError, Kind, Menu, Upgraded};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\n";
const SPDY: &str = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n";
const VERSION: &str = "X-Stream-Protocol-Version: v4.channel.k8s.io\r\n";

fn menu(protocols: &[Protocol]) -> Menu<Protocol> {
    let entries = protocols.iter().map(|&protocol| (protocol.name(), protocol));
    Menu::new().spdy(entries.clone()).websocket(entries)
}

async fn connect(io: DuplexStream, kind: Kind) -> Result<Upgraded<Protocol>, ConnectError> {
    let request = Request::builder().uri("http://user@node:81/exec/a?b").body(()).unwrap();
    upgrade::connect(io, request, kind, &menu(&[V5, V4])).await
}

/// What `connect` sends, and what it makes of `reply` from a server that then stays silent.
async fn answer(kind: Kind, reply: &str) -> (String, Result<Upgraded<Protocol>, ConnectError>) {
    let (near, mut far) = duplex(1 << 20);
    let server = async {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(far.read_u8().await.unwrap().into());
        }
        far.write_all(reply.as_bytes()).await.unwrap();
        head
    };
    tokio::join!(server, connect(near, kind))
}

#[tokio::test]
async fn both_ends_agree_on_the_clients_best() {
    for kind in [Kind::Spdy, Kind::WebSocket] {
        let (near, far) = duplex(64);
        let served = menu(&[V1, V4, V5]);
        let accepting = upgrade::accept(far, |request| served.negotiate(request));
        let (client, server) = tokio::join!(connect(near, kind), accepting);
        let (client, server) = (client.unwrap(), server.unwrap());
        assert_eq!((client.choice, server.choice, server.kind), (V5, V5, kind));

        let client = Connection::spdy(client.transport);
        let _stream = client.open(Headers::new().with("port", "80")).unwrap();
        let opened = Connection::spdy(server.transport).incoming().await.unwrap();
        assert_eq!(opened.headers.get("port"), Some("80"));
    }
}

#[tokio::test]
async fn frames_that_arrive_with_the_request_are_kept() {
    let (mut near, far) = duplex(4096);
    let mut bytes = format!("POST / HTTP/1.1\r\n{SPDY}{VERSION}\r\n").into_bytes();
    Encoder::new().encode(&Frame::Open(1, Headers::new().with("port", "80")), &mut bytes);
    near.write_all(&bytes).await.unwrap();
    let server = upgrade::accept(far, |request| menu(&[V4]).negotiate(request)).await.unwrap();
    let opened = Connection::spdy(server.transport).incoming().await.unwrap();
    assert_eq!(opened.headers.get("port"), Some("80"));
}

#[tokio::test]
async fn offers_are_written_as_go_servers_read_them() {
    let (head, upgraded) = answer(Kind::Spdy, &format!("{SWITCH}{VERSION}\r\n")).await;
    assert_eq!(upgraded.unwrap().choice, V4);
    assert!(head.starts_with("POST /exec/a?b HTTP/1.1\r\nHost: node:81\r\n"), "{head}");
    assert!(head.contains(&format!("Version: v5.channel.k8s.io\r\n{VERSION}")), "{head}");

    let (head, upgraded) = answer(Kind::WebSocket, &format!("{SWITCH}\r\n")).await;
    assert!(matches!(upgraded, Err(ConnectError::WrongAcceptKey)));
    assert!(head.starts_with("GET "), "{head}");
    assert!(head.contains("Protocol: v5.channel.k8s.io, v4.channel.k8s.io\r\n"), "{head}");
}

#[tokio::test(start_paused = true)]
async fn a_bad_reply_is_an_error_that_says_what_came() {
    let endless = format!("HTTP/1.1 500 No\r\n\r\n{}", "a".repeat(100_000));
    let oversized = format!("{SWITCH}A: {}", "a".repeat(600_000));
    let chunked = "HTTP/1.1 403 No\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n";
    for (reply, expected) in [
        (chunked, "status 403: \"no\""),
        ("HTTP/1.1 404 No\r\nContent-Length: 9\r\n\r\nhalf", "status 404: \"half\""),
        (&endless, "status 500"),
        (&format!("{SWITCH}\r\n"), "chose none of v5.channel.k8s.io, v4"),
        (&oversized, "HTTP exchange failed"),
        ("SSH-2.0\r\n", "HTTP exchange failed"),
    ] {
        let error = answer(Kind::Spdy, reply).await.1.unwrap_err();
        let text = error.to_string();
        assert!(text.contains(expected) && text.len() < 5000, "{text}");
        assert!(error.source().is_none_or(|cause| !text.contains(&cause.to_string())));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_client_is_told_and_let_go() {
    let websocket = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let many = "A: b\r\n".repeat(257);
    for (request, expected) in [
        (format!("GET / HTTP/1.0\r\n{SPDY}{VERSION}\r\n"), "needs an upgrade"),
        (format!("GET / HTTP/1.1\r\n{SPDY}\r\n"), "header is missing"),
        (format!("GET / HTTP/1.1\r\n{websocket}\r\n"), "version 13"),
        (format!("GET / HTTP/1.1\r\n{websocket}Sec-WebSocket-Version: 13\r\n\r\n"), "Key"),
        ("GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n".to_owned(), "400"),
        (format!("GET / HTTP/1.1\r\n{many}\r\n"), "431"),
        (format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(70_000)), "414"),
    ] {
        let (mut near, far) = duplex(1 << 20);
        near.write_all(request.as_bytes()).await.unwrap();
        upgrade::accept(far, |request| menu(&[V4]).negotiate(request)).await.unwrap_err();
        let mut reply = String::new();
        near.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains(expected) && reply.matches("HTTP/1.").count() == 1, "{reply}");
    }
}

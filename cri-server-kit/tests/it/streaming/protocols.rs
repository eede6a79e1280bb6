//! The older protocol versions, and peers that break the rules after the upgrade.

use std::time::Duration;

use cri_streaming::Status;
use cri_streaming::channel::{Message, Protocol};
use cri_streaming::spdy::{Encoder, Frame, Headers};
use futures::{SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::Message as WebSocketMessage;

use super::eventually;
use super::runtime::Rig;
use super::wire::{self, assert_closes, text};

#[tokio::test]
async fn spdy_before_v4_reports_in_plain_text() {
    let rig = Rig::new().await;
    for version in ["channel.k8s.io", "v2.channel.k8s.io", "v3.channel.k8s.io"] {
        for (code, report) in [("0", ""), ("3", "command terminated with exit code 3")] {
            let connection =
                wire::spdy(wire::spdy_socket(&rig.exec_url(&["exit", code]).await, version).await);
            let open = |kind| wire::open(&connection, kind, &[]);
            let stdout = open("stdout").await.unwrap();
            for surplus in ["stdout", "stderr", "resize", "other"] {
                assert!(open(surplus).await.is_err(), "{surplus}");
            }
            let (_stdin, errors) = (open("stdin").await.unwrap(), open("error").await.unwrap());
            assert_eq!(
                (text(stdout.reader).await, text(errors.reader).await),
                ("out".into(), report.into())
            );
        }
    }
}

#[tokio::test]
async fn every_websocket_form_sends_ready_output_status_and_a_normal_close() {
    use Protocol::{V1, V1Base64, V4, V4Base64, V5};
    let rig = Rig::new().await;
    for (offer, protocol) in [V1, V1Base64, V4, V4Base64, V5]
        .map(|protocol| (protocol.name(), protocol))
        .into_iter()
        .chain([("", V1)])
    {
        let (socket, head) = wire::websocket(&rig.exec_url(&["exit", "42"]).await, offer).await;
        assert_eq!(
            head.contains(&format!("Sec-Websocket-Protocol: {offer}\r\n")),
            !offer.is_empty()
        );
        let mut messages: Vec<_> = socket.map(Result::unwrap).collect().await;
        assert!(
            matches!(messages.pop(), Some(WebSocketMessage::Close(Some(close))) if u16::from(close.code) == 1000)
        );
        assert!(messages.iter().all(|message| message.is_text() == protocol.is_base64()));

        let status = if protocol.version() >= 4 {
            Status::Exited(42).to_json()
        } else {
            b"command terminated with exit code 42".to_vec()
        };
        let expected = [(1, &b""[..]), (1, b"out"), (3, &status)]
            .map(|(channel, data)| protocol.encode(&Message::Data(channel, data.into())));
        assert_eq!(
            messages.into_iter().map(WebSocketMessage::into_data).collect::<Vec<_>>(),
            expected
        );
    }
}

#[tokio::test]
async fn closing_a_websocket_ends_stdin_only_before_v5() {
    for (protocol, outcome) in [(Protocol::V4, "read 1000000"), (Protocol::V5, "killed")] {
        let rig = Rig::new().await;
        let (mut socket, _) =
            wire::websocket(&rig.exec_url(&["count"]).await, protocol.name()).await;
        for ignored in [&b""[..], b"\x09unknown channel", b"\x04not asked for"] {
            socket.send(WebSocketMessage::binary(ignored)).await.unwrap();
        }
        socket.send(WebSocketMessage::binary(vec![0; 1_000_001])).await.unwrap();
        socket.close(None).await.unwrap();
        eventually("the end", || !rig.record.events().is_empty() && rig.record.running() == 0)
            .await;
        assert_eq!(rig.record.events(), [outcome]);
    }
}

#[tokio::test]
async fn a_slow_command_outlives_the_close_that_ended_its_input() {
    for (command, outcome) in [("slow-count", "read 100000"), ("sleep", "killed")] {
        let rig = Rig::new().await;
        let url = rig.exec_url(&[command]).await;
        let (mut socket, _) = wire::websocket(&url, Protocol::V4.name()).await;
        socket.send(WebSocketMessage::binary(vec![0; 100_001])).await.unwrap();
        socket.close(None).await.unwrap();
        assert_closes(socket.get_mut()).await;
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(5 * 60 * 60)).await;
        tokio::time::resume();
        assert_eq!(rig.record.events(), [outcome]);
    }
}

#[tokio::test]
async fn a_bad_websocket_message_ends_the_session() {
    let oversized = b"\x82\xff\0\0\0\0\x02\0\0\x01\0\0\0\0";
    let (long_close, unknown_close) = (b"\x82\x83\0\0\0\0\xff\0\0", b"\x82\x82\0\0\0\0\xff\x09");
    for bad in [&oversized[..], long_close, unknown_close, b"\x82\x01\0"] {
        let rig = Rig::new().await;
        let (mut socket, _) =
            wire::websocket(&rig.exec_url(&["sleep"]).await, "v5.channel.k8s.io").await;
        socket.get_mut().write_all(bad).await.unwrap();
        assert_closes(socket.get_mut()).await;
        eventually("the kill", || rig.record.events() == ["killed"]).await;
    }
}

#[tokio::test]
async fn a_bad_or_cut_spdy_frame_kills_the_command_before_it_sees_the_end_of_input() {
    let (oversized, garbage) =
        (b"\x80\x03\0\x01\0\xff\xff\xff", b"\x80\x03\0\x02\0\0\0\x08\0\0\0\x01\xff\xff\xff\xff");
    let (unknown_type, cut_stdin) = (b"\x80\x03\0\x63\0\0\0\0", b"\0\0\0\x03\x01\0\0\x09half");
    for bad in [&oversized[..], garbage, unknown_type, cut_stdin] {
        let rig = Rig::new().await;
        let mut tcp = wire::spdy_socket(&rig.exec_url(&["count"]).await, "v4.channel.k8s.io").await;
        let (mut encoder, mut opening) = (Encoder::new(), Vec::new());
        for (id, kind) in [(1, "error"), (3, "stdin"), (5, "stdout")] {
            encoder.encode(&Frame::Open(id, Headers::new().with("streamtype", kind)), &mut opening);
        }
        tcp.write_all(&opening).await.unwrap();
        eventually("the start", || rig.record.running() == 1).await;
        tcp.write_all(bad).await.unwrap();
        if bad == cut_stdin {
            tcp.shutdown().await.unwrap();
        }
        assert_closes(tcp).await;
        eventually("the end", || rig.record.running() == 0).await;
        assert_eq!(rig.record.events(), ["killed"]);
    }
}

//! Port-forward in its three forms.

use std::time::Duration;

use cri_server_kit::streaming::StreamingServer;
use cri_streaming::channel::{Message, Protocol};
use cri_streaming::{Connection, PORT_FORWARD, Stream};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite;

use super::runtime::{CLOSED_PORT, OPEN_PORT, Rig};
use super::wire::{self, SPDY, text};
use super::{eventually, pattern, transports};

async fn assert_flows(from: &mut (impl AsyncWrite + Unpin), to: &mut (impl AsyncRead + Unpin)) {
    from.write_all(b"!").await.unwrap();
    assert_eq!(to.read_u8().await.unwrap(), b'!');
}

/// The error and data streams.
async fn open_pair(connection: &Connection, port: u16, request: &str) -> (Stream, Stream) {
    let headers = [("port", &*port.to_string()), ("requestid", request)];
    (
        wire::open(connection, "error", &headers).await.unwrap(),
        wire::open(connection, "data", &headers).await.unwrap(),
    )
}

async fn echo(mut pod: TcpStream) {
    let (mut from, mut to) = pod.split();
    tokio::io::copy(&mut from, &mut to).await.unwrap();
    to.write_all(b"after the half-close").await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_connections_share_one_and_half_close_passes_through() {
    for options in transports() {
        let mut rig = Rig::new().await;
        let forwarder = rig.client.port_forward("s").options(options).await.unwrap();
        tokio::spawn(async move {
            while let Some(pod) = rig.accepted.recv().await {
                tokio::spawn(echo(pod));
            }
        });
        let round_trip = async |len| {
            let (mut from, mut to) = tokio::io::split(forwarder.connect(OPEN_PORT).await.unwrap());
            let (sent, mut received) = (pattern(len), Vec::new());
            let send = async { to.write_all(&sent).await.and(to.shutdown().await) };
            tokio::try_join!(send, from.read_to_end(&mut received)).unwrap();
            assert!(received == [&sent, &b"after the half-close"[..]].concat());
        };
        futures::future::join_all((0..20).map(|index| round_trip(index * 20_000))).await;
    }
}

#[tokio::test]
async fn what_was_written_arrives_after_the_client_has_left() {
    for options in transports() {
        let mut rig = Rig::new().await;
        let tasks = || Handle::current().metrics().num_alive_tasks();
        tokio::task::yield_now().await;
        let baseline = tasks();
        let mut stream = rig
            .client
            .port_forward("s")
            .options(options)
            .await
            .unwrap()
            .connect(OPEN_PORT)
            .await
            .unwrap();
        let send = async move { stream.write_all(&pattern(2_000_000)).await };
        let mut received = Vec::new();
        tokio::try_join!(send, async {
            rig.accepted.recv().await.unwrap().read_to_end(&mut received).await
        })
        .unwrap();
        assert!(received == pattern(2_000_000));
        eventually("the tasks to end", || tasks() == baseline).await;
        drop(rig);
        eventually("the server to end", || tasks() == 0).await;
    }
}

#[tokio::test]
async fn a_failed_dial_is_explained_and_leaves_the_others_alone() {
    for options in transports() {
        let mut rig = Rig::new().await;
        let forwarder = rig.client.port_forward("s").options(options).await.unwrap();
        let mut good = forwarder.connect(OPEN_PORT).await.unwrap();
        let mut pod = rig.accepted.recv().await.unwrap();
        let error = forwarder.connect(CLOSED_PORT).await.unwrap().read_u8().await.unwrap_err();
        assert_eq!(error.to_string(), "cannot forward port 81: nothing listens there");
        assert_flows(&mut good, &mut pod).await;
    }
}

#[tokio::test]
async fn client_go_hears_of_a_failed_dial_only_when_it_has_nothing_to_lose() {
    let mut rig = Rig::new().await;
    let headers = format!(
        "{SPDY}X-Stream-Protocol-Version: {PORT_FORWARD}\r\nUser-Agent: kubectl/v1.34.0 (linux/amd64) kubernetes/f28b4c9\r\n"
    );
    let connection = wire::spdy(wire::request(&rig.forward_url(&[]).await, &headers).await.0);
    assert!(
        text(open_pair(&connection, CLOSED_PORT, "0").await.0.reader)
            .await
            .contains("nothing listens")
    );

    let (_errors, mut good) = open_pair(&connection, OPEN_PORT, "1").await;
    let mut pod = rig.accepted.recv().await.unwrap();
    assert_flows(&mut good.writer, &mut pod).await;
    let (errors, mut data) = open_pair(&connection, CLOSED_PORT, "2").await;
    assert_eq!(text(errors.reader).await, "");
    assert!(data.reader.read_u8().await.is_err());
}

#[tokio::test]
async fn one_reset_in_the_middle_of_an_upload_ends_only_that_pair() {
    let mut rig = Rig::new().await;
    let connection = wire::spdy(wire::spdy_socket(&rig.forward_url(&[]).await, PORT_FORWARD).await);
    let (first_errors, mut first) = open_pair(&connection, OPEN_PORT, "0").await;
    let mut first_pod = rig.accepted.recv().await.unwrap();
    let (_errors, mut second) = open_pair(&connection, OPEN_PORT, "1").await;
    let mut second_pod = rig.accepted.recv().await.unwrap();

    let upload = async { while first.writer.write_all(&[0; 50_000]).await.is_ok() {} };
    // Closing over unread input sends a TCP reset.
    let reset = async move { first_pod.read_u8().await.unwrap() };
    tokio::join!(upload, reset);

    assert_eq!(text(first_errors.reader).await, "");
    assert_flows(&mut second.writer, &mut second_pod).await;
    assert_flows(&mut second_pod, &mut second.reader).await;
    let (_errors, mut third) = open_pair(&connection, OPEN_PORT, "2").await;
    assert_flows(&mut third.writer, &mut rig.accepted.recv().await.unwrap()).await;
}

#[tokio::test]
async fn streams_pair_by_request_id_or_else_by_stream_id() {
    let mut rig = Rig::new().await;
    let connection = wire::spdy(wire::spdy_socket(&rig.forward_url(&[]).await, PORT_FORWARD).await);
    for (kind, port) in [("data", "0"), ("data", "65536"), ("error", "http"), ("stdin", "80")] {
        assert!(wire::open(&connection, kind, &[("port", port)]).await.is_err(), "{kind} {port}");
    }
    let named = [("port", "80"), ("requestid", "7")];
    let mut data = wire::open(&connection, "data", &named).await.unwrap();
    assert!(wire::open(&connection, "data", &named).await.is_err());

    let _errors = wire::open(&connection, "error", &named[..1]).await.unwrap();
    let mut unnamed = wire::open(&connection, "data", &named[..1]).await.unwrap();
    assert_flows(&mut unnamed.writer, &mut rig.accepted.recv().await.unwrap()).await;

    let _errors = wire::open(&connection, "error", &named).await.unwrap();
    assert_flows(&mut data.writer, &mut rig.accepted.recv().await.unwrap()).await;
}

#[tokio::test]
async fn a_stream_with_no_partner_is_dropped() {
    let rig = Rig::with(StreamingServer::builder().setup_timeout(Duration::from_secs(600))).await;
    let connection = wire::spdy(wire::spdy_socket(&rig.forward_url(&[]).await, PORT_FORWARD).await);
    let lonely = wire::open(&connection, "data", &[("port", "80")]).await.unwrap();
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(600)).await;
    tokio::time::resume();
    lonely.writer.stopped().await;
    assert!(!connection.is_closed());
}

#[tokio::test]
async fn websocket_channels_carry_the_ports_of_the_request() {
    for (offer, protocol) in [
        ("", Protocol::V4),
        ("v5.channel.k8s.io, v4.channel.k8s.io", Protocol::V4),
        ("v4.base64.channel.k8s.io", Protocol::V4Base64),
    ] {
        let mut rig = Rig::new().await;
        let (mut socket, head) =
            wire::websocket(&rig.forward_url(&[CLOSED_PORT, OPEN_PORT]).await, offer).await;
        assert_eq!(head.contains(protocol.name()), !offer.is_empty());
        socket
            .send(tungstenite::Message::binary(protocol.encode(&Message::Data(2, b"?".into()))))
            .await
            .unwrap();
        let mut pod = rig.accepted.recv().await.unwrap();
        assert_eq!(pod.read_u8().await.unwrap(), b'?');
        pod.write_all(b"answer").await.unwrap();
        drop(pod);

        let mut channels: [Vec<u8>; 4] = Default::default();
        while let Some(message) =
            socket.next().await.map(Result::unwrap).filter(|message| !message.is_close())
        {
            let payload = message.into_data();
            let Ok(Some(Message::Data(channel, data))) = protocol.decode(&payload) else {
                panic!("{payload:?}")
            };
            channels[usize::from(channel)].extend_from_slice(&data);
        }
        assert_eq!(
            channels,
            [
                &b"\x51\0"[..],
                b"\x51\0cannot forward port 81: nothing listens there",
                b"\x50\0answer",
                b"\x50\0"
            ]
        );
    }
}

#[tokio::test]
async fn a_websocket_channel_says_when_its_connection_was_reset() {
    let mut rig = Rig::new().await;
    let (mut socket, _) = wire::websocket(&rig.forward_url(&[OPEN_PORT]).await, "").await;
    socket.send(tungstenite::Message::binary(&b"\0unread"[..])).await.unwrap();
    // Closing over unread input sends a TCP reset.
    rig.accepted.recv().await.unwrap().read_u8().await.unwrap();
    let report = socket.skip(2).next().await.unwrap().unwrap().into_data();
    assert!(report.starts_with(b"\x01the forward broke"), "{report:?}");
}

#[tokio::test]
async fn a_pod_that_pauses_gets_all_that_a_departed_client_wrote() {
    for options in transports() {
        let mut rig = Rig::new().await;
        let forwarder = rig.client.port_forward("s").options(options).await.unwrap();
        let mut stream = forwarder.connect(OPEN_PORT).await.unwrap();
        let mut pod = rig.accepted.recv().await.unwrap();
        // Fills every buffer on the way.
        let mut written = 0;
        while let Ok(len) = timeout(Duration::from_millis(200), stream.write(&[0; 60_000])).await {
            written += len.unwrap();
        }
        drop((stream, forwarder));
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(60)).await;
        tokio::time::resume();
        assert_eq!(pod.read_to_end(&mut Vec::new()).await.unwrap(), written);
    }
}

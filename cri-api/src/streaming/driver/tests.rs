//! The driver's timers and bounds, on a paused clock against a peer that writes raw frames.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::streaming::spdy::{Decoder, Encoder, Frame, Headers};

const IDLE: Duration = Duration::from_secs(3600);
const SERVER: Role = Role::Server { idle_timeout: IDLE };

struct Peer {
    io: DuplexStream,
    encoder: Encoder,
    decoder: Decoder,
}

fn start(role: Role) -> (Connection, Peer) {
    let (ours, io) = duplex(4096);
    (
        Connection::spdy(Transport::bare(Socket::new(ours)), role),
        Peer { io, encoder: Encoder::new(), decoder: Decoder::new() },
    )
}

impl Peer {
    async fn send(&mut self, frame: Frame<'_>) {
        let mut bytes = Vec::new();
        self.encoder.encode(&frame, &mut bytes);
        self.io.write_all(&bytes).await.unwrap();
    }

    /// The next frame other than data.
    async fn receive(&mut self) -> Frame<'static> {
        loop {
            let byte = [self.io.read_u8().await.unwrap()];
            return match self.decoder.decode(&mut &byte[..]).unwrap() {
                Some(Frame::Accept(id)) => Frame::Accept(id),
                Some(Frame::Finish(id)) => Frame::Finish(id),
                Some(Frame::Reset(id, status)) => Frame::Reset(id, status),
                Some(Frame::Ping(id)) => Frame::Ping(id),
                Some(Frame::GoAway(id)) => Frame::GoAway(id),
                _ => continue,
            };
        }
    }

    async fn open(&mut self, connection: &mut Connection, id: u32) -> Stream {
        self.send(Frame::Open(id, Headers::new())).await;
        let stream = connection.incoming().await.unwrap();
        stream.accept();
        assert_eq!(self.receive().await, Frame::Accept(id));
        stream
    }

    /// Sends `frame` until the connection takes no more, and returns how often it did.
    async fn flood(&mut self, frame: Frame<'_>) -> usize {
        for sent in 0..100_000 {
            if timeout(Duration::from_millis(10), self.send(frame.clone())).await.is_err() {
                return sent;
            }
        }
        panic!("there is no back-pressure");
    }
}

#[tokio::test(start_paused = true)]
async fn pings_are_echoed_and_hold_off_the_idle_timeout() {
    let (connection, mut peer) = start(SERVER);
    for id in [1, 3] {
        sleep(IDLE - Duration::from_secs(1)).await;
        peer.send(Frame::Ping(id)).await;
        assert_eq!(peer.receive().await, Frame::Ping(id));
    }
    let since = Instant::now();
    connection.closed().await;
    assert_eq!(since.elapsed(), IDLE);
    assert!(connection.failure().unwrap().contains("idle"));
}

#[tokio::test(start_paused = true)]
async fn our_client_keeps_a_quiet_connection_alive() {
    let (server, peer) = start(SERVER);
    let client = Connection::spdy(Transport::bare(Socket::new(peer.io)), Role::Client);
    assert!(timeout(IDLE * 3, server.closed()).await.is_err());
    drop(client);
    server.closed().await;
    assert_eq!(server.failure(), None);
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_control_frame_ends_the_connection() {
    let (connection, mut peer) = start(SERVER);
    peer.io.write_all(b"\x80\x03\0\x01\0\0\0\x40half").await.unwrap();
    timeout(Duration::from_secs(31), connection.closed()).await.unwrap();
    assert!(connection.failure().unwrap().contains("unfinished"));
}

#[tokio::test(start_paused = true)]
async fn unread_input_is_bounded_and_a_departure_is_still_noticed() {
    let (mut connection, mut peer) = start(SERVER);
    let _unread = peer.open(&mut connection, 1).await;
    let kibibytes = peer.flood(Frame::Data(1, &[0; 1024])).await;
    assert!((256..300).contains(&kibibytes), "{kibibytes}");
    drop(peer);
    timeout(Duration::from_secs(2), connection.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn answers_to_a_peer_that_never_reads_are_bounded() {
    let (_connection, mut peer) = start(SERVER);
    assert!(peer.flood(Frame::Ping(1)).await < 6000);
}

#[tokio::test(start_paused = true)]
async fn bad_ids_and_surplus_streams_are_refused() {
    let (mut connection, mut peer) = start(SERVER);
    let mut streams = Vec::new();
    for id in (5..).step_by(2).take(4096) {
        streams.push(peer.open(&mut connection, id).await);
    }
    for (id, status) in [(3, 1), (9000, 1), (9001, 3)] {
        peer.send(Frame::Open(id, Headers::new())).await;
        assert_eq!(peer.receive().await, Frame::Reset(id, status));
    }
    streams.swap_remove(0);
    assert_eq!(
        (peer.receive().await, peer.receive().await),
        (Frame::Finish(5), Frame::Reset(5, 5))
    );
    peer.open(&mut connection, 9003).await;
}

#[tokio::test(start_paused = true)]
async fn closing_waits_until_a_slow_peer_has_read_everything() {
    let (mut connection, mut peer) = start(SERVER);
    let mut stream = peer.open(&mut connection, 1).await;
    stream.writer.write_all(b"last words").await.unwrap();
    drop(stream.writer);
    assert!(timeout(IDLE / 2, connection.close()).await.is_err());
    assert_eq!(
        [peer.receive().await, peer.receive().await, peer.receive().await],
        [Frame::Finish(1), Frame::Ping(2), Frame::GoAway(1)]
    );
    peer.send(Frame::Ping(2)).await;
    timeout(Duration::from_millis(1), connection.close()).await.unwrap();
    assert_eq!(peer.io.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_busy_writer_does_not_starve_another() {
    let (mut connection, mut peer) = start(SERVER);
    let (mut busy, mut other) =
        (peer.open(&mut connection, 1).await, peer.open(&mut connection, 3).await);
    let flood = async { while busy.writer.write_all(&[0; MAX_WRITE_LEN]).await.is_ok() {} };
    let trickle = async {
        for _ in 0..3 {
            other.writer.write_all(b"x").await.unwrap();
        }
    };
    let (mut limited, mut sink) = (peer.io.take(10 * MAX_WRITE_LEN as u64), tokio::io::sink());
    let read = tokio::io::copy(&mut limited, &mut sink);
    assert!(
        tokio::select! { biased; () = flood => false, () = trickle => true, _ = read => false }
    );
}

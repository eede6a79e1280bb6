//! The driver's timers and bounds, on a paused clock against a peer that writes raw frames.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::channel::Protocol;
use crate::spdy::{Decoder, Encoder, Frame, Headers};

const IDLE: Duration = Duration::from_secs(3600);

struct Peer {
    io: DuplexStream,
    encoder: Encoder,
    decoder: Decoder,
}

fn start() -> (Connection, Peer) {
    let (ours, io) = duplex(4096);
    (
        Connection::spdy(Transport::bare(ours, Role::Server).with_idle_timeout(IDLE)),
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
    let (connection, mut peer) = start();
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
    let (server, peer) = start();
    let client = Connection::spdy(Transport::bare(peer.io, Role::Client));
    assert!(timeout(IDLE * 3, server.closed()).await.is_err());
    drop(client);
    server.closed().await;
    assert_eq!(server.failure(), None);
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_control_frame_ends_the_connection() {
    let (connection, mut peer) = start();
    peer.io.write_all(b"\x80\x03\0\x01\0\0\0\x40half").await.unwrap();
    timeout(Duration::from_secs(31), connection.closed()).await.unwrap();
    assert!(connection.failure().unwrap().contains("unfinished"));
}

#[tokio::test(start_paused = true)]
async fn unread_input_is_bounded_and_a_departure_is_still_noticed() {
    let (mut connection, mut peer) = start();
    let _unread = peer.open(&mut connection, 1).await;
    let kibibytes = peer.flood(Frame::Data(1, &[0; 1024])).await;
    assert!((256..300).contains(&kibibytes), "{kibibytes}");
    drop(peer);
    timeout(Duration::from_secs(2), connection.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn answers_to_a_peer_that_never_reads_are_bounded() {
    let (_connection, mut peer) = start();
    assert!(peer.flood(Frame::Ping(1)).await < 6000);
}

#[tokio::test(start_paused = true)]
async fn bad_ids_and_surplus_streams_are_refused() {
    let (mut connection, mut peer) = start();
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
    let (mut connection, mut peer) = start();
    let mut stream = peer.open(&mut connection, 1).await;
    stream.writer.write_all(b"the end").await.unwrap();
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
    let (mut connection, mut peer) = start();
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

#[tokio::test(start_paused = true)]
async fn the_unread_input_of_many_streams_is_bounded_and_none_is_lost() {
    const LEN: usize = 200_000;
    let (near, far) = duplex(64 * 1024);
    let client = Connection::spdy(Transport::bare(near, Role::Client));
    let mut server = Connection::spdy(Transport::bare(far, Role::Server));
    let data = vec![0; LEN];
    let mut pairs = Vec::new();
    loop {
        let mut sending = client.open(Headers::new()).unwrap();
        let Ok(receiving) = timeout(Duration::from_millis(10), server.incoming()).await else {
            break;
        };
        let receiving = receiving.inspect(Stream::accept).unwrap();
        let sent = timeout(Duration::from_millis(10), sending.writer.write_all(&data)).await;
        pairs.push((sending, receiving));
        assert!(pairs.len() < 400, "there is no back-pressure");
        if sent.is_err() {
            break;
        }
    }
    assert_eq!(pairs.len(), (64usize << 20).div_ceil(LEN));

    // Reading and dropping both give the room back.
    pairs.truncate(1);
    let (sending, receiving) = &mut pairs[0];
    let send = async { sending.writer.write_all(&vec![0; 70 << 20]).await };
    let mut all = (&mut receiving.reader).take((LEN + (70 << 20)) as u64);
    let mut sink = tokio::io::sink();
    let both = async { tokio::try_join!(send, tokio::io::copy_buf(&mut all, &mut sink)) };
    timeout(Duration::from_secs(10), both).await.unwrap().unwrap();
    assert_eq!(all.limit(), 0);
}

#[tokio::test(start_paused = true)]
async fn misuse_is_an_error_and_corrupts_nothing() {
    let (mut server, mut peer) = start();
    assert_eq!(server.open(Headers::new()).unwrap_err().kind(), ErrorKind::InvalidInput);
    let mut stream = peer.open(&mut server, 1).await;
    let queued = (0..1000).take_while(|_| stream.writer.send_now(&[0; 1024]).is_ok()).count();
    assert!((64..70).contains(&queued), "{queued}");

    let bare = || Transport::bare(duplex(64).0, Role::Client);
    let long = Headers::new().with("port", "8".repeat(20_000));
    assert_eq!(Connection::spdy(bare()).open(long).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(Connection::channels(bare(), Protocol::V4, 5).is_err());
    let websocket = Transport::websocket(duplex(64).0, Role::Client).await;
    assert!(Connection::channels(websocket, Protocol::V4Base64, 81).is_err());
}

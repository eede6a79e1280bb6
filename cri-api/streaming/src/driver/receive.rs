//! The receiving side: decodes what arrives and hands it to the streams.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::inbox::End;
use super::outbox::Framing;
use super::shared::{Lease, Shared};
use super::stream::{PROTOCOL_ERROR, REFUSED_STREAM, Stream};
use super::transport::Source;
use crate::channel::{Message, Protocol};
use crate::lock::lock;
use crate::spdy::{Decoder, Frame, Headers};

const MAX_STREAMS: usize = 4096;
/// After this many frames that call for an answer, reading waits until the answers have left.
const MAX_UNSENT_ANSWERS: u32 = 4096;
/// A control frame left unfinished for this long ends the connection, and a client that hears
/// nothing for this long sends a heartbeat.
const QUIET_PERIOD: Duration = Duration::from_secs(30);
const STALLED_HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Receiver {
    shared: Arc<Shared>,
    lease: Weak<Lease>,
    opened: mpsc::Sender<Stream>,
    channel_count: u8,
    answers: u32,
}

impl Receiver {
    pub(super) fn new(
        shared: Arc<Shared>,
        lease: Weak<Lease>,
        opened: mpsc::Sender<Stream>,
        channel_count: u8,
    ) -> Self {
        Self { shared, lease, opened, channel_count, answers: 0 }
    }

    /// Reads until the peer closes in good order or something fails.
    pub(super) async fn run(mut self, source: &mut Source) -> io::Result<()> {
        let mut decoder = None;
        loop {
            let Ok(input) = timeout(QUIET_PERIOD, source.next()).await else {
                if decoder.as_ref().is_some_and(Decoder::is_inside_control_frame) {
                    return Err(io::Error::new(
                        io::ErrorKind::TimedOut,
                        "the peer left a SPDY control frame unfinished",
                    ));
                }
                // The client sends a heartbeat only after this silence, when no output is in
                // transit. Go's server closes its socket early, so a frame from us would get a TCP
                // reset, which discards the output that we have not read yet.
                if self.shared.role.is_client() {
                    lock(&self.shared.outbox).send_heartbeat();
                }
                continue;
            };
            let Some(mut input) = input? else {
                let whole = decoder.as_ref().is_none_or(Decoder::is_between_frames);
                return if whole {
                    Ok(())
                } else {
                    Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the connection ended inside a SPDY frame",
                    ))
                };
            };
            lock(&self.shared.outbox).last_active = Instant::now();
            if let Framing::Channels(protocol) = self.shared.framing {
                self.on_message(protocol, input).await?;
                continue;
            }
            let decoder = decoder.get_or_insert_with(Decoder::new);
            while let Some(frame) = decoder.decode(&mut input)? {
                if self.on_frame(frame).await.is_break() {
                    return Ok(());
                }
            }
        }
    }

    async fn on_message(&self, protocol: Protocol, payload: &[u8]) -> io::Result<()> {
        match protocol.decode(payload)? {
            Some(Message::Data(channel, data)) => self.deliver(channel.into(), &data).await,
            Some(Message::Close(channel)) if channel < self.channel_count => {
                self.shared.inbox(channel.into()).iter().for_each(|inbox| inbox.end(End::Finished))
            }
            Some(Message::Close(channel)) => {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    format!("a close signal names the unknown channel {channel}"),
                ));
            }
            None => {}
        }
        Ok(())
    }

    async fn on_frame(&mut self, frame: Frame<'_>) -> ControlFlow<()> {
        let close_ping = self.shared.close_ping_id();
        match frame {
            Frame::Data(id, data) => self.deliver(id, data).await,
            Frame::Finish(id) => {
                self.shared.inbox(id).iter().for_each(|inbox| inbox.end(End::Finished))
            }
            Frame::Accept(id) => self.shared.inbox(id).iter().for_each(|inbox| inbox.accept()),
            Frame::Reset(id, _) => self.shared.inbox(id).iter().for_each(|inbox| inbox.reset()),
            Frame::Open(id, headers) => self.on_open(id, headers).await,
            Frame::Ping(id) if id % 2 != close_ping % 2 => self.answer(Some(Frame::Ping(id))).await,
            Frame::Ping(id) if id == close_ping && lock(&self.shared.outbox).is_sealed() => {
                return ControlFlow::Break(());
            }
            Frame::Ping(_) => {}
            Frame::GoAway(_) => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    async fn deliver(&self, id: u32, mut data: &[u8]) {
        let Some(inbox) = self.shared.inbox(id) else { return };
        loop {
            data = inbox.offer(data);
            if data.is_empty() {
                return;
            }
            // The inbox is full, so the socket is not being read and its end would go unnoticed. A
            // failed write is the only sign that the client has left.
            while timeout(STALLED_HEARTBEAT_PERIOD, inbox.wait_for_room()).await.is_err() {
                if !self.shared.role.is_client() {
                    lock(&self.shared.outbox).send_heartbeat();
                }
            }
        }
    }

    async fn on_open(&mut self, id: u32, headers: Headers) {
        let shared = &self.shared;
        let refusal = if shared.role.is_client()
            || id.is_multiple_of(2)
            || shared.last_stream.fetch_max(id, Relaxed) >= id
        {
            shared.inbox(id).iter().for_each(|inbox| inbox.reset());
            Some(PROTOCOL_ERROR)
        } else if let Some(lease) =
            self.lease.upgrade().filter(|_| shared.stream_count() < MAX_STREAMS)
        {
            // A stream that nobody takes is dropped here, which refuses it.
            let _ = self.opened.send(Stream::new(lease, id, headers)).await;
            None
        } else {
            Some(REFUSED_STREAM)
        };
        self.answer(refusal.map(|status| Frame::Reset(id, status))).await;
    }

    /// Sends `frame`, or with `None` only counts an answer that the stream's owner will send. Every
    /// `MAX_UNSENT_ANSWERS` it waits for a flush, so that a peer that never reads cannot fill the
    /// outbox.
    async fn answer(&mut self, frame: Option<Frame<'_>>) {
        let outbox = &self.shared.outbox;
        if let Some(frame) = frame {
            let _ = lock(outbox).send_frame(&frame);
        }
        self.answers += 1;
        if self.answers == MAX_UNSENT_ANSWERS {
            self.answers = 0;
            let mark = lock(outbox).queued();
            let _ = poll_fn(|cx| lock(outbox).poll_flushed(mark, cx)).await;
        }
    }
}

//! The sending side, which all the streams of a connection share.

use std::io;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Message as WebSocketMessage;

use super::transport::Sink;
use crate::channel::{Message, Protocol};
use crate::spdy::{self, Encoder, Frame};

/// A sequence number of the frames queued on a connection. A writer compares its last one with
/// `Outbox::flushed` to learn whether its data has left.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Mark(u64);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Spdy,
    Channels(Protocol),
}

pub(super) struct Outbox {
    /// `None` once a write has failed or the connection has ended.
    sink: Option<Sink>,
    framing: Framing,
    encoder: Encoder,
    /// The closing frames are queued, and nothing may follow them.
    sealed: bool,
    queued: Mark,
    flushed: Mark,
    writers: Vec<Waker>,
    flusher: Waker,
    /// When anything last moved, in either direction.
    pub(super) last_active: Instant,
}

impl Outbox {
    pub(super) fn new(sink: Sink, framing: Framing) -> Self {
        Self {
            sink: Some(sink),
            framing,
            encoder: Encoder::new(),
            sealed: false,
            queued: Mark(0),
            flushed: Mark(0),
            writers: Vec::new(),
            flusher: Waker::noop().clone(),
            last_active: Instant::now(),
        }
    }

    pub(super) fn send_data(&mut self, stream: u32, data: &[u8]) -> io::Result<Mark> {
        self.last_active = Instant::now();
        match self.framing {
            Framing::Spdy => {
                self.send(|sink| sink.push_frame(&spdy::data_header(stream, 0, data.len()), data))
            }
            Framing::Channels(protocol) => {
                self.send_message(protocol, &Message::Data(stream as u8, data.into()))
            }
        }
    }

    pub(super) fn send_frame(&mut self, frame: &Frame<'_>) -> io::Result<Mark> {
        let mut bytes = Vec::new();
        self.encoder.encode(frame, &mut bytes);
        self.send(|sink| sink.push_frame(&bytes, &[]))
    }

    pub(super) fn send_message(
        &mut self,
        protocol: Protocol,
        message: &Message<'_>,
    ) -> io::Result<Mark> {
        let payload = protocol.encode(message);
        let message = if protocol.is_base64() {
            WebSocketMessage::text(String::from_utf8(payload).map_err(io::Error::other)?)
        } else {
            WebSocketMessage::binary(payload)
        };
        self.send_websocket(message)
    }

    /// Finds out whether the peer has gone, by sending a frame that it ignores: the write fails if
    /// it has. Does nothing while other bytes are waiting, as they serve the same purpose.
    ///
    /// A ping would not do. Go answers pings from the worker that also delivers output, and that
    /// worker would block writing the answer behind the peer's own stalled upload.
    pub(super) fn send_heartbeat(&mut self) {
        if self.flushed == self.queued {
            let _ = match self.framing {
                Framing::Spdy => self.send(|sink| sink.push_frame(&spdy::EMPTY_SETTINGS, &[])),
                Framing::Channels(_) => self.send_websocket(WebSocketMessage::Pong(Bytes::new())),
            };
        }
    }

    /// Queues the closing frames. The peer's answer to them shows that it has read everything
    /// before.
    pub(super) fn send_close(&mut self, ping: u32, last_stream: u32) {
        let _ = match self.framing {
            Framing::Spdy => self
                .send_frame(&Frame::Ping(ping))
                .and_then(|_| self.send_frame(&Frame::GoAway(last_stream))),
            Framing::Channels(_) => self.send(|sink| {
                sink.push_close();
                Ok(())
            }),
        };
        self.sealed = true;
    }

    pub(super) fn queued(&self) -> Mark {
        self.queued
    }

    pub(super) fn has_flushed(&self, mark: Mark) -> bool {
        self.flushed >= mark
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.sealed
    }

    fn send_websocket(&mut self, message: WebSocketMessage) -> io::Result<Mark> {
        self.send(|sink| {
            sink.push_message(message);
            Ok(())
        })
    }

    fn send(&mut self, push: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<Mark> {
        let sink = self.sink.as_mut().filter(|_| !self.sealed).ok_or_else(closed)?;
        if let Err(error) = push(sink) {
            self.shut();
            return Err(error);
        }
        let was_idle = self.flushed == self.queued;
        self.queued.0 += 1;
        if was_idle {
            self.flush(&mut Context::from_waker(Waker::noop()));
        }
        // The flush above polled the socket with a no-op waker, which may have replaced the
        // flusher's. Waking the flusher makes it register again.
        if self.flushed != self.queued {
            self.flusher.wake_by_ref();
        }
        Ok(self.queued)
    }

    fn flush(&mut self, cx: &mut Context<'_>) {
        match self.sink.as_mut().map(|sink| sink.poll_flush(cx)) {
            Some(Poll::Ready(Ok(()))) => {
                self.flushed = self.queued;
                self.writers.drain(..).for_each(Waker::wake);
            }
            Some(Poll::Ready(Err(_))) => drop(self.shut()),
            Some(Poll::Pending) | None => {}
        }
    }

    /// The flusher: sends the frames that did not fit into the socket when they were queued. Ready
    /// only once sending has failed.
    pub(super) fn poll_run(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.flusher.clone_from(cx.waker());
        if self.flushed != self.queued {
            self.flush(cx);
        }
        if self.sink.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Ready once everything up to `mark` is with the operating system.
    pub(super) fn poll_flushed(
        &mut self,
        mark: Mark,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_flushed(mark) {
            return Poll::Ready(Ok(()));
        }
        if self.sink.is_none() {
            return Poll::Ready(Err(closed()));
        }
        if !self.writers.iter().any(|writer| writer.will_wake(cx.waker())) {
            self.writers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Fails every write from now on.
    pub(super) fn shut(&mut self) -> Option<Sink> {
        self.writers.drain(..).for_each(Waker::wake);
        self.flusher.wake_by_ref();
        self.sink.take()
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the streaming connection is closed")
}

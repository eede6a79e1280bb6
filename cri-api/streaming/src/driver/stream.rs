//! The two halves of one stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::inbox::Inbox;
use super::outbox::{Framing, Mark};
use super::shared::{Lease, Shared};
use crate::channel::{Message, STDIN};
use crate::lock::lock;
use crate::spdy::{Frame, Headers};

/// The most data that a [`Writer`] puts in one frame, and so a good size for a copy buffer.
pub const MAX_WRITE_LEN: usize = 64 * 1024;

// Status codes of SPDY's `RST_STREAM` frame.
pub(super) const PROTOCOL_ERROR: u32 = 1;
pub(super) const REFUSED_STREAM: u32 = 3;
const CANCEL: u32 = 5;

/// A SPDY stream or a WebSocket channel. Dropping both halves before the peer has finished resets
/// it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stream {
    /// What the peer opened it with. Empty for a channel, and for a stream that we opened.
    pub headers: Headers,
    /// The incoming half.
    pub reader: Reader,
    /// The outgoing half.
    pub writer: Writer,
}

impl Stream {
    pub(super) fn new(lease: Arc<Lease>, id: u32, headers: Headers) -> Self {
        let inbox = Arc::new(Inbox::new(lease.0.budget.clone()));
        lease.0.register(id, &inbox);
        let handle = Arc::new(Handle { id, inbox, lease });
        Self {
            headers,
            reader: Reader { handle: handle.clone(), buffer: Vec::new(), position: 0 },
            writer: Writer { handle, last: Mark::default(), unsent: 0, finished: false },
        }
    }

    /// The stream id or channel number.
    pub fn id(&self) -> u32 {
        self.writer.handle.id
    }

    /// Accepts a stream that the peer opened. Dropping it instead refuses it.
    pub fn accept(&self) {
        let handle = &self.writer.handle;
        if handle.shared().framing == Framing::Spdy && !handle.is_established() {
            handle.inbox.accept();
            let _ = lock(&handle.shared().outbox).send_frame(&Frame::Accept(handle.id));
        }
    }

    /// Waits until the peer accepts a stream that we opened. A channel needs no accepting.
    ///
    /// # Errors
    ///
    /// `ConnectionRefused` if the peer refuses it, and `ConnectionAborted` if the connection ends.
    pub async fn accepted(&self) -> io::Result<()> {
        if self.reader.handle.shared().framing != Framing::Spdy {
            return Ok(());
        }
        let inbox = &self.reader.handle.inbox;
        inbox.wait_for_answer().await;
        match (inbox.is_accepted(), inbox.is_reset()) {
            (true, _) => Ok(()),
            (false, true) => {
                Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the peer refused the stream"))
            }
            (false, false) => Err(io::Error::new(
                io::ErrorKind::ConnectionAborted,
                "the connection ended before the stream was accepted",
            )),
        }
    }
}

struct Handle {
    id: u32,
    inbox: Arc<Inbox>,
    lease: Arc<Lease>,
}

impl Handle {
    fn shared(&self) -> &Shared {
        &self.lease.0
    }

    /// Whether the peer regards the stream as open. One that we have not accepted can only be
    /// refused.
    fn is_established(&self) -> bool {
        self.shared().role.is_client() || self.inbox.is_accepted()
    }

    fn send_reset(&self) {
        if self.shared().framing == Framing::Spdy && !self.inbox.is_reset() {
            let status = if self.is_established() { CANCEL } else { REFUSED_STREAM };
            let _ = lock(&self.shared().outbox).send_frame(&Frame::Reset(self.id, status));
        }
        self.inbox.reset();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared().unregister(self.id);
        if !self.inbox.has_ended() || !self.is_established() {
            self.send_reset();
        }
    }
}

/// The incoming half of a stream. Once it is dropped, its input is discarded.
///
/// Everything that arrived is read first. Then the peer's FIN reads as the end, a reset of the
/// stream as `ConnectionReset`, and an orderly close of the whole connection as
/// `ConnectionAborted`.
pub struct Reader {
    handle: Arc<Handle>,
    buffer: Vec<u8>,
    position: usize,
}

impl AsyncBufRead for Reader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.buffer.is_empty() {
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            ready!(this.handle.inbox.poll_take(&mut this.buffer, cx))?;
            budget.made_progress();
        }
        Poll::Ready(Ok(&this.buffer[this.position..]))
    }

    fn consume(self: Pin<&mut Self>, amount: usize) {
        let this = self.get_mut();
        this.position += amount;
        if this.position >= this.buffer.len() {
            this.position = 0;
            this.handle.inbox.give_back(&mut this.buffer);
        }
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let data = ready!(self.as_mut().poll_fill_buf(cx))?;
        let len = data.len().min(out.remaining());
        out.put_slice(&data[..len]);
        self.consume(len);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.handle.inbox.abandon();
    }
}

/// The outgoing half of a stream. What it accepts is sent with no need to flush; dropping it
/// finishes the stream.
pub struct Writer {
    handle: Arc<Handle>,
    last: Mark,
    /// The bytes queued since this writer last had nothing waiting.
    unsent: usize,
    finished: bool,
}

impl Writer {
    /// Queues one message, even an empty one, without waiting for room. For the few short ones that
    /// open or end a session.
    ///
    /// # Errors
    ///
    /// `BrokenPipe` if the stream or the connection has ended. `WouldBlock` if more than
    /// [`MAX_WRITE_LEN`] bytes of this writer's would then be waiting.
    pub fn send_now(&mut self, data: &[u8]) -> io::Result<()> {
        if self.finished || self.handle.inbox.is_reset() {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the stream is closed"));
        }
        let mut outbox = lock(&self.handle.shared().outbox);
        let waiting = if outbox.has_flushed(self.last) { 0 } else { self.unsent };
        // An empty message counts as one byte, so that those cannot be queued without limit either.
        let unsent = waiting + data.len().max(1);
        if unsent > MAX_WRITE_LEN {
            return Err(io::Error::new(io::ErrorKind::WouldBlock, "the stream has no room"));
        }
        self.last = outbox.send_data(self.handle.id, data)?;
        self.unsent = unsent;
        Ok(())
    }

    /// Ends both directions at once, so that the peer can tell that the data was cut short. A
    /// channel has no way to tell the peer.
    pub fn reset(&mut self) {
        self.handle.send_reset();
    }

    /// Waits until writing is futile, because the stream was reset or the connection is gone.
    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        let inbox = self.handle.inbox.clone();
        let closed = self.handle.shared().closed.clone();
        async move {
            closed.run_until_cancelled(inbox.wait_for_reset()).await;
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        let handle = &self.handle;
        let shared = self.handle.shared();
        if std::mem::replace(&mut self.finished, true) || handle.inbox.is_reset() {
            return Ok(());
        }
        self.last = match shared.framing {
            Framing::Spdy if handle.is_established() => {
                lock(&shared.outbox).send_frame(&Frame::Finish(handle.id))?
            }
            // Peers act on v5's close signal only for stdin, so no other channel sends one.
            Framing::Channels(protocol)
                if shared.role.is_client() && handle.id == u32::from(STDIN) =>
            {
                if protocol.version() < 5 {
                    return Err(io::Error::new(
                        io::ErrorKind::Unsupported,
                        format!("{} over WebSocket cannot close stdin", protocol.name()),
                    ));
                }
                lock(&shared.outbox).send_message(protocol, &Message::Close(STDIN))?
            }
            _ => self.last,
        };
        Ok(())
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        // One frame per writer may wait, which bounds memory and gives every stream its turn.
        ready!(self.as_mut().poll_flush(cx))?;
        let data = &data[..data.len().min(MAX_WRITE_LEN)];
        if !data.is_empty() {
            self.send_now(data)?;
        }
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.handle.shared().outbox).poll_flushed(self.last, cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.finish() {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Poll::Ready(Err(error)),
            // As with a pipe, closing succeeds even if the other end has left.
            _ => self.poll_flush(cx),
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.handle.id).finish()
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Writer").field(&self.handle.id).finish()
    }
}

//! What carries the frames: the bare socket, or WebSocket messages.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadHalf, WriteHalf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{self, CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::lock::lock;

const READ_LEN: usize = 128 * 1024;
/// `DefaultMaxPayloadBytes` of Go's `x/net/websocket`. It has to be this large because v4 clients
/// send a whole file as one message.
const MAX_MESSAGE_LEN: usize = 32 << 20;
/// Our own messages are flushed one at a time and are far smaller. The buffer fills only with pongs
/// to a peer that pings and never reads.
const MAX_WRITE_BUFFER_LEN: usize = 1 << 20;

/// The kubelet's `streamingConnectionIdleTimeout`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4 * 60 * 60);
const LINGER: Duration = Duration::from_secs(5);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

type WebSocket = Arc<Mutex<WebSocketStream<Box<dyn Io>>>>;

/// Which end of a connection this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// Opens streams, and keeps a quiet connection alive.
    Client,
    /// Accepts streams, and ends a connection that stays idle.
    Server,
}

impl Role {
    pub(super) fn is_client(self) -> bool {
        self == Self::Client
    }
}

/// A socket that has finished with HTTP, and the settings for the
/// [`Connection`](super::Connection) that will run on it.
#[must_use]
pub struct Transport {
    pub(super) role: Role,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) linger: Duration,
    pub(super) source: Source,
    pub(super) sink: Sink,
}

impl Transport {
    /// Frames go on the socket as they are.
    pub fn bare(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, role: Role) -> Self {
        let (reader, writer) = tokio::io::split(Box::new(io) as Box<dyn Io>);
        let source = Source::Bare { reader, buffer: Vec::new() };
        Self::new(role, source, Sink::Bare { writer, backlog: BytesMut::new() })
    }

    /// Frames go in WebSocket messages.
    pub async fn websocket(
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        role: Role,
    ) -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_LEN / 2)
            .write_buffer_size(0)
            .max_write_buffer_size(MAX_WRITE_BUFFER_LEN)
            .max_message_size(Some(MAX_MESSAGE_LEN))
            .max_frame_size(Some(MAX_MESSAGE_LEN));
        let end = if role.is_client() { protocol::Role::Client } else { protocol::Role::Server };
        let io: Box<dyn Io> = Box::new(io);
        let socket = WebSocketStream::from_raw_socket(io, end, Some(config)).await;
        let socket = Arc::new(Mutex::new(socket));
        let source = Source::WebSocket { socket: socket.clone(), message: Bytes::new() };
        Self::new(role, source, Sink::WebSocket { socket, backlog: VecDeque::new() })
    }

    fn new(role: Role, source: Source, sink: Sink) -> Self {
        let idle_timeout = (role == Role::Server).then_some(IDLE_TIMEOUT);
        Self { role, idle_timeout, linger: LINGER, source, sink }
    }

    /// Ends the connection after this long with no traffic; pings count as traffic. The default is
    /// 4 hours for a server, and never for a client.
    pub fn with_idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// How long the peer has to read what was written, once the connection and all its streams are
    /// dropped. The default is 5 s.
    pub fn with_linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

pub(super) enum Source {
    Bare { reader: ReadHalf<Box<dyn Io>>, buffer: Vec<u8> },
    WebSocket { socket: WebSocket, message: Bytes },
}

impl Source {
    /// The next bytes or message. It is empty for a WebSocket ping or pong, and `None` after an
    /// orderly close. Cancel safe.
    pub(super) async fn next(&mut self) -> io::Result<Option<&[u8]>> {
        match self {
            Self::Bare { reader, buffer } => {
                buffer.clear();
                buffer.reserve(READ_LEN);
                let len = reader.read_buf(buffer).await?;
                Ok((len > 0).then_some(&buffer[..]))
            }
            Self::WebSocket { socket, message } => {
                *message = Bytes::new();
                match poll_fn(|cx| lock(socket).poll_next_unpin(cx))
                    .await
                    .transpose()
                    .map_err(to_io)?
                {
                    None | Some(Message::Close(_)) => return Ok(None),
                    Some(data @ (Message::Binary(_) | Message::Text(_))) => {
                        *message = data.into_data()
                    }
                    Some(_) => {}
                }
                Ok(Some(message))
            }
        }
    }
}

/// Takes frames without waiting; `poll_flush` sends them.
pub(super) enum Sink {
    Bare { writer: WriteHalf<Box<dyn Io>>, backlog: BytesMut },
    WebSocket { socket: WebSocket, backlog: VecDeque<Message> },
}

impl Sink {
    /// Queues a SPDY frame. On an idle bare socket it is written in place, and only what does not
    /// fit is copied.
    pub(super) fn push_frame(&mut self, head: &[u8], payload: &[u8]) -> io::Result<()> {
        match self {
            Self::Bare { writer, backlog } => {
                let mut written = 0;
                let slices = [IoSlice::new(head), IoSlice::new(payload)];
                if backlog.is_empty()
                    && let Poll::Ready(result) = Pin::new(writer)
                        .poll_write_vectored(&mut Context::from_waker(Waker::noop()), &slices)
                {
                    written = result?;
                }
                backlog.extend_from_slice(head.get(written..).unwrap_or_default());
                backlog.extend_from_slice(&payload[written.saturating_sub(head.len())..]);
            }
            Self::WebSocket { backlog, .. } => {
                backlog.push_back(Message::binary([head, payload].concat()))
            }
        }
        Ok(())
    }

    /// Queues a WebSocket message. Does nothing on a bare socket.
    pub(super) fn push_message(&mut self, message: Message) {
        if let Self::WebSocket { backlog, .. } = self {
            backlog.push_back(message);
        }
    }

    /// Queues a WebSocket Close frame with code 1000. Go clients treat any other code as a failure.
    pub(super) fn push_close(&mut self) {
        self.push_message(Message::Close(Some(CloseFrame {
            code: CloseCode::Normal,
            reason: "".into(),
        })));
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Bare { writer, backlog } => {
                while !backlog.is_empty() {
                    match ready!(Pin::new(&mut *writer).poll_write(cx, backlog))? {
                        0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                        written => backlog.advance(written),
                    }
                }
                Pin::new(writer).poll_flush(cx)
            }
            Self::WebSocket { socket, backlog } => {
                let mut socket = lock(socket);
                loop {
                    ready!(socket.poll_flush_unpin(cx)).map_err(to_io)?;
                    let Some(message) = backlog.pop_front() else { return Poll::Ready(Ok(())) };
                    socket.start_send_unpin(message).map_err(to_io)?;
                }
            }
        }
    }

    /// Sends what is queued and ends the transport in good order.
    pub(super) async fn close(mut self) -> io::Result<()> {
        self.push_close();
        poll_fn(|cx| self.poll_flush(cx)).await?;
        poll_fn(|cx| match &mut self {
            Self::Bare { writer, .. } => Pin::new(writer).poll_shutdown(cx),
            Self::WebSocket { socket, .. } => Pin::new(lock(socket).get_mut()).poll_shutdown(cx),
        })
        .await
    }
}

fn to_io(error: tungstenite::Error) -> io::Error {
    use tungstenite::error::ProtocolError::{ResetWithoutClosingHandshake, SendAfterClosing};
    match error {
        tungstenite::Error::Io(error) => error,
        tungstenite::Error::Protocol(ResetWithoutClosingHandshake) => {
            io::Error::new(io::ErrorKind::UnexpectedEof, "the WebSocket ended with no Close frame")
        }
        tungstenite::Error::Protocol(SendAfterClosing)
        | tungstenite::Error::AlreadyClosed
        | tungstenite::Error::ConnectionClosed => io::ErrorKind::BrokenPipe.into(),
        other => io::Error::new(io::ErrorKind::InvalidData, other.to_string()),
    }
}

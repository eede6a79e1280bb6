//! TCP connections into a sandbox.

use std::future::IntoFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use cri_api::v1::PortForwardRequest;
use cri_api::{Error, Result, SandboxId};
use cri_streaming::spdy::Headers;
use cri_streaming::upgrade::Menu;
use cri_streaming::{Connection, PORT_FORWARD, PORT_FORWARD_TUNNEL, Reader, Stream, Writer};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::child::read_buffered;
use super::command::open;
use super::connect::ConnectOptions;
use crate::client::Client;

const MAX_ERROR_MESSAGE_LEN: u64 = 16 * 1024;
/// After the data stream has ended, how long to wait for a message on the error stream.
const ERROR_MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long data that was written before a drop is still offered to a slow reader, as with a TCP
/// socket. It is the default of the kubelet's `streamingConnectionIdleTimeout`, after which the
/// runtime ends a stalled connection anyway.
const LINGER: Duration = Duration::from_secs(4 * 60 * 60);

impl Client {
    /// Prepares to reach TCP ports of a ready sandbox. Await the result to connect to the runtime.
    pub fn port_forward(&self, sandbox: impl Into<SandboxId>) -> PortForward {
        PortForward {
            client: self.clone(),
            sandbox: sandbox.into(),
            options: ConnectOptions::new(),
        }
    }
}

/// A port-forward that has not started. Awaiting it gives a [`PortForwarder`], and is cancel safe.
///
/// # Errors
///
/// Awaiting fails if the runtime refuses the call or its streaming server cannot be reached.
#[derive(Debug, Clone)]
#[must_use = "nothing happens until it is awaited"]
pub struct PortForward {
    client: Client,
    sandbox: SandboxId,
    options: ConnectOptions,
}

impl PortForward {
    /// Chooses the transport, timeout or trusted certificates.
    pub fn options(mut self, options: ConnectOptions) -> Self {
        self.options = options;
        self
    }
}

impl IntoFuture for PortForward {
    type Output = Result<PortForwarder>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<PortForwarder>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let url = || {
                self.client.port_forward_url(
                    PortForwardRequest::new().with_pod_sandbox_id(self.sandbox.as_str()),
                )
            };
            let menu =
                Menu::new().spdy([(PORT_FORWARD, ())]).websocket([(PORT_FORWARD_TUNNEL, ())]);
            let upgraded = self.options.open(url, menu).await?;
            let connection = Connection::spdy(upgraded.transport.with_linger(LINGER));
            Ok(PortForwarder(Arc::new(Forwarder {
                connection,
                next_request: AtomicU64::new(0),
                options: self.options,
            })))
        })
    }
}

/// One connection to the runtime that carries any number of connections into a sandbox.
///
/// The protocol has no flow control: a [`PortStream`] whose reader stalls, at either end, holds up
/// the others. Give such streams a forwarder each. Clones share the connection, which closes once
/// they and all streams are dropped.
#[derive(Debug, Clone)]
pub struct PortForwarder(Arc<Forwarder>);

#[derive(Debug)]
struct Forwarder {
    connection: Connection,
    next_request: AtomicU64,
    options: ConnectOptions,
}

impl PortForwarder {
    /// Opens a connection to `port` on the sandbox's loopback address. Cancel safe.
    ///
    /// The protocol does not confirm the connection: if nothing listens there, the first read fails
    /// with the runtime's message.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for port 0, and `Unavailable` if the runtime refuses the streams or the
    /// connection has ended.
    pub async fn connect(&self, port: u16) -> Result<PortStream> {
        if port == 0 {
            return Err(Error::invalid_argument("cannot forward port 0"));
        }
        let Forwarder { connection, next_request, options } = &*self.0;
        let request = next_request.fetch_add(1, Ordering::Relaxed);
        let headers = |kind| {
            Headers::new()
                .with("streamtype", kind)
                .with("port", port.to_string())
                .with("requestid", request.to_string())
        };
        let streams = async {
            tokio::try_join!(biased; open(connection, headers("error")), open(connection, headers("data")))
        };
        let (mut errors, Stream { reader, writer, .. }) = options.within(streams).await?;
        let _ = errors.writer.shutdown().now_or_never();
        Ok(PortStream {
            reader,
            writer,
            error_message: read_error_message(errors.reader).boxed().shared(),
        })
    }

    /// Waits until the connection to the runtime has ended. Cancel safe.
    pub async fn closed(&self) {
        self.0.connection.closed().await;
    }
}

async fn read_error_message(errors: Reader) -> Option<String> {
    let mut text = Vec::new();
    let _ = tokio::time::timeout(
        ERROR_MESSAGE_TIMEOUT,
        errors.take(MAX_ERROR_MESSAGE_LEN).read_to_end(&mut text),
    )
    .await;
    (!text.is_empty()).then(|| String::from_utf8_lossy(&text).into_owned())
}

/// A forwarded TCP connection. It needs no flush, and a shutdown half-closes it.
///
/// containerd ends the other direction one second after a half-close.
///
/// What was written is still sent after a drop, by a task of the tokio runtime. Before the program
/// exits, shut the stream down and read it to its end.
pub struct PortStream {
    reader: Reader,
    writer: Writer,
    error_message: Shared<BoxFuture<'static, Option<String>>>,
}

impl AsyncBufRead for PortStream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        let end = match ready!(Pin::new(&mut this.reader).poll_fill_buf(cx)) {
            Ok(data @ [_, ..]) => return Poll::Ready(Ok(data)),
            end => end,
        };
        // A finished `Shared` cannot be polled again, but its clone can.
        let unpolled = this.error_message.clone();
        let error_message = ready!(this.error_message.poll_unpin(cx));
        this.error_message = unpolled;
        Poll::Ready(error_message.map_or(end, |text| Err(io::Error::other(text))))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        Pin::new(&mut self.reader).consume(amount);
    }
}

impl AsyncRead for PortStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        read_buffered(self, cx, out)
    }
}

impl PortStream {
    /// Swaps a bare "broken pipe" for the runtime's own message, if it sent one.
    fn with_runtime_message(&self, error: io::Error) -> io::Error {
        self.error_message.clone().now_or_never().flatten().map_or(error, io::Error::other)
    }
}

impl AsyncWrite for PortStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer)
            .poll_write(cx, data)
            .map_err(|error| self.with_runtime_message(error))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(cx)
    }
}

impl fmt::Debug for PortStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortStream").finish_non_exhaustive()
    }
}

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

use super::ConnectOptions;
use super::child::read_buffered;
use super::command::open;
use crate::Client;

const MAX_COMPLAINT_LEN: u64 = 16 * 1024;
/// How long after the end of the data the runtime may still explain it.
const COMPLAINT_TIMEOUT: Duration = Duration::from_secs(1);
/// As with a TCP socket, what was written before a drop still reaches a slow reader. By this time
/// the runtime has ended a stalled connection itself (`streamingConnectionIdleTimeout`).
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
        Ok(PortStream { reader, writer, complaint: read_complaint(errors.reader).boxed().shared() })
    }

    /// Waits until the connection to the runtime has ended. Cancel safe.
    pub async fn closed(&self) {
        self.0.connection.closed().await;
    }
}

async fn read_complaint(errors: Reader) -> Option<String> {
    let mut text = Vec::new();
    let _ = tokio::time::timeout(
        COMPLAINT_TIMEOUT,
        errors.take(MAX_COMPLAINT_LEN).read_to_end(&mut text),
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
    complaint: Shared<BoxFuture<'static, Option<String>>>,
}

impl AsyncBufRead for PortStream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        let end = match ready!(Pin::new(&mut this.reader).poll_fill_buf(cx)) {
            Ok(data @ [_, ..]) => return Poll::Ready(Ok(data)),
            end => end,
        };
        // A finished `Shared` cannot be polled again, but its clone can.
        let spare = this.complaint.clone();
        let complaint = ready!(this.complaint.poll_unpin(cx));
        this.complaint = spare;
        Poll::Ready(complaint.map_or(end, |text| Err(io::Error::other(text))))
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
    fn explain(&self, error: io::Error) -> io::Error {
        self.complaint.clone().now_or_never().flatten().map_or(error, io::Error::other)
    }
}

impl AsyncWrite for PortStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(cx, data).map_err(|error| self.explain(error))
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

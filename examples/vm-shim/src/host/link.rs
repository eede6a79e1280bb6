//! The connection to a guest, and the limits on what the guest can send over it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cri_api::grpc::tonic::body::Body;
use cri_api::{Error, ErrorKind, Result, escape_controls, time};
use cri_client::streaming::ConnectOptions;
use cri_client::{Builder, Client};
use futures::StreamExt;
use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use vm_shim::greeting::{self, DATA_SOCKET, DOORBELL_SOCKET};
use vm_shim::service::{self, body_chunks, body_writer};

use crate::qemu::socket_in;

/// The largest CRI reply. The shim asks only for ids, and for one container's status or stats.
const MAX_REPLY: usize = 32 << 10;
/// The most of a guest's error message that is passed on.
const MAX_MESSAGE: usize = 1024;
/// The HTTP/2 stream window, which bounds what the shim buffers for each call or stream. Only the
/// shim opens streams, so a guest cannot multiply it.
const STREAM_WINDOW: u32 = 256 << 10;
/// The HTTP/2 connection window. It is large so that unread streams cannot fill it and block
/// others.
const CONNECTION_WINDOW: u32 = 1 << 30;
const PING_PERIOD: Duration = Duration::from_secs(5);
const SOCKET_POLL: Duration = Duration::from_millis(5);

pub struct Link {
    cri: Client,
    sender: SendRequest<Body>,
    socket: OwnedFd,
    closed: CancellationToken,
}

impl Link {
    /// Connects to the machine whose sockets are in `dir`, and waits until its guest answers.
    pub async fn connect(dir: &Path, hang_timeout: Duration) -> Result<Self> {
        let dir = tokio::fs::File::open(dir).await?.into_std().await;
        let data = connect_when_listening(&dir, DATA_SOCKET).await?;
        let mut doorbell = connect_when_listening(&dir, DOORBELL_SOCKET).await?;
        let socket = data.as_fd().try_clone_to_owned()?;
        let mut data = BufReader::new(data);
        greeting::ring(&mut doorbell, &mut data).await?;

        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_PERIOD)
            .keep_alive_while_idle(true)
            .keep_alive_timeout(hang_timeout)
            .handshake(TokioIo::new(data))
            .await
            .map_err(io::Error::other)?;
        let closed = CancellationToken::new();
        let closing = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _closing = closing;
            connection.await
        });
        let channel = sender.clone();
        let channel = tower::service_fn(move |request| channel.clone().send_request(request));
        let cri = Builder::from_channel(channel).max_message_size(MAX_REPLY).connect_lazy()?;
        Ok(Self { cri, sender, socket, closed })
    }

    /// Makes a call through the guest's CRI client, which fails if the link closes.
    pub async fn call<'a, T, F: IntoFuture<Output = Result<T>>>(
        &'a self,
        call: impl FnOnce(&'a Client) -> F,
    ) -> Result<T> {
        match self.closed.run_until_cancelled(call(&self.cri).into_future()).await {
            Some(outcome) => outcome.map_err(sanitize),
            None => Err(Error::failed_precondition("the pod's machine has ended")),
        }
    }

    /// Calls [`service::LOG`].
    pub async fn read_log(&self, container: &str, after: SystemTime) -> Result<Bytes> {
        let request = Request::builder()
            .header(service::CONTAINER, container)
            .header(service::AFTER, time::to_nanos(after));
        self.call(|_| async {
            let reply = post(self.sender.clone(), service::LOG, request, Body::empty()).await?;
            let records = Limited::new(reply, service::MAX_LOG_REPLY).collect().await;
            Ok(records.map_err(io::Error::other)?.to_bytes())
        })
        .await
    }

    /// Options that connect a streaming session to the guest's server over this link, whatever
    /// address the guest's URL names. The session is cut off when `hang_up` is cancelled.
    pub fn streaming(&self, hang_up: CancellationToken) -> ConnectOptions {
        let sender = self.sender.clone();
        ConnectOptions::new().connector(move || {
            let (writer, body) = body_writer();
            let reply = post(sender.clone(), service::STREAM, Request::builder(), body);
            let hung_up = Box::pin(hang_up.clone().cancelled_owned());
            async move {
                let chunks = body_chunks(reply.await?).take_until(hung_up);
                Ok(tokio::io::join(StreamReader::new(chunks), writer))
            }
        })
    }

    /// Completes when the machine has ended, has hung, or has broken the protocol.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Ends every call and stream.
    pub fn close(&self) {
        // It fails only if the socket has been shut down already.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        self.closed.cancel();
    }
}

/// QEMU makes its sockets a moment after it has started.
async fn connect_when_listening(dir: &File, name: &str) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(socket_in(dir, name)).await {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                tokio::time::sleep(SOCKET_POLL).await;
            }
            connected => return connected,
        }
    }
}

async fn post(
    mut sender: SendRequest<Body>,
    path: &'static str,
    request: http::request::Builder,
    body: Body,
) -> io::Result<Body> {
    let request = request.method("POST").uri(format!("http://guest{path}"));
    let request = request.header(CONTENT_TYPE, "application/grpc").body(body);
    let reply = sender.send_request(request.map_err(io::Error::other)?).await;
    let reply = reply.map_err(io::Error::other)?;
    // `grpc-status` in the headers marks a gRPC Trailers-Only response, which has no body.
    if !reply.status().is_success() || reply.headers().contains_key("grpc-status") {
        return Err(io::Error::other(format!("{path} was refused")));
    }
    Ok(Body::new(reply.into_body()))
}

/// A guest's error reaches the node's logs and the kubelet, so its text is truncated and escaped.
/// Most kinds become `Internal`, so that a guest cannot make the kit or the kubelet retry.
fn sanitize(error: Error) -> Error {
    use ErrorKind::{FailedPrecondition, Internal, InvalidArgument};
    let kept = [InvalidArgument, FailedPrecondition].into_iter().find(|kind| *kind == error.kind());
    Error::new(kept.unwrap_or(Internal), format!("in the machine: {}", shorten(error.message())))
}

pub fn shorten(text: &str) -> String {
    escape_controls(&text[..text.floor_char_boundary(MAX_MESSAGE)]).into_owned()
}

/// Checks an id that the guest has chosen, before it is stored or sent back in a header.
pub fn checked_id(id: &str) -> Result<String> {
    if id.len() != 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Error::internal("the machine returned a malformed id"));
    }
    Ok(id.into())
}

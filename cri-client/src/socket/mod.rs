//! Calls over a connection, through tonic.

mod connection;
mod lists;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cri_api::grpc::tonic::{self, Streaming, metadata::MetadataValue};
use cri_api::grpc::{BytesCodec, to_metadata_map};
use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::{Context, Endpoint, Error, ErrorKind, Result};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use tokio::time::{Instant, sleep};

use self::connection::Connection;
pub(crate) use self::connection::Route;
pub(crate) use self::reply::from_transport;
use self::reply::{LOST, NOT_SENT, from_tonic, malformed};
use crate::layer::{Call, Payload};

const USER_AGENT: &str = concat!("cri-client/", env!("CARGO_PKG_VERSION"));
const KEEPS_HANGING_UP: &str =
    "the socket keeps hanging up; check that the endpoint is a CRI runtime's (Docker's own is not)";
const EVENTS_ARE_OFF: &str =
    "the runtime ended the event stream at once; CRI-O does so unless `enable_pod_events` is set";
/// How long a stream may stay silent before it is taken to be open.
const SILENT_STREAM: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct SocketOptions {
    pub max_message_size: usize,
    pub max_list_size: usize,
    pub streamed_lists: bool,
    pub retry_reads_for: Duration,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            max_message_size: 16 << 20,
            max_list_size: 512 << 20,
            streamed_lists: true,
            retry_reads_for: Duration::ZERO,
        }
    }
}

pub(crate) struct Socket {
    pub endpoint: Option<Endpoint>,
    connection: Connection,
    options: SocketOptions,
}

/// A request, encoded once however often it is sent.
#[derive(Clone)]
struct Outgoing {
    message: Bytes,
    context: Context,
}

impl Socket {
    pub fn new(endpoint: Option<Endpoint>, route: Route, options: SocketOptions) -> Arc<Self> {
        Arc::new(Self { endpoint, connection: Connection::new(route), options })
    }

    pub async fn send(self: &Arc<Self>, call: &Call) -> Result<Payload> {
        let deadline = call.context.deadline().map(Instant::from_std);
        let outgoing = Outgoing { message: call.request.encode(), context: call.context.clone() };
        let mut retries = None;
        loop {
            let error = match self.attempt(call, &outgoing).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                result => return result,
            };
            // A proxy's answer can quote the same words, but only our own errors have a cause.
            let we_said = |words| error.cause().is_some() && error.message().starts_with(words);
            let first = retries.is_none();
            if !(call.request.rpc().is_some_and(Rpc::is_read_only) || first && we_said(NOT_SENT)) {
                return Err(error);
            }
            let (since, pause) = retries.get_or_insert_with(|| (Instant::now(), FIRST_RETRY));
            let error = match we_said(LOST) {
                true if first => continue,
                // An HTTP/1 server can hang up before we have read what would give it away.
                true => error.context(KEEPS_HANGING_UP),
                false => error,
            };
            let patience = self.options.retry_reads_for.saturating_sub(since.elapsed());
            let wait = patience.min(*pause);
            // Giving up early keeps the cause, which a timeout would hide.
            if wait.is_zero() || deadline.is_some_and(|at| Instant::now() + wait >= at) {
                return Err(error);
            }
            sleep(wait).await;
            *pause = (*pause * 2).min(SLOWEST_RETRY);
        }
    }

    async fn attempt(self: &Arc<Self>, call: &Call, outgoing: &Outgoing) -> Result<Payload> {
        let rpc = call.request.rpc();
        match rpc {
            Some(rpc) if !rpc.is_streaming() => {
                if let Some(list) = self.streamed_list(rpc, call.brief, outgoing).await? {
                    return Ok(list);
                }
                let mut replies = self.open(rpc.path(), outgoing).await?;
                let message = next_message(&mut replies).await?;
                let message =
                    message.ok_or_else(|| malformed("the call succeeded without a reply"))?;
                if next_message(&mut replies).await?.is_some() {
                    return Err(malformed("more than one reply to a unary call"));
                }
                lists::decode(rpc, call.brief, message)
            }
            _ => Box::pin(self.stream(rpc, call.request.path().to_owned(), outgoing)).await,
        }
    }

    /// Waits until the server accepts the call. Dropping the future or the stream cancels it.
    async fn open(&self, path: &str, outgoing: &Outgoing) -> Result<Streaming<Bytes>> {
        let mut metadata = to_metadata_map(outgoing.context.outgoing_metadata());
        if !metadata.contains_key("user-agent") {
            metadata.insert("user-agent", MetadataValue::from_static(USER_AGENT));
        }
        let mut request =
            tonic::Request::from_parts(metadata, Default::default(), outgoing.message.clone());
        if let Some(deadline) = outgoing.context.deadline() {
            // Rounded up, so that the server's deadline does not come first. tonic panics at 11,000 years.
            let left = Instant::from_std(deadline) - Instant::now();
            let millis = left.as_nanos().div_ceil(1_000_000).min(u128::from(u32::MAX) * 1000);
            request.set_timeout(Duration::from_millis(millis as u64));
        }
        let uri =
            path.parse().map_err(|_| Error::invalid_argument("the RPC's path is too long"))?;
        let service = tower::service_fn(|request| self.connection.send(request));
        let origin = http::Uri::from_static("http://localhost");
        let mut grpc = tonic::client::Grpc::with_origin(service, origin)
            .max_decoding_message_size(self.options.max_message_size);
        let reply = grpc.server_streaming(request, uri, BytesCodec).await.map_err(from_tonic)?;
        // A status among the headers means that the stream ended as it began.
        if path == Rpc::GetContainerEvents.path() && reply.metadata().contains_key("grpc-status") {
            return Err(Error::unimplemented(EVENTS_ARE_OFF));
        }
        Ok(reply.into_inner())
    }

    async fn stream(
        self: &Arc<Self>,
        rpc: Option<Rpc>,
        path: String,
        outgoing: &Outgoing,
    ) -> Result<Payload> {
        let socket = self.clone();
        let request = outgoing.clone();
        let mut opening = async move { socket.open(&path, &request).await }.boxed();
        // Go servers send no headers before the first message, and for events that can take days.
        // A later call that comes back shows that the server has seen this one.
        let seen_by_server = async {
            sleep(SILENT_STREAM).await;
            let version = Outgoing { message: Bytes::new(), ..outgoing.clone() };
            self.open(Rpc::Version.path(), &version).await
        };
        let opening = tokio::select! {
            biased;
            replies = &mut opening => future::ok(replies?).boxed(),
            _ = seen_by_server, if rpc == Some(Rpc::GetContainerEvents) => {
                // A stream that was open and silent ends in the same way when CRI-O shuts down.
                let ended = |error: Error| match error.message() {
                    EVENTS_ARE_OFF => Error::unavailable("the runtime ended the event stream"),
                    _ => error,
                };
                opening.map_err(ended).boxed()
            }
        };
        let messages = opening.map_ok(|replies| {
            stream::try_unfold(replies, |mut replies| async move {
                Ok(next_message(&mut replies).await?.map(|message| (message, replies)))
            })
        });
        let endpoint = self.endpoint.clone();
        let messages =
            messages.try_flatten_stream().map_err(move |it| locate(it, rpc, endpoint.as_ref()));
        Response::decode(rpc, Encoded::Stream(messages.fuse().boxed())).map(Payload::Full)
    }
}

async fn next_message(replies: &mut Streaming<Bytes>) -> Result<Option<Bytes>> {
    replies.message().await.map_err(from_tonic)
}

/// Names the RPC and the endpoint in an error that does not yet.
pub(crate) fn locate(mut error: Error, rpc: Option<Rpc>, endpoint: Option<&Endpoint>) -> Error {
    if let (None, Some(rpc)) = (error.rpc(), rpc) {
        error = error.with_rpc(rpc);
    }
    if let (None, Some(endpoint)) = (error.endpoint(), endpoint) {
        error = error.with_endpoint(endpoint.clone());
    }
    error
}

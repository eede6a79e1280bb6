//! Calls over a connection, through tonic.

mod connection;
mod lists;
mod outgoing;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::{Endpoint, Error, ErrorKind, Result};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use tokio::time::{Instant, sleep};

use self::connection::Connection;
pub(crate) use self::connection::Route;
use self::outgoing::{EVENTS_ARE_OFF, Outgoing, next_message};
pub(crate) use self::reply::from_transport;
use self::reply::{LOST, NOT_SENT, malformed};
use crate::call::{Call, Payload};

const KEEPS_HANGING_UP: &str =
    "the socket keeps hanging up; check that the endpoint is a CRI runtime's (Docker's own is not)";
/// How long to wait for the headers of the event stream before checking with a `Version` call that
/// the server is there.
const HEADERS_WAIT: Duration = Duration::from_millis(250);
const INITIAL_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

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

impl Socket {
    pub fn new(endpoint: Option<Endpoint>, route: Route, options: SocketOptions) -> Arc<Self> {
        Arc::new(Self { endpoint, connection: Connection::new(route), options })
    }

    pub async fn send(self: &Arc<Self>, call: &Call) -> Result<Payload> {
        let deadline = call.context.deadline().map(Instant::from_std);
        let outgoing = Outgoing {
            message: call.request.encode(),
            context: call.context.clone(),
            max_reply_size: self.options.max_message_size,
        };
        let mut retries = None;
        loop {
            let error = match self.attempt(call, &outgoing).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                result => return result,
            };
            // A proxy can relay an error with the same text as ours. Only errors that were made in
            // this process have a cause.
            let is_local = |words| error.cause().is_some() && error.message().starts_with(words);
            let is_first_try = retries.is_none();
            if !(call.request.rpc().is_some_and(Rpc::is_read_only)
                || is_first_try && is_local(NOT_SENT))
            {
                return Err(error);
            }
            let (since, backoff) = retries.get_or_insert_with(|| (Instant::now(), INITIAL_BACKOFF));
            let error = match is_local(LOST) {
                true if is_first_try => continue,
                // An HTTP/1 server, such as Docker, can close the connection before we have read
                // its reply and seen that it is not gRPC.
                true => error.context(KEEPS_HANGING_UP),
                false => error,
            };
            let time_left = self.options.retry_reads_for.saturating_sub(since.elapsed());
            let wait = time_left.min(*backoff);
            // If the next try would come after the deadline, return this error now. It names the
            // cause, and `TimedOut` would not.
            if wait.is_zero() || deadline.is_some_and(|at| Instant::now() + wait >= at) {
                return Err(error);
            }
            sleep(wait).await;
            *backoff = (*backoff * 2).min(MAX_BACKOFF);
        }
    }

    async fn attempt(self: &Arc<Self>, call: &Call, outgoing: &Outgoing) -> Result<Payload> {
        let rpc = call.request.rpc();
        match rpc {
            Some(rpc) if !rpc.is_streaming() => {
                if self.options.streamed_lists
                    && let Some(list) = lists::try_streamed(
                        &self.connection,
                        outgoing,
                        rpc,
                        call.brief,
                        self.options.max_list_size,
                    )
                    .await?
                {
                    return Ok(list);
                }
                let mut replies = outgoing.send(&self.connection, rpc.path()).await?;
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

    async fn stream(
        self: &Arc<Self>,
        rpc: Option<Rpc>,
        path: String,
        outgoing: &Outgoing,
    ) -> Result<Payload> {
        let socket = self.clone();
        let request = outgoing.clone();
        let mut opening = async move { request.send(&socket.connection, &path).await }.boxed();
        // Go servers send no headers before the first message, and the first event can be days
        // away. So we send `Version` on the same connection: its reply shows that the server has
        // received the earlier request too.
        let seen_by_server = async {
            sleep(HEADERS_WAIT).await;
            let version = Outgoing { message: Bytes::new(), ..outgoing.clone() };
            version.send(&self.connection, Rpc::Version.path()).await
        };
        let opening = tokio::select! {
            biased;
            replies = &mut opening => future::ok(replies?).boxed(),
            _ = seen_by_server, if rpc == Some(Rpc::GetContainerEvents) => {
                // When CRI-O shuts down, it ends a stream that has had no event in the same way as
                // it does when events are off. This stream was open for a while, so it is a
                // shutdown.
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
            messages.try_flatten_stream().map_err(move |it| annotate(it, rpc, endpoint.as_ref()));
        Response::decode(rpc, Encoded::Stream(messages.fuse().boxed())).map(Payload::Full)
    }
}

/// Names the RPC and the endpoint in an error that does not yet.
pub(crate) fn annotate(mut error: Error, rpc: Option<Rpc>, endpoint: Option<&Endpoint>) -> Error {
    if let (None, Some(rpc)) = (error.rpc(), rpc) {
        error = error.with_rpc(rpc);
    }
    if let (None, Some(endpoint)) = (error.endpoint(), endpoint) {
        error = error.with_endpoint(endpoint.clone());
    }
    error
}

//! Calls over a Unix socket.
//!
//! gRPC is framed here, straight on `h2`. A general gRPC client takes a stream that ends without a
//! status for a success, which would turn a broken list into a short one, and it reports a local size
//! limit or garbage with the same codes as a server's errors.

mod connection;
mod exchange;
mod lists;
mod status;

use std::time::Duration;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::{Endpoint, Error, ErrorKind, Result};
use futures::StreamExt;
use tokio::time::{Instant, sleep};

use self::connection::Connection;
use self::exchange::Exchange;
use crate::layer::{Call, Payload};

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
    connection: Connection,
    options: SocketOptions,
}

/// A request, encoded once however often it is sent.
struct Outgoing {
    frame: Bytes,
    deadline: Option<Instant>,
}

impl Socket {
    pub fn new(endpoint: Endpoint, options: SocketOptions) -> Self {
        Self { connection: Connection::new(endpoint), options }
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.connection.endpoint()
    }

    pub async fn send(&self, call: &Call) -> Result<Payload> {
        let deadline = call.context.deadline().map(Instant::from_std);
        let outgoing = Outgoing { frame: exchange::frame(&call.request.encode())?, deadline };
        let mut retries = None;
        loop {
            let error = match self.attempt(call, &outgoing).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                result => return result,
            };
            if !call.request.rpc().is_some_and(Rpc::is_read_only) {
                return Err(error);
            }
            let first = retries.is_none();
            let (since, pause) = retries.get_or_insert_with(|| (Instant::now(), FIRST_RETRY));
            let error = match status::is_lost_connection(&error) {
                true if first => continue,
                // An HTTP/1 server can hang up before we have read what would give it away.
                true => error.context(status::KEEPS_HANGING_UP),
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

    async fn attempt(&self, call: &Call, outgoing: &Outgoing) -> Result<Payload> {
        let rpc = call.request.rpc();
        match rpc {
            Some(rpc) if !rpc.is_streaming() => {
                if let Some(list) = self.streamed_list(rpc, call.brief, outgoing).await? {
                    return Ok(list);
                }
                let message = self.open(rpc.path(), outgoing).await?.only_message().await?;
                lists::decode(rpc, call.brief, message)
            }
            _ => Box::pin(self.stream(rpc, call.request.path(), outgoing)).await,
        }
    }

    async fn open(&self, path: &str, outgoing: &Outgoing) -> Result<Exchange> {
        let sender = self.connection.sender().await?;
        Exchange::start(sender, path, outgoing, self.options.max_message_size)
    }

    async fn stream(&self, rpc: Option<Rpc>, path: &str, outgoing: &Outgoing) -> Result<Payload> {
        let mut exchange = self.open(path, outgoing).await?;
        // Go servers send no headers before the first message, and for events that can take days.
        // A later call that comes back shows that the server has seen this one.
        let seen_by_server = async {
            sleep(SILENT_STREAM).await;
            let version = Outgoing { frame: exchange::frame(&[])?, deadline: outgoing.deadline };
            self.open(Rpc::Version.path(), &version).await?.only_message().await
        };
        if rpc == Some(Rpc::GetContainerEvents) {
            tokio::select! {
                biased;
                headers = exchange.headers() => headers?,
                _ = seen_by_server => {}
            }
        } else {
            exchange.headers().await?;
        }
        let endpoint = self.endpoint().clone();
        let messages = futures::stream::try_unfold(exchange, |mut exchange| async move {
            Ok(exchange.message().await?.map(|message| (message, exchange)))
        });
        let messages =
            messages.map(move |item| item.map_err(|error| locate(error, rpc, Some(&endpoint))));
        Response::decode(rpc, Encoded::Stream(Box::pin(messages.fuse()))).map(Payload::Full)
    }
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

//! One call, from its headers to its status.
//!
//! Futures are pinned before they are wrapped. A wrapper that took one by value would hold it twice,
//! and each call would then copy tens of kilobytes.

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Request, Rpc, Service};
use cri_api::{Context, Error, ErrorKind, Result};
use futures::{FutureExt, StreamExt};
use h2::RecvStream;
use h2::server::SendResponse;
use tokio::time::Instant;
use tracing::Instrument;

use super::Call;
use super::connection::Connection;
use super::telemetry::CallRecord;
use super::wire::{self, Reply};

pub(super) async fn serve(
    connection: Arc<Connection>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) {
    let mut reply = Reply::new(respond, connection.server.limits.response_size);
    if !wire::is_grpc(&request) {
        return reply.refuse_protocol();
    }
    let rpc = Rpc::from_path(request.uri().path());
    let mut record = CallRecord::begin(rpc, connection.peer.as_ref());
    let outcome = {
        let answer = pin!(answer_within_limits(&connection, rpc, request, &mut reply));
        AssertUnwindSafe(answer.instrument(record.span())).catch_unwind().await
    };
    // The panic's text could quote a request, so it stays out of the reply.
    let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("the call's handler panicked")));
    record.end(&outcome);
    reply.finish(&outcome);
}

async fn answer_within_limits(
    connection: &Connection,
    rpc: Option<Rpc>,
    request: http::Request<RecvStream>,
    reply: &mut Reply,
) -> Result<()> {
    let server = &connection.server;
    let _slot = server.call_slots.try_acquire().map_err(|_| {
        let limit = server.limits.concurrent_calls;
        let message = format!("the server is at its limit of {limit} concurrent calls");
        Error::new(ErrorKind::ResourceExhausted, message)
    })?;

    #[cfg(feature = "reflection")]
    if let Some(reflection) = &server.reflection
        && let Some(service) = reflection.service_for(request.uri().path())
    {
        let mut answer = Box::pin(super::reflection::answer(service, request, reply));
        return until_shutdown(connection, answer.as_mut()).await;
    }

    let timeout = wire::timeout(request.headers())?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut context = Context::new();
    if let Some(peer) = connection.peer.clone() {
        context = context.with_peer(peer);
    }
    if let Some(deadline) = deadline {
        context = context.with_deadline(deadline.into_std());
    }

    let answer = pin!(answer(connection, context, request, reply));
    let answer = async {
        match rpc {
            Some(Rpc::GetContainerEvents) => until_shutdown(connection, answer).await,
            _ => answer.await,
        }
    };
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, answer)
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::TimedOut, "the call's deadline passed"))),
        None => answer.await,
    }
}

/// For calls that never end by themselves.
async fn until_shutdown(
    connection: &Connection,
    answer: Pin<&mut impl Future<Output = Result<()>>>,
) -> Result<()> {
    tokio::select! {
        outcome = answer => outcome,
        () = connection.server.stopping.cancelled() => {
            Err(Error::unavailable("the server is shutting down"))
        }
    }
}

async fn answer(
    connection: &Connection,
    context: Context,
    request: http::Request<RecvStream>,
    reply: &mut Reply,
) -> Result<()> {
    let (head, mut body) = request.into_parts();
    let path = head.uri.path();
    check_route(path, connection.only)?;
    let message = wire::read_message(&mut body, connection.server.limits.request_size).await?;
    let handling = {
        let call = Call { context, request: Request::decode(path, message)? };
        connection.server.service.answer(call)
    };
    match reply.unless_cancelled(handling).await?? {
        Encoded::Unary(message) => reply.send_only_message(message).await,
        Encoded::Stream(mut messages) => {
            // Clients take the headers as the sign that their subscription is in place.
            reply.start()?;
            while let Some(message) = reply.unless_cancelled(messages.next()).await? {
                reply.send_message(message?).await?;
            }
            Ok(())
        }
    }
}

fn check_route(path: &str, only: Option<Service>) -> Result<()> {
    let name = path.trim_start_matches('/').split('/').next().unwrap_or_default();
    let service = Service::from_name(name)
        .ok_or_else(|| Error::unimplemented(format!("unknown service {name}")))?;
    if only.is_some_and(|only| only != service) {
        return Err(Error::unimplemented(format!(
            "{name} is served on this runtime's other socket"
        )));
    }
    Ok(())
}

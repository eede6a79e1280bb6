//! What every call gets, whichever service answers it: limits, a deadline, and a guard against
//! panics.
//!
//! Futures here are pinned and passed by reference. An `async fn` that takes a future by value
//! stores it twice, and each call would then copy tens of kilobytes.

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use cri_api::grpc::tonic::{Code, Status, body::Body, metadata::MetadataMap};
use cri_api::grpc::{from_metadata_map, from_status, to_status};
use cri_api::rpc::{Rpc, Service};
use cri_api::{Context, Error, ErrorKind, Peer, Result};
use futures::{FutureExt, StreamExt, future::OptionFuture, stream};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::Instant;
use tokio_util::task::{AbortOnDropHandle, TaskTracker, task_tracker::TaskTrackerToken};
use tracing::Instrument;

use super::route;
use super::shared::Shared;
use super::telemetry::CallRecord;

/// What the calls on one connection have in common.
pub(super) struct Connection {
    pub server: Arc<Shared>,
    pub peer: Option<Peer>,
    /// The one service that this connection may call, if each service has a socket of its own.
    pub only: Option<Service>,
    pub calls: TaskTracker,
}

struct InProgress {
    connection: Arc<Connection>,
    record: CallRecord,
    deadline: Option<Instant>,
    /// Whether it never ends by itself, so that shutdown must end it.
    endless: bool,
    slot: Option<OwnedSemaphorePermit>,
    _tracked: TaskTrackerToken,
}

pub(super) async fn serve(
    connection: Arc<Connection>,
    mut request: Request<Incoming>,
) -> Response<Body> {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    if request.method() != http::Method::POST || !is_grpc {
        let mut refusal = Response::default();
        *refusal.status_mut() = http::StatusCode::UNSUPPORTED_MEDIA_TYPE;
        return refusal;
    }
    let path = request.uri().path();
    let rpc = Rpc::from_path(path);
    let mut call = InProgress {
        record: CallRecord::begin(rpc, connection.peer.as_ref()),
        deadline: None,
        endless: rpc == Some(Rpc::GetContainerEvents)
            || path == "/grpc.health.v1.Health/Watch"
            || path.starts_with("/grpc.reflection."),
        slot: None,
        _tracked: connection.calls.token(),
        connection,
    };
    let response = match call.admit(&mut request) {
        Ok(context) => {
            let Connection { server, only, .. } = &*call.connection;
            call.supervise(pin!(route::answer(server, *only, context, request))).await
        }
        Err(error) => Err(error),
    };
    let response = response.unwrap_or_else(|error| to_status(&error).into_http());
    if !response.body().is_end_stream() && rpc.is_none_or(Rpc::is_streaming) {
        return response.map(|body| call.relay(body));
    }
    // If the reply has no message, tonic puts its status in the response's extensions.
    call.record.end(&outcome(response.extensions().get::<Status>().cloned()));
    response
}

impl InProgress {
    fn admit(&mut self, request: &mut Request<Incoming>) -> Result<Context> {
        let server = &self.connection.server;
        self.slot = Some(server.call_slots.clone().try_acquire_owned().map_err(|_| {
            let limit = server.limits.concurrent_calls;
            let message = format!("the server is at its limit of {limit} concurrent calls");
            Error::new(ErrorKind::ResourceExhausted, message)
        })?);
        let metadata = MetadataMap::from_headers(std::mem::take(request.headers_mut()));
        let mut context = Context::new().with_incoming_metadata(from_metadata_map(&metadata));
        *request.headers_mut() = metadata.into_headers();
        if let Some(peer) = self.connection.peer.clone() {
            context = context.with_peer(peer);
        }
        if let Some(header) = request.headers().get("grpc-timeout") {
            let bad = || Error::invalid_argument(format!("bad grpc-timeout {header:?}"));
            self.deadline = Instant::now().checked_add(parse_timeout(header).ok_or_else(bad)?);
        }
        if let Some(deadline) = self.deadline {
            context = context.with_deadline(deadline.into_std());
        }
        Ok(context)
    }

    /// Runs `work` until it ends or panics, the deadline passes, or shutdown ends an endless call.
    async fn supervise<T>(&self, work: Pin<&mut impl Future<Output = Result<T>>>) -> Result<T> {
        let work = AssertUnwindSafe(work.instrument(self.record.span())).catch_unwind();
        let deadline = OptionFuture::from(self.deadline.map(tokio::time::sleep_until));
        tokio::select! {
            biased;
            () = self.connection.server.stopping.cancelled(), if self.endless => {
                Err(Error::unavailable("the server is shutting down"))
            }
            // The panic's text could quote a request, so it stays out of the reply.
            outcome = work => outcome.map_err(|_| Error::internal("the call's handler panicked"))?,
            Some(()) = deadline => {
                Err(Error::new(ErrorKind::TimedOut, "the call's deadline passed"))
            }
        }
    }

    /// Copies a streamed reply to hyper from a task of its own, one frame ahead. hyper stops
    /// polling a body while the client is not reading, and the deadline and shutdown must end the
    /// stream even then.
    fn relay(mut self, mut body: Body) -> Body {
        let (sender, mut frames) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let forward = async move {
                while let Ok(permit) = sender.reserve().await
                    && let Some(frame) = body.frame().await
                {
                    match frame.map_err(from_status)?.into_trailers() {
                        Ok(trailers) => return Ok((Status::from_header_map(&trailers), trailers)),
                        Err(data) => permit.send(data),
                    }
                }
                Err(Error::new(ErrorKind::Cancelled, "the reply ended without a status"))
            };
            let ended = self.supervise(pin!(forward)).await;
            let (status, trailers) = ended.unwrap_or_else(|error| {
                let status = to_status(&error);
                let mut trailers = HeaderMap::new();
                // This fails only for details or metadata, and our status has neither.
                let _ = status.add_header(&mut trailers);
                (Some(status), trailers)
            });
            self.record.end(&outcome(status));
            drop(self);
            Frame::trailers(trailers)
        }));
        let frames = stream::poll_fn(move |cx| frames.poll_recv(cx));
        Body::new(StreamBody::new(frames.map(Ok).chain(stream::once(task))))
    }
}

fn outcome(status: Option<Status>) -> Result<()> {
    status.filter(|status| status.code() != Code::Ok).map(from_status).map_or(Ok(()), Err)
}

/// Parses `grpc-timeout`. tonic's own parser is private, and a handler needs the deadline to pass
/// it on.
fn parse_timeout(header: &HeaderValue) -> Option<Duration> {
    let (unit, count) = header.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(count).ok()?.parse().ok()?)
}

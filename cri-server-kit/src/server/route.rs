//! Routes a call: unchanged to a service that the user added, or decoded to the CRI services.

use bytes::Bytes;
use cri_api::grpc::tonic::{self, Code, Status, Streaming, body::Body};
use cri_api::grpc::{BytesCodec, to_status};
use cri_api::rpc::{Encoded, Request, Service};
use cri_api::{Context, Error, ErrorKind, ResponseStream, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::MapErr};
use hyper::body::Incoming;
use tower::ServiceExt;

use super::layer::Call;
use super::shared::Shared;

pub(super) async fn answer(
    server: &Shared,
    only: Option<Service>,
    context: Context,
    mut request: http::Request<Incoming>,
) -> Result<http::Response<Body>> {
    let uri = request.uri().clone();
    let name = uri.path().trim_start_matches('/').split('/').next().unwrap_or_default();
    let Some(service) = Service::from_name(name) else {
        let unknown = || Error::unimplemented(format!("unknown service {name}"));
        let service = server.added.get(name).ok_or_else(unknown)?.clone();
        // Keeps credentials out of the `Debug` of the request that the service gets.
        request.headers_mut().values_mut().for_each(|value| value.set_sensitive(true));
        request.extensions_mut().insert(context);
        let Ok(response) = service.oneshot(request.map(Body::new)).boxed().await;
        return Ok(response);
    };
    if only.is_some_and(|only| only != service) {
        return Err(Error::unimplemented(format!(
            "{name} is served on this runtime's other socket"
        )));
    }
    // Every RPC is served as a bidirectional stream. On the wire a unary call is the same as a
    // stream of one message.
    let handler = Handler { server, path: uri.path(), context };
    let mut grpc =
        tonic::server::Grpc::new(BytesCodec).max_decoding_message_size(server.limits.request_size);
    Ok(grpc.streaming(handler, request).await)
}

struct Handler<'a> {
    server: &'a Shared,
    path: &'a str,
    context: Context,
}

impl<'a> tonic::server::StreamingService<Bytes> for Handler<'a> {
    type Response = Bytes;
    type ResponseStream = MapErr<ResponseStream<Bytes>, fn(Error) -> Status>;
    type Future = BoxFuture<'a, tonic::Result<tonic::Response<Self::ResponseStream>>>;

    fn call(&mut self, request: tonic::Request<Streaming<Bytes>>) -> Self::Future {
        let status: fn(Error) -> Status = |error| to_status(&error);
        let reply = call_cri(self.server, self.path, self.context.clone(), request.into_inner());
        Box::pin(reply.map(move |it| Ok(tonic::Response::new(it.map_err(status)?.map_err(status)))))
    }
}

async fn call_cri(
    server: &Shared,
    path: &str,
    context: Context,
    mut messages: Streaming<Bytes>,
) -> Result<ResponseStream<Bytes>> {
    let unreadable = |status| unreadable(&status, server.limits.request_size);
    let message = messages.message().await.map_err(unreadable)?;
    let message = message.ok_or_else(|| Error::invalid_argument("the call has no request"))?;
    if messages.message().await.map_err(unreadable)?.is_some() {
        return Err(Error::unimplemented("a call may carry only one request message"));
    }
    let handling =
        server.service.answer(Call { context, request: Request::decode(path, message)? });
    let limit = server.limits.response_size;
    let within_limit = move |message: Bytes| match message.len() {
        len if len > limit => Err(too_large("reply", len, limit)),
        _ => Ok(message),
    };
    Ok(match handling.await? {
        Encoded::Unary(message) => Encoded::Unary(within_limit(message)?).into_stream(),
        Encoded::Stream(messages) => messages.map(move |message| within_limit(message?)).boxed(),
    })
}

/// Converts tonic's error for a request that it could not read. tonic uses `Internal` for a
/// malformed request and `OutOfRange` for a large one; this gives the codes of Go's server.
fn unreadable(status: &Status, limit: usize) -> Error {
    let message = status.message();
    match status.code() {
        _ if std::error::Error::source(status).is_some() => {
            Error::new(ErrorKind::Cancelled, "the client broke off the request")
        }
        Code::OutOfRange => {
            let len = message.split(' ').find_map(|word| word.parse().ok());
            too_large("request", len.unwrap_or(limit), limit)
        }
        _ if message.contains("compress") => {
            Error::unimplemented("compressed requests are not supported")
        }
        _ => Error::invalid_argument("the request ended before a whole message"),
    }
}

/// The message has grpc-go's words "larger than max". gRPC has no code of its own for a message
/// that is too large, so clients look for them.
fn too_large(what: &str, len: usize, limit: usize) -> Error {
    let message = format!("{what} message larger than max ({len} vs. {limit} bytes)");
    Error::new(ErrorKind::TooLarge, message)
}

//! Telling apart the runtime's errors, a broken connection and a reply that is not gRPC.
//!
//! tonic reports all three with the same codes. So the first two are caught before it reads the
//! reply, and pass through it as an [`Error`] inside its `Status`.

use std::error::Error as StdError;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use cri_api::ErrorKind::{self, Cancelled, Internal, MalformedReply, TimedOut, Unavailable};
use cri_api::grpc::from_status;
use cri_api::grpc::tonic::{self, Code, Status};
use cri_api::{Error, Result};
use http::{HeaderMap, Response};
use http_body_util::Either;
use hyper::body::{Body, Frame, Incoming};
use percent_encoding::percent_decode;
use tower::BoxError;

const NOT_GRPC: &str = "the socket does not speak gRPC; check that the endpoint is a CRI runtime's (Docker's own is not)";
pub(super) const LOST: &str = "the connection to the runtime was lost";
pub(super) const NOT_SENT: &str = "the connection to the runtime was lost before the call was sent";
const NO_CRI: &str = "the socket does not serve CRI v1; for containerd, take \"cri\" out of `disabled_plugins` in \
    /etc/containerd/config.toml, or look in its log for why the plugin failed to load";
const DOCKER_NOT_FOUND: &str = "Error response from daemon: No such container";
const DOCKER_CANNOT_REOPEN: &str = "docker does not support reopening container log files";

/// hyper does not expose the reason of an HTTP/2 failure, so it is recognised by the error's text.
/// Each row has that text, our kind and our message. The first match wins.
const FAILURES: [(&str, ErrorKind, &str); 7] = [
    ("Timeout expired", TimedOut, "the channel gave up"),
    ("received: stream no longer needed", Cancelled, "the runtime cancelled the call"),
    ("received: refused stream", Unavailable, "the runtime refused the call"),
    ("stream error received", Internal, "the runtime broke off the call"),
    ("frame with invalid size", MalformedReply, NOT_GRPC),
    ("not a result of an error", Unavailable, LOST),
    ("error detected: ", MalformedReply, "the reply is not valid HTTP/2"),
];

type Unchecked = Either<Incoming, tonic::body::Body>;

/// A reply's body that fails when its trailers hold an error.
pub(super) struct ReplyBody(Unchecked);

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        Poll::Ready(ready!(Pin::new(&mut self.0).poll_frame(cx)).map(|frame| {
            let mut frame = frame.map_err(from_transport)?;
            frame.trailers_mut().map_or(Ok(()), check_status)?;
            Ok(frame)
        }))
    }
}

pub(super) fn check(mut response: Response<Unchecked>) -> Result<Response<ReplyBody>> {
    check_status(response.headers_mut())?;
    let content_type = response.headers().get(http::header::CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    match response.status().as_u16() {
        200 if is_grpc => Ok(response.map(ReplyBody)),
        431 => Err(Error::new(ErrorKind::TooLarge, "the metadata is over the runtime's limit")),
        status @ (429 | 502..=504) => Err(Error::unavailable(format!("HTTP status {status}"))),
        status => Err(malformed(&format!("{NOT_GRPC}: HTTP status {status}"))),
    }
}

fn check_status(headers: &mut HeaderMap) -> Result<()> {
    let Some(code) = headers.get("grpc-status") else { return Ok(()) };
    let code = Code::from_bytes(code.as_bytes());
    // tonic panics on details that are not base64, and drops the code if the message is not UTF-8.
    headers.remove("grpc-status-details-bin");
    let message = headers.remove("grpc-message");
    let message = message.as_ref().map_or(&[][..], |message| message.as_bytes());
    Err(match (code, &*percent_decode(message).decode_utf8_lossy()) {
        (Code::Ok, _) => return Ok(()),
        // What containerd answers while it recovers its state.
        (Code::Unknown, text @ "server is not initialized yet") => Error::unavailable(text),
        // cri-dockerd passes Docker's errors on without a code.
        (Code::Unknown, text) if text.contains(DOCKER_NOT_FOUND) => Error::not_found(text),
        (Code::Unknown, text @ DOCKER_CANNOT_REOPEN) => Error::unimplemented(text),
        (Code::Unimplemented, text) if text.starts_with("unknown service runtime.v1.") => {
            Error::unimplemented(format!("{text}: {NO_CRI}"))
        }
        (code, "") => from_status(Status::new(
            code,
            format!("the runtime answered {code:?} and gave no reason"),
        )),
        (code, text) => from_status(Status::new(code, text)),
    })
}

pub(super) fn malformed(problem: &str) -> Error {
    Error::new(MalformedReply, problem)
}

/// The error inside `status`, or else tonic's own error about the reply.
pub(super) fn from_tonic(status: Status) -> Error {
    if let Some(error) = status.source().and_then(|source| source.downcast_ref::<Error>()) {
        return error.clone();
    }
    let message = status.message();
    match status.code() {
        Code::OutOfRange => {
            Error::new(ErrorKind::TooLarge, format!("{message}; raise `max_message_size`"))
        }
        Code::Unknown => malformed("the reply ended without a status, so it may be incomplete"),
        _ if message.contains("EOF") => malformed("the reply ends in the middle of a message"),
        _ => malformed(&format!("the reply is compressed or not a gRPC message: {message}")),
    }
}

pub(crate) fn from_transport(error: impl Into<BoxError>) -> Error {
    let cause = match error.into().downcast::<Status>() {
        // A layer of the user's channel refused the call.
        Ok(status) if status.source().is_none() => return from_status(*status),
        Ok(status) => from_status(*status),
        Err(other) if other.source().is_some_and(|it| it.is::<tonic::ConnectError>()) => {
            return Error::caused_by(Unavailable, "cannot connect", other);
        }
        Err(other) => Error::caused_by(Unavailable, "", other),
    };
    let failure = FAILURES.iter().find(|(words, ..)| cause.message().contains(words));
    let &(_, kind, what) = failure.unwrap_or(&("", Unavailable, LOST));
    Error::caused_by(kind, what, cause)
}

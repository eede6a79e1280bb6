//! Turning what the server or the connection reports into an [`Error`].

use std::error::Error as _;

use cri_api::{Error, ErrorKind, Result};
use h2::Reason;
use http::{HeaderMap, StatusCode};

const NOT_GRPC: &str = "the socket does not speak gRPC; check that the endpoint is a CRI runtime's (Docker's own is not)";

pub(super) const KEEPS_HANGING_UP: &str =
    "the socket keeps hanging up; check that the endpoint is a CRI runtime's (Docker's own is not)";

pub(super) fn malformed(problem: &str) -> Error {
    Error::new(ErrorKind::MalformedReply, problem)
}

/// The outcome of the call, if these headers carry it.
pub(super) fn from_headers(headers: &HeaderMap) -> Option<Result<()>> {
    let code = headers.get("grpc-status")?;
    Some(match code.to_str().ok().and_then(|code| code.parse().ok()) {
        Some(0) => Ok(()),
        Some(code) => {
            let message =
                headers.get("grpc-message").map(|message| percent_decode(message.as_bytes()));
            Err(from_code(code, message.unwrap_or_default()))
        }
        None => Err(malformed("the reply's status is not a number")),
    })
}

fn from_code(code: u32, mut message: String) -> Error {
    let kind = match code {
        1 => ErrorKind::Cancelled,
        // What containerd answers while it recovers its state.
        2 if message == "server is not initialized yet" => ErrorKind::Unavailable,
        3 => ErrorKind::InvalidArgument,
        4 => ErrorKind::TimedOut,
        5 => ErrorKind::NotFound,
        6 => ErrorKind::AlreadyExists,
        7 => ErrorKind::PermissionDenied,
        // gRPC has no code for a size limit. These are the words of Go and of tonic.
        8 | 11 if message.contains("larger than max") || message.contains("too large") => {
            ErrorKind::TooLarge
        }
        8 => ErrorKind::ResourceExhausted,
        9 => ErrorKind::FailedPrecondition,
        10 => ErrorKind::Aborted,
        11 => ErrorKind::OutOfRange,
        12 => ErrorKind::Unimplemented,
        13 => ErrorKind::Internal,
        14 => ErrorKind::Unavailable,
        15 => ErrorKind::DataLoss,
        16 => ErrorKind::Unauthenticated,
        _ => ErrorKind::Unknown,
    };
    if kind == ErrorKind::Unimplemented && message.starts_with("unknown service runtime.v1.") {
        message.push_str(
            ": the socket does not serve CRI v1; for containerd, take \"cri\" out of `disabled_plugins` in \
             /etc/containerd/config.toml, or look in its log for why the plugin failed to load",
        );
    }
    if message.is_empty() {
        message = format!("the runtime answered {kind:?} and gave no reason");
    }
    Error::new(kind, message)
}

fn percent_decode(mut text: &[u8]) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut decoded = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        if let [b'%', high, low, after @ ..] = text
            && let (Some(high), Some(low)) = (digit(*high), digit(*low))
        {
            decoded.push((high * 16 + low) as u8);
            text = after;
        } else {
            decoded.push(*first);
            text = rest;
        }
    }
    String::from_utf8_lossy(&decoded).into_owned()
}

pub(super) fn from_http(status: StatusCode) -> Error {
    match status.as_u16() {
        429 | 502..=504 => Error::unavailable(format!("HTTP status {status}")),
        _ => malformed(&format!("{NOT_GRPC}: HTTP status {status}")),
    }
}

pub(super) fn from_h2(error: h2::Error) -> Error {
    let (kind, what) = match error.reason() {
        Some(Reason::CANCEL) if error.is_reset() => {
            (ErrorKind::Cancelled, "the runtime cancelled the call")
        }
        Some(Reason::REFUSED_STREAM) => (ErrorKind::Unavailable, "the runtime refused the call"),
        Some(_) if error.is_reset() && error.is_remote() => {
            (ErrorKind::Internal, "the runtime broke off the call")
        }
        // Our side gave up on what it was sent.
        Some(Reason::FRAME_SIZE_ERROR) if error.is_library() => {
            (ErrorKind::MalformedReply, NOT_GRPC)
        }
        Some(reason) if error.is_library() && reason != Reason::NO_ERROR => {
            (ErrorKind::MalformedReply, "the reply is not valid HTTP/2")
        }
        _ => (ErrorKind::Unavailable, "the connection to the runtime was lost"),
    };
    Error::caused_by(kind, what, error)
}

/// Whether an `Unavailable` came from the connection, as opposed to the dial or the runtime's answer.
pub(super) fn is_lost_connection(error: &Error) -> bool {
    error.source().is_some_and(|source| source.is::<h2::Error>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_percent_decoded_leniently() {
        assert_eq!(percent_decode(b"caf%C3%a9%20100%"), "café 100%");
        assert_eq!(percent_decode(b"%zz%4"), "%zz%4");
        assert_eq!(percent_decode(b"%ff"), "\u{fffd}");
    }
}

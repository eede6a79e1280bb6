//! gRPC's framing on an HTTP/2 stream.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use cri_api::{Error, ErrorKind, Result};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

/// A compression flag and a 32-bit length precede each message.
const PREFIX_LEN: usize = 5;
/// One HTTP/2 frame. A larger message is sent without copying all of it.
const SMALL_MESSAGE: usize = 16 << 10;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub(super) fn is_grpc<B>(request: &http::Request<B>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.method() == http::Method::POST
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub(super) fn timeout(headers: &HeaderMap) -> Result<Option<Duration>> {
    let Some(value) = headers.get(GRPC_TIMEOUT) else { return Ok(None) };
    let timeout = value.to_str().ok().and_then(parse_timeout);
    timeout.map(Some).ok_or_else(|| Error::invalid_argument(format!("bad grpc-timeout {value:?}")))
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Reads a request of exactly one message. Memory grows with what arrives, not what is announced.
pub(super) async fn read_message(body: &mut RecvStream, limit: usize) -> Result<Bytes> {
    let mut received = BytesMut::new();
    let mut expected = None;
    while let Some(chunk) = body.data().await {
        let chunk = chunk.map_err(|_| cancelled())?;
        body.flow_control().release_capacity(chunk.len()).map_err(|_| cancelled())?;
        received.extend_from_slice(&chunk);
        if let Some(prefix) = received.first_chunk() {
            expected = Some(announced_len(*prefix, limit)?.saturating_add(PREFIX_LEN));
        }
        if expected.is_some_and(|expected| received.len() > expected) {
            return Err(Error::unimplemented("a call may carry only one request message"));
        }
    }
    if expected != Some(received.len()) {
        return Err(Error::invalid_argument("the request ended before a whole message"));
    }
    Ok(received.freeze().slice(PREFIX_LEN..))
}

fn announced_len([compressed, len @ ..]: [u8; PREFIX_LEN], limit: usize) -> Result<usize> {
    let len = u32::from_be_bytes(len) as usize;
    if compressed != 0 {
        Err(Error::unimplemented("compressed requests are not supported"))
    } else if len > limit {
        Err(too_large("request", len, limit))
    } else {
        Ok(len)
    }
}

/// gRPC has no code for this, so clients match on the Go server's wording.
fn too_large(what: &str, len: usize, limit: usize) -> Error {
    let message = format!("{what} message larger than max ({len} vs. {limit} bytes)");
    Error::new(ErrorKind::TooLarge, message)
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the client cancelled the call")
}

/// The sending half of a call.
pub(super) struct Reply {
    respond: SendResponse<Bytes>,
    /// Present once the headers are sent.
    body: Option<SendStream<Bytes>>,
    max_message_size: usize,
}

impl Reply {
    pub fn new(respond: SendResponse<Bytes>, max_message_size: usize) -> Self {
        Self { respond, body: None, max_message_size }
    }

    /// Runs `work`, but drops it if the client goes away first.
    pub async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if let Poll::Ready(output) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            let reset = match &mut self.body {
                Some(body) => body.poll_reset(cx),
                None => self.respond.poll_reset(cx),
            };
            reset.map(|_| Err(cancelled()))
        })
        .await
    }

    /// Sends the headers, unless they are sent already.
    pub fn start(&mut self) -> Result<&mut SendStream<Bytes>> {
        let body = match self.body.take() {
            Some(body) => body,
            None => self.respond.send_response(head(), false).map_err(|_| cancelled())?,
        };
        Ok(self.body.insert(body))
    }

    /// Sends a unary reply. A small one leaves in one write with its headers and status.
    pub async fn send_only_message(&mut self, message: Bytes) -> Result<()> {
        if message.len() > SMALL_MESSAGE {
            return self.send_message(message).await;
        }
        let framed = [&self.prefix_for(&message)?[..], &message].concat();
        self.queue(framed.into())
    }

    pub async fn send_message(&mut self, message: Bytes) -> Result<()> {
        let prefix = self.prefix_for(&message)?;
        if message.len() <= SMALL_MESSAGE {
            return self.send_framed([&prefix[..], &message].concat().into()).await;
        }
        // The prefix takes some content along, as h2 clients hang up on too many tiny frames.
        let (head, tail) = (&message[..SMALL_MESSAGE - PREFIX_LEN], SMALL_MESSAGE - PREFIX_LEN..);
        self.queue([&prefix[..], head].concat().into())?;
        self.send_framed(message.slice(tail)).await
    }

    /// Queues all of `data`, then waits until the client has room for more. So a client that stops
    /// reading holds up its own stream only, and a status never follows half a message.
    pub async fn send_framed(&mut self, data: Bytes) -> Result<()> {
        self.queue(data)?;
        let body = self.start()?;
        body.reserve_capacity(1);
        while body.capacity() == 0 {
            poll_fn(|cx| body.poll_capacity(cx))
                .await
                .and_then(Result::ok)
                .ok_or_else(cancelled)?;
        }
        body.reserve_capacity(0);
        Ok(())
    }

    fn queue(&mut self, data: Bytes) -> Result<()> {
        self.start()?.send_data(data, false).map_err(|_| cancelled())
    }

    fn prefix_for(&self, message: &[u8]) -> Result<[u8; PREFIX_LEN]> {
        let limit = self.max_message_size;
        let len = u32::try_from(message.len()).ok().filter(|_| message.len() <= limit);
        let [a, b, c, d] =
            len.ok_or_else(|| too_large("reply", message.len(), limit))?.to_be_bytes();
        Ok([0, a, b, c, d])
    }

    /// Sends the call's status. That fails only if the client has gone, and then nobody needs it.
    pub fn finish(mut self, outcome: &Result<()>) {
        let status = status_headers(outcome);
        let _ = match &mut self.body {
            Some(body) => body.send_trailers(status),
            None => {
                let mut head = head();
                head.headers_mut().extend(status);
                self.respond.send_response(head, true).map(drop)
            }
        };
    }

    /// Answers a request that is not gRPC.
    pub fn refuse_protocol(mut self) {
        let mut head = http::Response::new(());
        *head.status_mut() = http::StatusCode::UNSUPPORTED_MEDIA_TYPE;
        let _ = self.respond.send_response(head, true);
    }
}

fn head() -> http::Response<()> {
    let mut head = http::Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head
}

fn status_headers(outcome: &Result<()>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let Err(error) = outcome else {
        headers.insert(GRPC_STATUS, HeaderValue::from_static("0"));
        return headers;
    };
    let status = cri_api::grpc::to_status(error);
    if status.add_header(&mut headers).is_err() {
        headers.insert(GRPC_STATUS, HeaderValue::from(i32::from(status.code())));
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_in_every_unit() {
        let seconds = |text| parse_timeout(text).map(|timeout| timeout.as_secs_f64());
        assert_eq!(seconds("2H"), Some(7200.0));
        assert_eq!(seconds("2M"), Some(120.0));
        assert_eq!(seconds("2S"), Some(2.0));
        assert_eq!(seconds("500m"), Some(0.5));
        assert_eq!(seconds("250000u"), Some(0.25));
        assert_eq!(seconds("0n"), Some(0.0));
        assert_eq!(seconds("99999999H"), Some(99_999_999.0 * 3600.0));
        for bad in ["", "S", "5", "5s", "-5S", "1.5S", "5é", "99999999999999999999S"] {
            assert_eq!(seconds(bad), None, "{bad}");
        }
    }
}

//! One gRPC request and the messages that answer it.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use cri_api::{Error, ErrorKind, Result};
use h2::RecvStream;
use h2::client::{ResponseFuture, SendRequest};
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::uri::{Authority, Scheme};
use http::{HeaderName, HeaderValue, Method, Uri};
use tokio::time::Instant;

use super::Outgoing;
use super::status::{self, malformed};

/// A compression flag and a 32-bit length.
const PREFIX: usize = 5;

pub(super) fn frame(message: &[u8]) -> Result<Bytes> {
    let length = u32::try_from(message.len()).map_err(|_| {
        Error::new(ErrorKind::TooLarge, "the request is over gRPC's limit of 4 GiB")
    })?;
    let mut frame = Vec::with_capacity(PREFIX + message.len());
    frame.put_u8(0);
    frame.put_u32(length);
    frame.put_slice(message);
    Ok(frame.into())
}

/// The `grpc-timeout` header: at most eight digits and a unit. It rounds up, so that the server's
/// deadline never comes before ours.
fn timeout_header(timeout: Duration) -> String {
    const LARGEST: u128 = 99_999_999;
    let nanos = timeout.as_nanos();
    let units = [(1_000, 'u'), (1_000_000, 'm'), (1_000_000_000, 'S'), (60_000_000_000, 'M')];
    let fitting = units
        .iter()
        .map(|&(size, unit)| (nanos.div_ceil(size).max(1), unit))
        .find(|&(n, _)| n <= LARGEST);
    let (count, unit) = fitting.unwrap_or((LARGEST, 'M'));
    format!("{count}{unit}")
}

enum State {
    AwaitingHeaders(ResponseFuture),
    Reading(RecvStream),
    Ended,
}

/// Dropping it resets the stream, which cancels the call.
pub(super) struct Exchange {
    state: State,
    /// Received, and not yet part of a message.
    unread: Bytes,
    limit: usize,
}

impl Exchange {
    pub fn start(
        mut sender: SendRequest<Bytes>,
        path: &str,
        outgoing: &Outgoing,
        limit: usize,
    ) -> Result<Self> {
        let uri =
            Uri::builder().scheme(Scheme::HTTP).authority(Authority::from_static("localhost"));
        let invalid = |error| {
            Error::caused_by(ErrorKind::InvalidArgument, format!("cannot call {path:?}"), error)
        };
        let mut request = http::Request::builder()
            .method(Method::POST)
            .uri(uri.path_and_query(path).build().map_err(invalid)?)
            .header(CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .header(TE, HeaderValue::from_static("trailers"))
            .header(
                USER_AGENT,
                HeaderValue::from_static(concat!("cri-client/", env!("CARGO_PKG_VERSION"))),
            );
        if let Some(deadline) = outgoing.deadline {
            request = request.header(
                HeaderName::from_static("grpc-timeout"),
                timeout_header(deadline - Instant::now()),
            );
        }
        let request = request.body(()).map_err(invalid)?;
        let (response, mut body) = sender.send_request(request, false).map_err(status::from_h2)?;
        // A server may answer before it has the body. The response then tells how the call went.
        let _ = body.send_data(outgoing.frame.clone(), true);
        Ok(Self { state: State::AwaitingHeaders(response), unread: Bytes::new(), limit })
    }

    /// Waits until the server accepts or refuses the call. Cancel safe.
    pub async fn headers(&mut self) -> Result<()> {
        let State::AwaitingHeaders(response) = &mut self.state else { return Ok(()) };
        let response = response.await;
        self.state = State::Ended;
        let (head, body) = response.map_err(status::from_h2)?.into_parts();
        if let Some(outcome) = status::from_headers(&head.headers) {
            return outcome;
        }
        let grpc = head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        if head.status != http::StatusCode::OK || !grpc {
            return Err(status::from_http(head.status));
        }
        self.state = State::Reading(body);
        Ok(())
    }

    /// The next message, or `None` once the server has reported success.
    pub async fn message(&mut self) -> Result<Option<Bytes>> {
        self.headers().await?;
        if !self.fill().await? {
            return Ok(None);
        }
        let mut prefix = self.take(PREFIX).await?;
        if prefix.get_u8() != 0 {
            return Err(malformed("the reply is compressed or is not a gRPC message"));
        }
        let (length, limit) = (prefix.get_u32() as usize, self.limit);
        if length > limit {
            let advice = format!(
                "a reply of {length} bytes is over the limit of {limit}; raise `max_message_size`"
            );
            return Err(Error::new(ErrorKind::TooLarge, advice));
        }
        self.take(length).await.map(Some)
    }

    /// The reply of a unary call.
    pub async fn only_message(mut self) -> Result<Bytes> {
        let message =
            self.message().await?.ok_or_else(|| malformed("the call succeeded without a reply"))?;
        if self.fill().await? {
            return Err(malformed("more than one reply to a unary call"));
        }
        Ok(message)
    }

    async fn take(&mut self, length: usize) -> Result<Bytes> {
        if self.unread.len() >= length {
            return Ok(self.unread.split_to(length));
        }
        let mut joined = BytesMut::with_capacity(length);
        while joined.len() < length {
            if !self.fill().await? {
                return Err(malformed("the reply ends in the middle of a message"));
            }
            let part = self.unread.len().min(length - joined.len());
            joined.put_slice(&self.unread.split_to(part));
        }
        Ok(joined.freeze())
    }

    /// Waits for unread bytes. Returns false at the end of a successful call.
    async fn fill(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            let State::Reading(body) = &mut self.state else { return Ok(false) };
            if let Some(data) = body.data().await {
                self.unread = data.map_err(status::from_h2)?;
                body.flow_control().release_capacity(self.unread.len()).map_err(status::from_h2)?;
                continue;
            }
            let trailers = body.trailers().await.map_err(status::from_h2)?;
            self.state = State::Ended;
            trailers.as_ref().and_then(status::from_headers).unwrap_or_else(|| {
                Err(malformed("the reply ended without a status, so it may be incomplete"))
            })?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_fit_eight_digits_and_round_up() {
        assert_eq!(timeout_header(Duration::ZERO), "1u");
        assert_eq!(timeout_header(Duration::from_nanos(1_001)), "2u");
        assert_eq!(timeout_header(Duration::from_secs(120) - Duration::from_nanos(1)), "120000m");
        assert_eq!(timeout_header(Duration::from_secs(200_000)), "200000S");
        assert_eq!(timeout_header(Duration::MAX), "99999999M");
    }
}

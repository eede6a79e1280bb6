//! A blob's download, which resumes where it was cut off.

use std::time::Duration;

use bytes::{Buf, Bytes};
use cri_api::{Error, ErrorKind, Result};
use futures::FutureExt;
use reqwest::header::{ACCEPT, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use reqwest::{Method, Response, StatusCode};

use super::client::HostClient;
use super::failover::{Capability, Failover};
use super::response::too_large;
use super::retry::{Backoff, Failure, redacted};
use crate::manifest::Descriptor;

pub struct Download<'a> {
    hosts: &'a Failover,
    blob: &'a Descriptor,
    received: u64,
    backoff: Backoff,
    body: Option<Body<'a>>,
}

/// One answer to a request for the blob.
struct Body<'a> {
    client: &'a HostClient,
    response: Response,
    /// How much had been received before it.
    resumed_at: u64,
    /// A server that ignores `Range` starts again, and this much of its answer is not new.
    to_skip: u64,
    /// Whether the reply has a `Content-Length` for the whole blob, so that the HTTP client reports
    /// an early end as an error.
    is_delimited: bool,
}

impl<'a> Download<'a> {
    pub fn new(hosts: &'a Failover, blob: &'a Descriptor) -> Self {
        Self { hosts, blob, received: 0, backoff: hosts.backoff(), body: None }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let mut body = match self.body.take() {
                Some(body) => body,
                None => self.request_the_rest().await?,
            };
            let cut = match body.response.chunk().await {
                Ok(Some(mut chunk)) => {
                    let skipped = body.to_skip.min(chunk.len() as u64);
                    body.to_skip -= skipped;
                    chunk.advance(skipped as usize);
                    self.received += chunk.len() as u64;
                    if self.received > self.blob.size {
                        return Err(too_large(body.response.url(), self.blob.size));
                    }
                    self.body = Some(body);
                    return Ok(Some(chunk));
                }
                _ if self.received == self.blob.size => return Ok(None),
                Ok(None) if body.is_delimited => return Ok(None),
                Ok(None) => {
                    Failure::unavailable(&format!("{} ended early", redacted(body.response.url())))
                }
                Err(error) => Failure::of_transport(error),
            };
            // A try that received new bytes resets the backoff, so that a download finishes even on
            // a link that cuts every transfer.
            if self.received > body.resumed_at {
                self.backoff = self.hosts.backoff();
                continue;
            }
            body.client.mark_failing();
            if !self.backoff.wait(Duration::ZERO).await {
                return Err(cut.error);
            }
        }
    }

    async fn request_the_rest(&mut self) -> Result<Body<'a>> {
        let blob = self.blob;
        let offset = self.received;
        let request = |client| Body::open(client, blob, offset).boxed();
        self.hosts.run(Capability::Pull, &mut self.backoff, request).await
    }
}

impl<'a> Body<'a> {
    async fn open(client: &'a HostClient, blob: &Descriptor, offset: u64) -> Result<Self, Failure> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("*/*"))]);
        if offset > 0
            && let Ok(range) = HeaderValue::try_from(format!("bytes={offset}-"))
        {
            headers.insert(RANGE, range);
        }
        let path = format!("blobs/{}", blob.digest);
        let response = client.request(Method::GET, &path, headers).await?;
        let is_partial = response.status() == StatusCode::PARTIAL_CONTENT;
        let start = if is_partial { range_start(&response) } else { Some(0) };
        let to_skip = start.and_then(|start| offset.checked_sub(start)).ok_or_else(|| {
            let message =
                format!("{} sent another range than was asked for", redacted(response.url()));
            Error::new(ErrorKind::Unknown, message)
        })?;
        let is_delimited = !is_partial && response.content_length().is_some();
        Ok(Self { client, response, resumed_at: offset, to_skip, is_delimited })
    }
}

/// The 5 of `Content-Range: bytes 5-9/10`.
fn range_start(response: &Response) -> Option<u64> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes")?.trim_start_matches([' ', '=']).split_once('-')?.0.parse().ok()
}

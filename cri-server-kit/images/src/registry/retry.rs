//! Which failures are worth another try, and how long to wait for it.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use cri_api::{Error, ErrorKind};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use tokio::time::Instant;

/// The kubelet recognises this prefix (`ErrRegistryUnavailable`), and only under the code
/// `Unknown`.
const UNAVAILABLE: &str = "RegistryUnavailable";
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// The longest that one request is retried. The kubelet pulls one image at a time by default
/// (`serializeImagePulls`), so a longer wait would block other pods, and is left to its own
/// back-off.
const MAX_TOTAL_WAIT: Duration = Duration::from_secs(60);

pub struct Failure {
    pub error: Error,
    /// The least time to wait, or `None` if another try would end the same way.
    pub retry_after: Option<Duration>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry_after: None }
    }
}

impl Failure {
    pub fn unavailable(what: &str) -> Self {
        let error = Error::new(ErrorKind::Unknown, format!("{UNAVAILABLE}: {what}"));
        Self { error, retry_after: Some(Duration::ZERO) }
    }

    pub fn of_transport(error: reqwest::Error) -> Self {
        let retry_after = (!error.is_builder()).then_some(Duration::ZERO);
        let what = error.url().map_or_else(|| "the download broke off".into(), redacted);
        let what = format!("{UNAVAILABLE}: {what}");
        Self { error: Error::caused_by(ErrorKind::Unknown, what, error.without_url()), retry_after }
    }

    pub fn of_status(status: StatusCode, headers: &HeaderMap, message: String) -> Self {
        let kind = match status.as_u16() {
            401 => ErrorKind::Unauthenticated,
            403 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            408 | 429 | 500 | 502.. => {
                let retry_after = Some(retry_after(headers).unwrap_or_default());
                return Self { retry_after, ..Self::unavailable(&message) };
            }
            _ => ErrorKind::Unknown,
        };
        Error::new(kind, message).into()
    }

    /// Whether the server answered, and might answer another method differently.
    pub fn is_refusal(&self) -> bool {
        !self.error.message().starts_with(UNAVAILABLE)
            && self.error.kind() != ErrorKind::Unauthenticated
    }
}

/// A number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

/// A URL for error messages. The query is left out, since after a redirect it often holds a
/// signature.
pub fn redacted(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub struct Backoff {
    delays: ExponentialBackoff,
    started: Instant,
}

impl Backoff {
    pub fn new(retries: usize) -> Self {
        // Jitter keeps the nodes of a rollout from coming back together.
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_jitter();
        Self { delays: delays.with_max_times(retries).build(), started: Instant::now() }
    }

    /// Sleeps before the next try, or returns false at once if there should be none.
    pub async fn wait(&mut self, at_least: Duration) -> bool {
        let Some(delay) = self.delays.next().map(|delay| delay.max(at_least)) else { return false };
        let should_retry = self.started.elapsed().saturating_add(delay) <= MAX_TOTAL_WAIT;
        if should_retry {
            tokio::time::sleep(delay).await;
        }
        should_retry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_grow_and_end() {
        let started = Instant::now();
        let mut backoff = Backoff::new(5);
        let mut waits = 0;
        while backoff.wait(Duration::ZERO).await {
            waits += 1;
        }
        assert_eq!(waits, 5);
        assert!((7.7..15.6).contains(&started.elapsed().as_secs_f64()));
    }

    #[tokio::test(start_paused = true)]
    async fn the_server_sets_the_wait_unless_it_asks_too_much() {
        let in_20_s = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(20));
        for (header, seconds) in [("7", 7..8), (&in_20_s, 10..21), ("21600", 0..1)] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
            let failure = Failure::of_status(StatusCode::TOO_MANY_REQUESTS, &headers, "".into());
            let started = Instant::now();
            let waited = Backoff::new(5).wait(failure.retry_after.unwrap()).await;
            assert!(seconds.contains(&started.elapsed().as_secs()), "{header}");
            assert_eq!(waited, header != "21600");
        }
    }
}

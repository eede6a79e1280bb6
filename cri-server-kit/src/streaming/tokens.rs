//! The single-use tokens in the URLs, which are a client's only credential.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cri_api::{Error, ErrorKind, Result};
use tokio::time::Instant;

use crate::util::lock;

/// The most that the requests behind unopened URLs may add up to.
const MAX_TOTAL_LEN: usize = 64 << 20;

struct Issued<T> {
    since: Instant,
    len: usize,
    value: T,
}

pub(super) struct Tokens<T> {
    lifetime: Duration,
    limit: usize,
    issued: Mutex<HashMap<String, Issued<T>>>,
}

impl<T> Tokens<T> {
    pub(super) fn new(lifetime: Duration, limit: usize) -> Self {
        Self { lifetime, limit, issued: Mutex::default() }
    }

    /// `len` is the size of the request that `value` holds.
    pub(super) fn issue(&self, value: T, len: usize) -> Result<String> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| {
            Error::internal(format!("no random bytes for a streaming token: {error}"))
        })?;
        let token = URL_SAFE_NO_PAD.encode(random);
        self.purge();
        let mut issued = lock(&self.issued);
        if issued.len() >= self.limit {
            return Err(Error::new(
                ErrorKind::ResourceExhausted,
                format!(
                    "{} streaming URLs are waiting to be opened, which is the limit",
                    self.limit
                ),
            ));
        }
        if issued.values().map(|issued| issued.len).sum::<usize>() + len > MAX_TOTAL_LEN {
            return Err(Error::new(
                ErrorKind::ResourceExhausted,
                format!("the requests of unopened streaming URLs would pass {MAX_TOTAL_LEN} bytes"),
            ));
        }
        issued.insert(token.clone(), Issued { since: Instant::now(), len, value });
        Ok(token)
    }

    pub(super) fn redeem(&self, token: &str) -> Option<T> {
        let Issued { since, value, .. } = lock(&self.issued).remove(token)?;
        (since.elapsed() < self.lifetime).then_some(value)
    }

    pub(super) fn purge(&self) {
        let now = Instant::now();
        // The values hold users' closures, whose `Drop` must not run under the lock. So they are
        // collected first.
        let expired: Vec<_> = lock(&self.issued)
            .extract_if(|_, issued| now - issued.since >= self.lifetime)
            .collect();
        drop(expired);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_token_works_once_and_expires() {
        let tokens = Tokens::new(MINUTE, 10);
        let (first, second) = (tokens.issue(1, 0).unwrap(), tokens.issue(2, 0).unwrap());
        assert_eq!(first.len(), 22);
        tokio::time::advance(MINUTE - Duration::from_millis(1)).await;
        assert_eq!((tokens.redeem(&first), tokens.redeem(&first)), (Some(1), None));
        tokio::time::advance(Duration::from_millis(1)).await;
        assert_eq!(tokens.redeem(&second), None);
    }

    #[tokio::test]
    async fn waiting_requests_are_bounded_by_bytes() {
        let tokens = Tokens::new(MINUTE, 10);
        let large = tokens.issue((), MAX_TOTAL_LEN).unwrap();
        assert_eq!(tokens.issue((), 1).unwrap_err().kind(), ErrorKind::ResourceExhausted);
        tokens.redeem(&large).unwrap();
        tokens.issue((), 1).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn only_live_unused_tokens_count_against_the_limit() {
        let tokens = Tokens::new(MINUTE, 2);
        let first = tokens.issue((), 0).unwrap();
        tokens.issue((), 0).unwrap();
        assert_eq!(tokens.issue((), 0).unwrap_err().kind(), ErrorKind::ResourceExhausted);
        tokens.redeem(&first).unwrap();
        tokens.issue((), 0).unwrap();
        tokio::time::advance(MINUTE).await;
        tokens.issue((), 0).unwrap();
        tokens.issue((), 0).unwrap();
    }
}

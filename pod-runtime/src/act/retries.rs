//! A backoff that holds across syncs. The loop's own backoff ends whenever the pod is triggered.

use std::time::Duration;

use tokio::time::Instant;

/// A failure that is this old no longer adds to the next delay.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// Counts failures of something that must not be retried at every trigger.
#[derive(Default)]
pub(super) struct Retries {
    count: u32,
    last: Option<Instant>,
}

impl Retries {
    pub(super) fn add(&mut self) {
        let recent = self.last.is_some_and(|last| last.elapsed() < FORGIVEN_AFTER);
        *self = Self { count: if recent { self.count + 1 } else { 1 }, last: Some(Instant::now()) };
    }

    /// How long until the next try, given the delay for a number of failures.
    pub(super) fn remaining(&self, delay: impl Fn(u32) -> Duration) -> Duration {
        self.last.map_or(Duration::ZERO, |last| delay(self.count).saturating_sub(last.elapsed()))
    }
}

//! The grace period of a termination.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::backoff::later;

/// A grace period: a deadline that can only move closer. A retry gets what is left of it.
///
/// Clones follow the same deadline. Both waits are cancel safe.
#[derive(Clone, Debug)]
pub struct Grace(pub(crate) watch::Receiver<Instant>);

impl Grace {
    /// A grace period that ends after `period` and never shrinks, for code that stops things both
    /// inside and outside [`Handler::terminate`](crate::Handler::terminate).
    pub fn fixed(period: Duration) -> Self {
        Self(watch::channel(later(Instant::now(), period)).1)
    }

    /// When the grace period ends, as of now.
    pub fn deadline(&self) -> Instant {
        *self.0.borrow()
    }

    /// The time until the deadline; zero once it has passed.
    pub fn remaining(&self) -> Duration {
        self.deadline().saturating_duration_since(Instant::now())
    }

    /// Waits until the deadline is closer than it was at this call, which may be never.
    pub fn shrunk(&self) -> impl Future<Output = ()> + Send + use<> {
        self.clone().closer_than(self.deadline())
    }

    /// Waits until the deadline, following it as it moves.
    pub async fn expired(&self) {
        loop {
            let deadline = self.deadline();
            if timeout_at(deadline, self.clone().closer_than(deadline)).await.is_err() {
                return;
            }
        }
    }

    async fn closer_than(mut self, known: Instant) {
        if self.0.wait_for(|deadline| *deadline < known).await.is_err() {
            std::future::pending().await
        }
    }
}

//! What each step of a handler is told.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::driver::Shared;
use crate::machine::Desired;
use crate::{Cause, Handler, Worker};

/// A new instance that asks to start; see [`Handler::admit`].
pub struct Admission<'a, H: Handler> {
    pub(crate) key: &'a H::Key,
    pub(crate) spec: &'a H::Spec,
    pub(crate) shared: &'a Shared<H::Key, H::Spec>,
}

impl<H: Handler> Admission<'_, H> {
    /// The candidate's key.
    pub fn key(&self) -> &H::Key {
        self.key
    }

    /// The candidate's spec.
    pub fn spec(&self) -> &H::Spec {
        self.spec
    }

    /// Every instance that was admitted and has not been terminated yet, in no order.
    ///
    /// Each call visits every worker.
    pub fn admitted(&self) -> Vec<Worker<H::Key, H::Spec>> {
        self.shared.read(|state| state.machine.admitted(Instant::now()))
    }
}

impl<H: Handler> fmt::Debug for Admission<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").field("key", self.key).finish_non_exhaustive()
    }
}

/// One call of [`Handler::sync`].
pub struct Step<H: Handler> {
    pub(crate) key: Arc<H::Key>,
    pub(crate) desired: Arc<Desired<H::Spec>>,
    pub(crate) failures: u32,
}

impl<H: Handler> Step<H> {
    /// The workload's key.
    pub fn key(&self) -> &H::Key {
        &self.key
    }

    /// The newest spec when the step began. A newer one causes another sync.
    pub fn spec(&self) -> &H::Spec {
        &self.desired.spec
    }

    /// How many syncs in a row failed before this one.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}

impl<H: Handler> fmt::Debug for Step<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("key", &self.key).finish_non_exhaustive()
    }
}

/// One call of [`Handler::terminate`] or [`Handler::clean_up`].
pub struct Ending<H: Handler> {
    pub(crate) key: Arc<H::Key>,
    pub(crate) desired: Option<Arc<Desired<H::Spec>>>,
    pub(crate) failures: u32,
    pub(crate) cause: Arc<Cause>,
    pub(crate) grace: Grace,
}

impl<H: Handler> Ending<H> {
    /// The workload's key.
    pub fn key(&self) -> &H::Key {
        &self.key
    }

    /// The last spec of this instance. Only an orphan has none.
    pub fn spec(&self) -> Option<&H::Spec> {
        self.desired.as_ref().map(|desired| &desired.spec)
    }

    /// Why the instance ends.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// The time left for a graceful stop.
    pub fn grace(&self) -> &Grace {
        &self.grace
    }

    /// How many calls of this method in a row failed before this one.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}

impl<H: Handler> fmt::Debug for Ending<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Ending");
        fields.field("key", &self.key).field("cause", &self.cause).finish_non_exhaustive()
    }
}

/// A grace period: a deadline that can only move closer. A retry gets what is left of it.
///
/// Clones follow the same deadline. Both waits are cancel safe.
#[derive(Clone, Debug)]
pub struct Grace(pub(crate) watch::Receiver<Instant>);

impl Grace {
    /// A grace period that ends after `period` and never shrinks, for code that stops things both
    /// inside and outside [`Handler::terminate`].
    pub fn fixed(period: Duration) -> Self {
        Self(watch::channel(crate::backoff::later(Instant::now(), period)).1)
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

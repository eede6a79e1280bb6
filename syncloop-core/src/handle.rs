use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::desired::Key;
use crate::driver::Shared;
use crate::outcome::Reason;
use crate::status::{Component, Worker};

/// Steers and inspects a loop. It is cheap to clone, and works from any thread, from inside a step,
/// and before and after the loop runs.
///
/// Every method takes effect when it is called. The futures that some return only wait, so they are
/// cancel safe and may be dropped.
pub struct Handle<K, S> {
    pub(crate) shared: Arc<Shared<K, S>>,
}

impl<K: Key, S: Send + Sync + 'static> Handle<K, S> {
    /// Runs the key's next step as soon as possible, cutting short any delay or backoff, and says
    /// whether the key has a worker.
    ///
    /// Triggers coalesce, and one that arrives during a step causes another step.
    pub fn trigger(&self, key: &K) -> bool {
        self.shared.change(|state| state.machine.handle_trigger(key))
    }

    /// Triggers every key, as after missed events.
    pub fn trigger_all(&self) {
        self.shared.change(|state| state.machine.handle_trigger_all());
    }

    /// Ends the key's instance with [`Cause::Evicted`](crate::Cause::Evicted), within `grace` or
    /// else its own grace period. If it is ending already, this can only shorten the grace period.
    ///
    /// The key does not start again until it has been removed and added back. The future is that of
    /// [`finished`](Self::finished).
    pub fn evict(
        &self,
        key: &K,
        reason: Reason,
        grace: Option<Duration>,
    ) -> impl Future<Output = Result<(), Stopped>> + Send + use<K, S> {
        finish(self.shared.change(|state| {
            let id = state.machine.find_unfinished(key)?;
            let finished = state.watch_finish(id);
            state.machine.handle_eviction(id, reason, grace, Instant::now());
            Some(finished)
        }))
    }

    /// Waits until the key's present instance has been cleaned up; not at all if it has none.
    ///
    /// # Errors
    ///
    /// The loop stopped first.
    pub fn finished(
        &self,
        key: &K,
    ) -> impl Future<Output = Result<(), Stopped>> + Send + use<K, S> {
        finish(self.shared.change(|state| {
            let id = state.machine.find_unfinished(key)?;
            Some(state.watch_finish(id))
        }))
    }

    /// Waits until every source has sent a whole set and every worker has finished.
    ///
    /// As the shutdown future of [`SyncLoop::run`](crate::SyncLoop::run), it runs a batch to its
    /// end.
    ///
    /// # Errors
    ///
    /// The loop stopped first.
    pub fn all_finished(&self) -> impl Future<Output = Result<(), Stopped>> + Send + use<K, S> {
        let reached = self.shared.reached(|it| it.sources_ready && it.none_unfinished);
        async { reached.await.then_some(()).ok_or(Stopped(())) }
    }

    /// Waits until every source has sent a whole set. From then on, a key without a worker is
    /// unwanted.
    ///
    /// # Errors
    ///
    /// The loop stopped first.
    pub fn sources_ready(&self) -> impl Future<Output = Result<(), Stopped>> + Send + use<K, S> {
        let reached = self.shared.reached(|it| it.sources_ready);
        async { reached.await.then_some(()).ok_or(Stopped(())) }
    }

    /// Terminates and cleans up something that was found running, if it is an orphan, and says
    /// whether it was.
    ///
    /// It is not if the key has a worker, or while some source has yet to send a whole set. Should
    /// the key become wanted, it starts once the orphan is gone.
    pub fn terminate_orphan(&self, key: K, grace: Duration) -> bool {
        self.shared.change(|state| state.machine.handle_orphan(key, grace, Instant::now()))
    }

    /// As [`terminate_orphan`](Self::terminate_orphan), but without waiting for every source. Use
    /// it only when the source that the key came from has replaced it with another.
    pub fn terminate_superseded(&self, key: K, grace: Duration) -> bool {
        self.shared.change(|state| state.machine.handle_superseded(key, grace, Instant::now()))
    }

    /// The key's worker, if it has one.
    pub fn worker(&self, key: &K) -> Option<Worker<K, S>> {
        self.shared.read(|state| state.machine.worker(key, Instant::now()))
    }

    /// Every worker at one moment, in no order.
    pub fn workers(&self) -> Vec<Worker<K, S>> {
        self.shared.read(|state| state.machine.workers(Instant::now()))
    }

    /// Every source, trigger, gate and manager, in the order they were added.
    pub fn health(&self) -> Vec<Component> {
        self.shared.read(|state| state.health(Instant::now()))
    }
}

async fn finish(finished: Option<watch::Receiver<bool>>) -> Result<(), Stopped> {
    let Some(mut finished) = finished else { return Ok(()) };
    finished.wait_for(|&finished| finished).await.map(drop).map_err(|_| Stopped(()))
}

impl<K, S> Clone for Handle<K, S> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

impl<K, S> fmt::Debug for Handle<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

/// The loop stopped before what was awaited had happened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sync loop has stopped")]
pub struct Stopped(());

//! The trait that users implement, and what each of its steps is told.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::desired::{Desired, Key};
use crate::driver::Shared;
use crate::grace::Grace;
use crate::handle::Handle;
use crate::outcome::{Cause, Outcome, Reason};
use crate::status::Worker;

/// The work that a [`SyncLoop`](crate::SyncLoop) schedules. Implement its methods with `async fn`.
///
/// Each appearance of a key is one *instance*, which only moves forward:
///
/// ```text
/// admit ──▶ sync, any number of times ──▶ terminate ──▶ clean_up ──▶ finished
///   └───────────── rejected ─────────────────▲
/// ```
///
/// Steps of one key never overlap, and steps of different keys run in parallel. A step that fails
/// or panics is tried again after the key's backoff, so every step must be safe to repeat. Like any
/// async code, a step may wait for ever but must not block its thread.
pub trait Handler: Send + Sync + Sized + 'static {
    /// Names a workload.
    type Key: Key;
    /// Says what a workload should be. An update with an equal spec causes no sync.
    ///
    /// Specs and keys are compared and dropped under the loop's lock, so their `PartialEq`, `Hash`
    /// and `Drop` must not use its [`Handle`] or a [`Feed`](crate::Feed).
    type Spec: PartialEq + Send + Sync + 'static;
    /// What one instance remembers between steps; `()` if nothing.
    ///
    /// It outlives failed and cancelled steps. It is dropped once `clean_up` has succeeded, before
    /// the next instance starts, or when the loop ends.
    type State: Default + Send + 'static;
    /// Why a step failed. Its `{:#}` form is logged and kept as the worker's last error.
    type Error: Display + Send;

    /// A name that only one instance may hold at a time, read once from an instance's first spec.
    ///
    /// Instances that share a name start in order of arrival, each when the one before has
    /// finished. One that ends while it is still waiting for the name gets no step at all.
    fn exclusive_name(key: &Self::Key, spec: &Self::Spec) -> Option<String> {
        let _ = (key, spec);
        None
    }

    /// The grace period, if this spec says that the workload is being deleted.
    ///
    /// This is for sources that go on listing a workload until its end is confirmed, as the
    /// Kubernetes API does. The worker stays visible as finished until it is no longer listed.
    fn deletion(spec: &Self::Spec) -> Option<Duration> {
        let _ = spec;
        None
    }

    /// How long this workload may take to stop, if not [the loop's
    /// default](crate::SyncLoop::grace_period).
    fn grace_period(spec: &Self::Spec) -> Option<Duration> {
        let _ = spec;
        None
    }

    /// Decides whether a new instance may start.
    ///
    /// Candidates are judged one at a time in order of arrival, so each sees every earlier verdict.
    /// That is why this method cannot wait: do slow checks in `sync`.
    ///
    /// # Errors
    ///
    /// A rejection is final. The instance is terminated and cleaned up with [`Cause::Rejected`],
    /// because an earlier process may have started it.
    fn admit(&self, candidate: &Admission<'_, Self>) -> Result<(), Reason> {
        let _ = candidate;
        Ok(())
    }

    /// Moves the workload towards its spec. It may be running already, left by an earlier process.
    ///
    /// # Cancel safety
    ///
    /// The future is dropped when the instance starts to terminate or the loop shuts down. Keep in
    /// `state` whatever `terminate` must know about.
    fn sync(
        &self,
        step: &Step<Self>,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Outcome, Self::Error>> + Send;

    /// Stops the workload, by force once [`Ending::grace`] has run out.
    ///
    /// # Cancel safety
    ///
    /// The future is dropped only when the loop ends, never because the grace period has passed.
    fn terminate(
        &self,
        ending: &Ending<Self>,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        let _ = (ending, state);
        async { Ok(()) }
    }

    /// Releases what the stopped workload held. It runs after `terminate` has succeeded.
    fn clean_up(
        &self,
        ending: &Ending<Self>,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        let _ = (ending, state);
        async { Ok(()) }
    }

    /// Looks for leftovers. It runs periodically, once every source has sent a whole set.
    ///
    /// Pass each key found in the real world to [`Handle::terminate_orphan`], which ignores the
    /// ones that have a worker. Passes never overlap each other, but they do overlap steps.
    fn housekeep(
        &self,
        handle: &Handle<Self::Key, Self::Spec>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send {
        let _ = handle;
        async { Ok(()) }
    }
}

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
    pub(crate) is_resync: bool,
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

    /// Whether this is a periodic resync: the last sync returned [`Outcome::done`], and no update
    /// or trigger has come since it began. A handler can then check a cache, and spare its peer.
    pub fn is_resync(&self) -> bool {
        self.is_resync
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

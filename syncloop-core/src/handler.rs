use std::fmt::{self, Debug, Display};
use std::hash::Hash;
use std::time::Duration;

use crate::{Admission, Ending, Handle, Step};

/// What names a workload. Every type that can key a shared `HashMap` is one.
///
/// Keys appear in logs and spans in their `Debug` form; specs never do.
pub trait Key: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<T: Clone + Eq + Hash + Debug + Send + Sync + 'static> Key for T {}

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
    /// Specs and keys are compared and dropped under the loop's lock, so their `PartialEq`, `Hash` and
    /// `Drop` must not use its [`Handle`] or a [`Feed`](crate::Feed).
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

    /// How long this workload may take to stop, if not [the loop's default](crate::SyncLoop::grace_period).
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

/// When a successful sync wants the next one. An update or a trigger always brings it sooner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome(pub(crate) Next);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Resync,
    After(Duration),
    Finish,
}

impl Outcome {
    /// At the next periodic resync.
    pub const fn done() -> Self {
        Self(Next::Resync)
    }

    /// After exactly this delay, in place of the periodic resync.
    pub const fn after(delay: Duration) -> Self {
        Self(Next::After(delay))
    }

    /// Never: the workload has run its course, and ends with [`Cause::Finished`].
    ///
    /// Later updates do not start it again. Removing the key and adding it back does.
    pub const fn finished() -> Self {
        Self(Next::Finish)
    }
}

/// Why an instance was rejected or evicted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Reason {
    code: String,
    message: String,
}

impl Reason {
    /// A short `code` for programs, such as `OutOfMemory`, and a `message` for people.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    /// The part for programs.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The part for people.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// Why an instance ends. The first cause stands, whatever happens later.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A sync returned [`Outcome::finished`].
    Finished,
    /// [`Handler::admit`] refused it.
    Rejected(Reason),
    /// [`Handle::evict`] was called.
    Evicted(Reason),
    /// Its source asked for a graceful deletion, by [`Handler::deletion`] or
    /// [`Update::delete`](crate::Update::delete).
    Deleted,
    /// No source lists it any more.
    Removed,
    /// [`Handle::terminate_orphan`] handed it in. It has no spec.
    Orphaned,
    /// The loop is ending, and [was asked](crate::SyncLoop::terminate_on_shutdown) to leave nothing running.
    Shutdown,
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("finished"),
            Self::Rejected(reason) => write!(f, "rejected ({reason})"),
            Self::Evicted(reason) => write!(f, "evicted ({reason})"),
            Self::Deleted => f.write_str("deleted"),
            Self::Removed => f.write_str("removed"),
            Self::Orphaned => f.write_str("orphaned"),
            Self::Shutdown => f.write_str("shutdown"),
        }
    }
}

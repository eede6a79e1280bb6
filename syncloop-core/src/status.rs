//! Snapshots of what a loop is doing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::desired::Desired;
use crate::outcome::Cause;

/// How far an instance has come. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for its exclusive name, or for admission.
    Waiting,
    /// Admitted: being synced, or idle between syncs.
    Syncing,
    /// `terminate` has yet to succeed.
    Terminating,
    /// `clean_up` has yet to succeed.
    CleaningUp,
    /// Over. It is forgotten as soon as no source lists it.
    Finished,
}

/// A snapshot of one key's current instance.
pub struct Worker<K, S> {
    pub(crate) key: K,
    pub(crate) desired: Option<Arc<Desired<S>>>,
    pub(crate) phase: Phase,
    pub(crate) cause: Option<Arc<Cause>>,
    pub(crate) failures: u32,
    pub(crate) last_error: Option<Arc<str>>,
    pub(crate) running_for: Option<Duration>,
}

impl<K, S> Worker<K, S> {
    /// The workload's key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The instance's newest spec. Only an orphan has none.
    pub fn spec(&self) -> Option<&S> {
        self.desired.as_ref().map(|desired| &desired.spec)
    }

    /// How far the instance has come.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Why it ends, from [`Phase::Terminating`] on.
    pub fn cause(&self) -> Option<&Cause> {
        self.cause.as_deref()
    }

    /// How many steps in a row have failed in this phase.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The newest failure's message, until a step succeeds.
    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    /// How long the current step has taken, if one is running. This is how to find hung handlers.
    pub fn running_for(&self) -> Option<Duration> {
        self.running_for
    }
}

impl<K: Clone, S> Clone for Worker<K, S> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            desired: self.desired.clone(),
            cause: self.cause.clone(),
            last_error: self.last_error.clone(),
            ..*self
        }
    }
}

impl<K: fmt::Debug, S> fmt::Debug for Worker<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("key", &self.key)
            .field("phase", &self.phase)
            .field("cause", &self.cause)
            .field("failures", &self.failures)
            .field("last_error", &self.last_error)
            .field("running_for", &self.running_for)
            .finish_non_exhaustive()
    }
}

/// Which part of a loop a [`Component`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ComponentKind {
    /// A source or feed. Healthy once it has sent a whole set, unless its last update was a
    /// failure.
    Source,
    /// A stream of keys to sync. Healthy unless it panicked.
    Trigger,
    /// A gate. Healthy while open.
    Gate,
    /// A manager, or housekeeping. A periodic one is healthy if its last pass succeeded, and a
    /// continuous one unless it is waiting to be restarted.
    Manager,
}

impl ComponentKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Trigger => "trigger",
            Self::Gate => "gate",
            Self::Manager => "manager",
        }
    }
}

impl fmt::Display for ComponentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A snapshot of the health of a source, trigger, gate or manager.
#[derive(Clone, Debug)]
pub struct Component {
    pub(crate) name: Arc<str>,
    pub(crate) kind: ComponentKind,
    pub(crate) healthy: bool,
    pub(crate) gating: bool,
    pub(crate) failures: u32,
    pub(crate) last_error: Option<Arc<str>>,
    pub(crate) running_for: Option<Duration>,
}

impl Component {
    /// The name it was given. Housekeeping is the manager `housekeeping`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which part of the loop it is.
    pub fn kind(&self) -> ComponentKind {
        self.kind
    }

    /// Whether it works, as [`ComponentKind`] defines it. False until it has shown that it does.
    pub fn is_healthy(&self) -> bool {
        self.healthy
    }

    /// Whether syncs are held back while it is unhealthy.
    pub fn is_gating(&self) -> bool {
        self.gating
    }

    /// How many times in a row it has failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The newest of those failures.
    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    /// How long a manager's current pass or run has taken.
    pub fn running_for(&self) -> Option<Duration> {
        self.running_for
    }
}

/// For example `manager image-gc: ok`, or `source file: permission denied`.
impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.healthy { "ok" } else { self.last_error().unwrap_or("not ready yet") };
        write!(f, "{} {}: {state}", self.kind, self.name)
    }
}

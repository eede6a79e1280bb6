//! What a sync asks for next, and why an instance ends.

use std::fmt::{self, Display};
use std::time::Duration;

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
    /// [`Handler::admit`](crate::Handler::admit) refused it.
    Rejected(Reason),
    /// [`Handle::evict`](crate::Handle::evict) was called.
    Evicted(Reason),
    /// Its source asked for a graceful deletion, by [`Handler::deletion`](crate::Handler::deletion)
    /// or [`Update::delete`](crate::Update::delete).
    Deleted,
    /// No source lists it any more.
    Removed,
    /// [`Handle::terminate_orphan`](crate::Handle::terminate_orphan) handed it in. It has no spec.
    Orphaned,
    /// The loop is ending, and [was asked](crate::SyncLoop::terminate_on_shutdown) to leave nothing
    /// running.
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

//! What subscribers receive.

use std::fmt;
use std::sync::Arc;

use crate::status::{Container, Exit, Pod, PodStatus, Sandbox};

/// One item of a [`Subscription`](crate::Subscription).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Update {
    /// A sandbox or container changed.
    Event(Event),
    /// The subscriber's buffer was full, and events were replaced by this summary.
    Lagged(Lagged),
}

impl Update {
    /// The pods that this update is about, as they were once it had happened.
    pub fn pods(&self) -> &[Arc<PodStatus>] {
        match self {
            Self::Event(event) => std::slice::from_ref(&event.status),
            Self::Lagged(lagged) => &lagged.pods,
        }
    }
}

/// Stands in for the events that a slow subscriber missed.
///
/// The events that follow continue from these statuses, with no gap and no repeat.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Lagged {
    /// Each pod that changed, as it is now. One that has gone [is absent](PodStatus::is_absent).
    ///
    /// A pod that arrived during the lag is here whichever [kinds](crate::Options::kinds) are wanted.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_with::arcs"))]
    pub pods: Vec<Arc<PodStatus>>,
    /// How many pods both came and went during the lag and are left out of `pods`.
    /// This happens only once the summary names more pods than the buffer holds events, or is
    /// over 16 MiB.
    pub omitted: u64,
}

/// A change to one sandbox or container.
///
/// `Display` gives one line, with the subject's full id.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// What it happened to, as last seen.
    pub subject: Subject,
    /// The whole pod after the inspection that found the change.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_with::arc"))]
    pub status: Arc<PodStatus>,
}

impl Event {
    /// The pod's identity.
    pub fn pod(&self) -> &Pod {
        &self.status.pod
    }

    /// The container, unless the event is about a sandbox.
    pub fn container(&self) -> Option<&Container> {
        match &self.subject {
            Subject::Container(container) => Some(container),
            Subject::Sandbox(_) => None,
        }
    }

    /// How the container ended.
    ///
    /// `None` for a sandbox, for any kind but `Died` and `Removed`, and for a container that was
    /// removed before its exit could be seen.
    pub fn exit(&self) -> Option<Exit> {
        let ended = matches!(self.kind, EventKind::Died | EventKind::Removed);
        self.container().filter(|_| ended)?.exit()
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names come from the runtime's clients; escaping keeps the event on one line.
        let pod = self.pod();
        let noun = if self.container().is_some() { "container" } else { "sandbox" };
        write!(f, "{} {noun} {}", self.kind, self.subject.id().escape_debug())?;
        write!(f, " pod={pod}")?;
        write!(f, " uid={}", pod.uid.escape_debug())?;
        if let Some(container) = self.container() {
            write!(f, " name={}", container.name().escape_debug())?;
        }
        if let Some(exit) = self.exit() {
            write!(f, " exit={} reason={}", exit.code, exit.reason.escape_debug())?;
        }
        Ok(())
    }
}

/// What happened to a sandbox or container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum EventKind {
    /// A container is running, or a sandbox is ready.
    Started,
    /// A container exited, or a sandbox is not ready, or either vanished without doing so first.
    Died,
    /// The runtime no longer has it. Always follows `Died`.
    Removed,
    /// A container was created, or its state became unknown, or its resources changed;
    /// or a ready sandbox's addresses changed.
    Changed,
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Started => "started",
            Self::Died => "died",
            Self::Removed => "removed",
            Self::Changed => "changed",
        })
    }
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Subject {
    /// One of the pod's sandboxes.
    Sandbox(Sandbox),
    /// One of the pod's containers.
    Container(Container),
}

impl Subject {
    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        use cri_api::Message;
        match self {
            Self::Sandbox(sandbox) => sandbox.status.encoded_len(),
            Self::Container(container) => container.status.encoded_len(),
        }
    }

    /// The id of the sandbox or container.
    pub fn id(&self) -> &str {
        match self {
            Self::Sandbox(sandbox) => &sandbox.id,
            Self::Container(container) => &container.id,
        }
    }
}

//! Types that treat sandboxes and containers alike, since the engine has the same rules for both.

use std::fmt;
use std::sync::Arc;

use cri_api::v1::{ContainerState, PodSandboxState};
use cri_api::{ContainerBrief, ContainerId, SandboxBrief, SandboxId};

use crate::event::Subject;
use crate::status::PodStatus;

/// A logical clock that ticks each time a list may begin. If a list has a greater number than an
/// event, the list began after that event.
pub(super) type Seq = u64;

/// Keeps the two kinds apart, since a runtime may give a sandbox and a container the same id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Key {
    Sandbox(SandboxId),
    Container(ContainerId),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sandbox(id) => write!(f, "sandbox {id}"),
            Self::Container(id) => write!(f, "container {id}"),
        }
    }
}

/// The state of a sandbox or container, ordered by how far its life has got. `Deleted` comes only
/// from hints, never from a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Created,
    Unknown,
    Running,
    Exited,
    Deleted,
}

impl Phase {
    pub(crate) fn of_sandbox(state: PodSandboxState) -> Self {
        if state == PodSandboxState::Ready { Self::Running } else { Self::Exited }
    }

    fn of_container(state: ContainerState) -> Self {
        match state {
            ContainerState::Created => Self::Created,
            ContainerState::Running => Self::Running,
            ContainerState::Exited => Self::Exited,
            _ => Self::Unknown,
        }
    }
}

/// One line of a list.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub(crate) key: Key,
    /// The sandbox itself, or the one that holds the container.
    pub(crate) sandbox: SandboxId,
    pub(crate) phase: Phase,
}

/// Sandboxes, and then containers.
pub(crate) type Listing = Vec<Item>;

impl Item {
    pub(crate) fn sandbox(id: SandboxId, phase: Phase) -> Self {
        Self { key: Key::Sandbox(id.clone()), sandbox: id, phase }
    }
}

impl From<SandboxBrief> for Item {
    fn from(brief: SandboxBrief) -> Self {
        Self::sandbox(brief.id, Phase::of_sandbox(brief.state))
    }
}

impl From<ContainerBrief> for Item {
    fn from(brief: ContainerBrief) -> Self {
        let phase = Phase::of_container(brief.state);
        Self { key: Key::Container(brief.id), sandbox: brief.sandbox_id, phase }
    }
}

impl PodStatus {
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> {
        let sandboxes = self.sandboxes.iter().cloned().map(Subject::Sandbox);
        sandboxes.chain(self.containers.iter().cloned().map(Subject::Container))
    }
}

impl Subject {
    pub(crate) fn key(&self) -> Key {
        match self {
            Self::Sandbox(sandbox) => Key::Sandbox(sandbox.id.clone()),
            Self::Container(container) => Key::Container(container.id.clone()),
        }
    }

    pub(crate) fn sandbox_id(&self) -> &SandboxId {
        match self {
            Self::Sandbox(sandbox) => &sandbox.id,
            Self::Container(container) => &container.sandbox_id,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        match self {
            Self::Sandbox(sandbox) => Phase::of_sandbox(sandbox.status.state),
            Self::Container(container) => Phase::of_container(container.state()),
        }
    }

    pub(crate) fn created_at(&self) -> i64 {
        match self {
            Self::Sandbox(sandbox) => sandbox.status.created_at,
            Self::Container(container) => container.status.created_at,
        }
    }

    /// Whether its status can change while its state does not.
    pub(crate) fn can_change(&self) -> bool {
        // A sandbox that died by itself holds its address until it is stopped.
        let has_address = matches!(self, Self::Sandbox(sandbox) if !sandbox.ips().is_empty());
        self.phase() != Phase::Exited || has_address
    }

    /// Whether it is a ready sandbox that should have an address and has none. cri-dockerd calls a
    /// sandbox ready before it has set up its network.
    pub(crate) fn awaits_address(&self) -> bool {
        let Self::Sandbox(sandbox) = self else { return false };
        let network = sandbox.status.linux().namespaces().options().network;
        self.phase() != Phase::Exited
            && network != cri_api::v1::NamespaceMode::Node
            && sandbox.ips().is_empty()
    }

    /// Whether it changed in a way that is worth an event. Other fields are left out because
    /// runtimes reorder them freely.
    pub(crate) fn differs_from(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::Sandbox(new), Self::Sandbox(old)) => new.ips() != old.ips(),
            (Self::Container(new), Self::Container(old)) => {
                new.status.resources != old.status.resources
            }
            _ => true,
        }
    }

    /// The status to report if it vanished from the list without having been seen to end.
    pub(crate) fn into_vanished(mut self) -> Self {
        match &mut self {
            Self::Sandbox(it) => Arc::make_mut(&mut it.status).state = PodSandboxState::NotReady,
            Self::Container(it) => Arc::make_mut(&mut it.status).state = ContainerState::Unknown,
        }
        self
    }
}

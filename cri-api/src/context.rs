//! What accompanies a call besides its request.

use std::time::{Duration, Instant};

use crate::metadata::Metadata;

/// The deadline of a call, its metadata, and who made it.
///
/// A caller sets a deadline to override the client's default for that RPC. A server fills in the
/// context from the connection; pass it on, and the deadline holds for the next hop too. The incoming
/// metadata does not travel on, since it can hold credentials that were meant for this hop alone.
#[derive(Clone, Debug, Default)]
pub struct Context {
    deadline: Option<Instant>,
    peer: Option<Peer>,
    incoming: Metadata,
    outgoing: Metadata,
}

impl Context {
    /// A context with no deadline, peer or metadata.
    pub const fn new() -> Self {
        Self { deadline: None, peer: None, incoming: Metadata::new(), outgoing: Metadata::new() }
    }

    /// Sets the time after which nobody waits for the reply.
    #[must_use]
    pub fn with_deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Sets the deadline to this long from now, in place of any that it had. The most is 136
    /// years.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.deadline = Instant::now().checked_add(timeout.min(crate::time::LONGEST_TIMEOUT));
        self
    }

    /// Sets who made the call.
    #[must_use]
    pub fn with_peer(mut self, peer: Peer) -> Self {
        self.peer = Some(peer);
        self
    }

    /// Sets the metadata that came with the call, as a server does.
    #[must_use]
    pub fn with_incoming_metadata(mut self, metadata: Metadata) -> Self {
        self.incoming = metadata;
        self
    }

    /// Sets the metadata that a client sends with the call.
    #[must_use]
    pub fn with_outgoing_metadata(mut self, metadata: Metadata) -> Self {
        self.outgoing = metadata;
        self
    }

    /// The metadata that came with the call.
    pub fn incoming_metadata(&self) -> &Metadata {
        &self.incoming
    }

    /// The metadata that a client sends with the call.
    pub fn outgoing_metadata(&self) -> &Metadata {
        &self.outgoing
    }

    /// The time after which nobody waits for the reply.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Who made the call. `None` if it did not come over a Unix socket.
    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_ref()
    }
}

/// The process at the other end of a Unix socket, as the kernel saw it when it connected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its effective user id.
    pub uid: u32,
    /// Its effective group id.
    pub gid: u32,
    /// Its process id, unless it lies outside our PID namespace.
    pub pid: Option<u32>,
}

impl Peer {
    /// A peer with no known process id.
    pub const fn new(uid: u32, gid: u32) -> Self {
        Self { uid, gid, pid: None }
    }

    /// Sets the process id.
    #[must_use]
    pub fn with_pid(mut self, pid: impl Into<Option<u32>>) -> Self {
        self.pid = pid.into();
        self
    }
}

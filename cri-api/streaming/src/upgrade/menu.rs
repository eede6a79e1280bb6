//! What both ends of an upgrade know: the two kinds, their headers and their subprotocols.

use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderMap, HeaderName};
use hyper_util::rt::TokioIo;

use crate::{Role, Transport};

// The limits on the head of an HTTP request or reply.
pub(super) const MAX_HEAD_LEN: usize = 256 * 1024;
pub(super) const MAX_HEADERS: usize = 256;

/// What a connection is upgraded to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// SPDY/3.1.
    Spdy,
    /// WebSocket.
    WebSocket,
}

impl Kind {
    /// The value of the `Upgrade` header.
    pub(super) fn token(self) -> &'static str {
        match self {
            Self::Spdy => "SPDY/3.1",
            Self::WebSocket => "websocket",
        }
    }

    /// The header in which subprotocols are offered and chosen.
    pub(super) fn protocol_header(self) -> HeaderName {
        match self {
            Self::Spdy => HeaderName::from_static("x-stream-protocol-version"),
            Self::WebSocket => SEC_WEBSOCKET_PROTOCOL,
        }
    }
}

/// The subprotocols that one end speaks, by name, each with a value that says what it means to
/// that end. A client lists its best first; a server takes the client's first that it speaks.
#[derive(Debug, Clone)]
#[must_use]
pub struct Menu<T> {
    spdy: Vec<(&'static str, T)>,
    websocket: Vec<(&'static str, T)>,
    unnamed: Option<T>,
}

impl<T> Default for Menu<T> {
    fn default() -> Self {
        Self { spdy: Vec::new(), websocket: Vec::new(), unnamed: None }
    }
}

impl<T> Menu<T> {
    /// A menu with nothing on it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds subprotocols of SPDY.
    pub fn spdy(mut self, entries: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        self.spdy.extend(entries);
        self
    }

    /// Adds subprotocols of WebSocket.
    pub fn websocket(mut self, entries: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        self.websocket.extend(entries);
        self
    }

    /// Sets what it means if a WebSocket peer names no subprotocol. By default the upgrade fails.
    pub fn unnamed_websocket(mut self, choice: T) -> Self {
        self.unnamed = Some(choice);
        self
    }

    pub(super) fn names(&self, kind: Kind) -> Vec<&'static str> {
        self.entries(kind).iter().map(|(name, _)| *name).collect()
    }

    /// The first subprotocol in the peer's headers that is on the menu, with its name if it has
    /// one.
    pub(super) fn choose(
        &self,
        kind: Kind,
        headers: &HeaderMap,
    ) -> Option<(Option<&'static str>, &T)> {
        let mut named = values(headers, kind.protocol_header()).peekable();
        if kind == Kind::WebSocket && named.peek().is_none() {
            return Some((None, self.unnamed.as_ref()?));
        }
        let entries = self.entries(kind);
        let (name, choice) = named.find_map(|it| entries.iter().find(|(name, _)| *name == it))?;
        Some((Some(*name), choice))
    }

    fn entries(&self, kind: Kind) -> &[(&'static str, T)] {
        match kind {
            Kind::Spdy => &self.spdy,
            Kind::WebSocket => &self.websocket,
        }
    }
}

/// The outcome of an upgrade.
#[derive(Debug)]
#[non_exhaustive]
pub struct Upgraded<T> {
    /// The connection, ready for [`Connection`](crate::Connection).
    pub transport: Transport,
    /// What it was upgraded to.
    pub kind: Kind,
    /// The [`Menu`]'s value for the subprotocol that was chosen.
    pub choice: T,
}

impl<T> Upgraded<T> {
    pub(super) async fn new(
        io: hyper::upgrade::Upgraded,
        role: Role,
        kind: Kind,
        choice: T,
    ) -> Self {
        let transport = match kind {
            Kind::Spdy => Transport::bare(TokioIo::new(io), role),
            Kind::WebSocket => Transport::websocket(TokioIo::new(io), role).await,
        };
        Self { transport, kind, choice }
    }
}

/// Every value of a header, whether it is repeated or holds a comma list.
pub(super) fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().map(|line| line.to_str().unwrap_or("?"));
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|value| !value.is_empty())
}

//! Agrees on a transport and a subprotocol, or says why not.

use std::io;
use std::time::Duration;

use cri_api::streaming::driver::{Head, Role, Socket, Transport};
use tokio::time::timeout;

const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const SPDY_PROTOCOL: &str = "X-Stream-Protocol-Version";
const WEBSOCKET_PROTOCOL: &str = "Sec-WebSocket-Protocol";

/// An HTTP error reply.
pub(super) struct Refusal {
    status: &'static str,
    headers: String,
    reason: String,
}

impl Refusal {
    pub(super) fn new(status: &'static str, reason: impl Into<String>) -> Self {
        Self { status, headers: String::new(), reason: reason.into() }
    }

    pub(super) fn bad_request(reason: impl Into<String>) -> Self {
        Self::new("400 Bad Request", reason)
    }

    pub(super) fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub(super) fn to_http(&self) -> String {
        let Self { status, headers, reason } = self;
        format!(
            "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: {}\r\n\r\n{reason}\n",
            reason.len() + 1
        )
    }

    pub(super) async fn send(self, mut socket: Socket) -> io::Result<()> {
        tracing::debug!(status = self.status, reason = self.reason, "refused a streaming request");
        let send = async {
            socket.send(&self.to_http()).await?;
            socket.close().await
        };
        timeout(REFUSAL_TIMEOUT, send).await?
    }
}

/// The subprotocols that a route speaks, by name, and what each means to it.
pub(super) struct Menu<'a, T> {
    pub(super) spdy: &'a [(&'static str, T)],
    pub(super) websocket: &'a [(&'static str, T)],
    /// For a WebSocket client that offers none.
    pub(super) unnamed: T,
}

/// The outcome of a negotiation, before anything is sent.
pub(super) struct Agreement<T> {
    pub(super) choice: T,
    pub(super) websocket: bool,
    headers: String,
}

/// A request whose token was good.
pub(super) struct Upgrade {
    pub(super) socket: Socket,
    pub(super) head: Head,
    pub(super) role: Role,
}

impl Upgrade {
    pub(super) fn negotiate<T: Copy>(&self, menu: &Menu<'_, T>) -> Result<Agreement<T>, Refusal> {
        let head = &self.head;
        let websocket = head.has("upgrade", "websocket");
        if !head.has("connection", "upgrade") || !(websocket || head.has("upgrade", "SPDY/3.1")) {
            return Err(Refusal::bad_request("this URL needs an upgrade to SPDY/3.1 or WebSocket"));
        }
        let (field, supported, mut headers) = match websocket {
            true => (WEBSOCKET_PROTOCOL, menu.websocket, websocket_headers(head)?),
            false => (SPDY_PROTOCOL, menu.spdy, "Upgrade: SPDY/3.1\r\n".to_owned()),
        };
        let choice = match head
            .values(field)
            .find_map(|offer| supported.iter().find(|(name, _)| *name == offer))
        {
            Some((name, choice)) => {
                headers += &format!("{field}: {name}\r\n");
                *choice
            }
            None if head.values(field).next().is_some() => {
                let names: Vec<_> = supported.iter().map(|(name, _)| *name).collect();
                let refusal = Refusal::new(
                    "403 Forbidden",
                    format!("no common protocol; this server speaks {}", names.join(", ")),
                );
                return Err(names.iter().fold(refusal, |refusal, name| {
                    refusal.header("X-Accepted-Stream-Protocol-Versions", name)
                }));
            }
            None if websocket => menu.unnamed,
            None => {
                return Err(Refusal::bad_request(format!("the {SPDY_PROTOCOL} header is missing")));
            }
        };
        Ok(Agreement { choice, websocket, headers })
    }

    pub(super) async fn accept<T>(mut self, agreement: &Agreement<T>) -> io::Result<Transport> {
        self.socket
            .send(&format!(
                "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n{}\r\n",
                agreement.headers
            ))
            .await?;
        Ok(if agreement.websocket {
            Transport::websocket(self.socket, self.role).await
        } else {
            Transport::bare(self.socket)
        })
    }
}

fn websocket_headers(head: &Head) -> Result<String, Refusal> {
    if !head.has("sec-websocket-version", "13") {
        return Err(Refusal::bad_request("only WebSocket version 13 is served")
            .header("Sec-WebSocket-Version", "13"));
    }
    let key = head
        .values("sec-websocket-key")
        .next()
        .ok_or_else(|| Refusal::bad_request("the Sec-WebSocket-Key header is missing"))?;
    Ok(format!("Upgrade: websocket\r\nSec-WebSocket-Accept: {}\r\n", Head::websocket_accept(key)))
}

//! From a streaming URL to an upgraded connection.

use std::time::Duration;

use cri_api::streaming::driver::{self, Head, Role, Socket};
use cri_api::{Error, ErrorKind, Result};
use http::Uri;
use tokio::net::TcpStream;

/// How a streaming connection is carried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// SPDY, which a kubelet requires of every runtime, or else WebSocket with a fresh URL.
    #[default]
    Auto,
    /// SPDY/3.1.
    Spdy,
    /// WebSocket. Against a runtime with no `v5.channel.k8s.io`, such as containerd, stdin cannot
    /// be closed and ports cannot be forwarded.
    WebSocket,
}

/// How to reach a runtime's streaming server.
#[derive(Debug, Clone)]
#[must_use]
pub struct ConnectOptions {
    transport: Transport,
    timeout: Duration,
    #[cfg(feature = "streaming-tls")]
    roots: Vec<u8>,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            timeout: Duration::from_secs(30),
            #[cfg(feature = "streaming-tls")]
            roots: Vec::new(),
        }
    }
}

/// The subprotocols to offer, best first.
pub(super) struct Offer<'a> {
    pub(super) spdy: &'a [&'static str],
    pub(super) websocket: &'a [&'static str],
}

pub(super) struct Upgraded {
    pub(super) transport: driver::Transport,
    pub(super) websocket: bool,
    pub(super) protocol: &'static str,
}

impl ConnectOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the transport.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self
    }

    /// How long the server may take to upgrade the connection, and then to accept streams. The
    /// default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Trusts these PEM certificates for `https` URLs. None are trusted by default.
    #[cfg(feature = "streaming-tls")]
    pub fn trust(mut self, certificates: impl AsRef<[u8]>) -> Self {
        self.roots.extend_from_slice(certificates.as_ref());
        self.roots.push(b'\n');
        self
    }

    /// A refusal uses up the URL, so each attempt asks for its own. Nothing runs until an upgrade
    /// succeeds.
    pub(super) async fn open<F: Future<Output = Result<String>>>(
        &self,
        url: impl Fn() -> F,
        offer: Offer<'_>,
    ) -> Result<Upgraded> {
        if self.transport == Transport::WebSocket {
            return self.within(self.upgrade(&url().await?, true, offer.websocket)).await;
        }
        match self.within(self.upgrade(&url().await?, false, offer.spdy)).await {
            Err(refusal) if self.transport == Transport::Auto && refusal.is_unimplemented() => self
                .within(self.upgrade(&url().await?, true, offer.websocket))
                .await
                .map_err(|error| error.context(format!("{}; then", refusal.message()))),
            other => other,
        }
    }

    pub(super) async fn within<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| {
            Error::new(
                ErrorKind::TimedOut,
                format!("the streaming server did not answer within {:?}", self.timeout),
            )
        };
        tokio::time::timeout(self.timeout, step).await.map_err(late)?
    }

    async fn upgrade(
        &self,
        url: &str,
        websocket: bool,
        offered: &[&'static str],
    ) -> Result<Upgraded> {
        let target = Target::parse(url)?;
        let broken = |error| {
            Error::caused_by(
                ErrorKind::Unavailable,
                format!("cannot reach the streaming server at {}", target.authority),
                error,
            )
        };
        let tcp = TcpStream::connect((target.host.as_str(), target.port)).await.map_err(broken)?;
        tcp.set_nodelay(true).map_err(broken)?;
        let mut socket =
            if target.tls { self.secure(tcp, &target.host).await? } else { Socket::new(tcp) };

        let key = Head::websocket_key();
        let (name, method, field, headers) = match websocket {
            true => (
                "WebSocket",
                "GET",
                "Sec-WebSocket-Protocol",
                format!(
                    "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n"
                ),
            ),
            false => (
                "SPDY",
                "POST",
                "X-Stream-Protocol-Version",
                "Upgrade: SPDY/3.1\r\nContent-Length: 0\r\n".to_owned(),
            ),
        };
        // Go's SPDY server reads one version per line, and its WebSocket server only the first
        // line.
        let offer =
            offered.join(&if websocket { ", ".to_owned() } else { format!("\r\n{field}: ") });
        let (path, host, version) = (&target.path, &target.authority, env!("CARGO_PKG_VERSION"));
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: cri-client/{version}\r\nConnection: Upgrade\r\n{headers}{field}: {offer}\r\n\r\n"
        );
        socket.send(&request).await.map_err(broken)?;
        let head = socket.read_response().await.map_err(broken)?;

        if head.status != 101 {
            let kind = match head.status {
                404 => ErrorKind::FailedPrecondition,
                401 => ErrorKind::Unauthenticated,
                429 | 503 => ErrorKind::ResourceExhausted,
                400..=499 | 501 => ErrorKind::Unimplemented,
                _ => ErrorKind::Unavailable,
            };
            return Err(Error::new(
                kind,
                format!(
                    "the streaming server refused {name} with status {}: {:?}",
                    head.status,
                    socket.read_body(&head).await
                ),
            ));
        }
        if websocket
            && head.values("sec-websocket-accept").next() != Some(&Head::websocket_accept(&key))
        {
            return Err(Error::new(
                ErrorKind::MalformedReply,
                "the streaming server sent a wrong Sec-WebSocket-Accept",
            ));
        }
        let protocol = offered.iter().find(|name| head.has(field, name));
        let protocol = protocol.ok_or_else(|| {
            Error::unimplemented(format!(
                "the streaming server chose none of {} over {name}",
                offered.join(", ")
            ))
        })?;
        let transport = if websocket {
            driver::Transport::websocket(socket, Role::Client).await
        } else {
            driver::Transport::bare(socket)
        };
        Ok(Upgraded { transport, websocket, protocol })
    }

    #[cfg(feature = "streaming-tls")]
    async fn secure(&self, tcp: TcpStream, host: &str) -> Result<Socket> {
        super::tls::connect(tcp, host, &self.roots).await
    }

    #[cfg(not(feature = "streaming-tls"))]
    async fn secure(&self, _: TcpStream, _: &str) -> Result<Socket> {
        Err(Error::failed_precondition(
            "the runtime's streaming URL is HTTPS, which needs the streaming-tls feature of cri-client",
        ))
    }
}

#[derive(Debug, PartialEq)]
struct Target {
    tls: bool,
    authority: String,
    host: String,
    port: u16,
    path: String,
}

impl Target {
    fn parse(url: &str) -> Result<Self> {
        // The URL holds a credential, so the error does not quote it.
        let malformed = || {
            Error::new(
                ErrorKind::MalformedReply,
                "the runtime's streaming URL is not an absolute HTTP URL",
            )
        };
        // Some runtimes leave out the scheme.
        let uri: Uri =
            if url.starts_with("//") { format!("http:{url}").parse() } else { url.parse() }
                .map_err(|_| malformed())?;
        let tls = match uri.scheme_str() {
            Some("http" | "ws") => false,
            Some("https" | "wss") => true,
            _ => return Err(malformed()),
        };
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed)?;
        let port = uri.port_u16().unwrap_or(if tls { 443 } else { 80 });
        let path = uri
            .query()
            .map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
        Ok(Self {
            tls,
            authority: format!("{host}:{port}"),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            path,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_with_and_without_a_scheme() {
        let expected = Target {
            tls: false,
            authority: "[::1]:81".into(),
            host: "::1".into(),
            port: 81,
            path: "/exec/a?b".into(),
        };
        assert_eq!(Target::parse("http://[::1]:81/exec/a?b").unwrap(), expected);
        assert_eq!(Target::parse("//[::1]:81/exec/a?b").unwrap(), expected);
        assert_eq!(Target::parse("https://node/exec/a").unwrap().authority, "node:443");
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_token() {
        for url in [
            "",
            "/exec/secret",
            "ftp://node/exec/secret",
            "http:///exec/secret",
            "http://node/exec/secret\r\nX: y",
        ] {
            let error = Target::parse(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::MalformedReply);
            assert!(!error.to_string().contains("secret"));
        }
    }
}

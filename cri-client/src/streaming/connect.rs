//! From a streaming URL to an upgraded connection.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use cri_api::{Error, ErrorKind, Result};
use cri_streaming::upgrade::{self, ConnectError, Kind, Menu, Upgraded};
use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use http::header::USER_AGENT;
use http::{Request, Uri};
use tokio::io::{AsyncRead, AsyncWrite};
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
    connector: Option<Connector>,
    #[cfg(feature = "streaming-tls")]
    roots: Vec<u8>,
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

type Connecting = BoxFuture<'static, io::Result<Box<dyn Io>>>;

#[derive(Clone)]
struct Connector(Arc<dyn Fn() -> Connecting + Send + Sync>);

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            timeout: Duration::from_secs(30),
            connector: None,
            #[cfg(feature = "streaming-tls")]
            roots: Vec::new(),
        }
    }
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
    /// default is 30 s, Kubernetes' `DefaultStreamCreationTimeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Streams over whatever `connect` opens, such as vsock or a tunnel. The host that the
    /// runtime's URL names is never dialled, and no TLS is added.
    pub fn connector<F, T>(mut self, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
        T: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let connect = move || connect().map_ok(|io| Box::new(io) as Box<dyn Io>).boxed();
        self.connector = Some(Connector(Arc::new(connect)));
        self
    }

    /// Trusts these PEM certificates for `https` URLs. None are trusted by default.
    #[cfg(feature = "streaming-tls")]
    pub fn trust(mut self, certificates: impl AsRef<[u8]>) -> Self {
        self.roots.extend_from_slice(certificates.as_ref());
        self.roots.push(b'\n');
        self
    }

    /// A streaming URL works once, even if the upgrade is refused, so each attempt calls `url` for
    /// a new one. The retry is safe, because the runtime starts the command only after an upgrade.
    pub(super) async fn open<T: Clone, F: Future<Output = Result<String>>>(
        &self,
        url: impl Fn() -> F,
        menu: Menu<T>,
    ) -> Result<Upgraded<T>> {
        if self.transport == Transport::WebSocket {
            return self.within(self.upgrade(&url().await?, Kind::WebSocket, &menu)).await;
        }
        match self.within(self.upgrade(&url().await?, Kind::Spdy, &menu)).await {
            Err(refusal) if self.transport == Transport::Auto && refusal.is_unimplemented() => self
                .within(self.upgrade(&url().await?, Kind::WebSocket, &menu))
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

    async fn upgrade<T: Clone>(
        &self,
        url: &str,
        kind: Kind,
        menu: &Menu<T>,
    ) -> Result<Upgraded<T>> {
        let target = Target::parse(url)?;
        let request = Request::builder()
            .uri(format!("http://{}{}", target.authority, target.path))
            .header(USER_AGENT, concat!("cri-client/", env!("CARGO_PKG_VERSION")))
            .body(())
            .map_err(|_| malformed_url())?;
        let broken = |error| target.unreachable(error);
        if let Some(Connector(connect)) = &self.connector {
            let upgraded = upgrade::connect(connect().await.map_err(broken)?, request, kind, menu);
            return upgraded.await.map_err(|error| upgrade_error(error, kind, &target));
        }
        let tcp = TcpStream::connect((target.host.as_str(), target.port)).await.map_err(broken)?;
        tcp.set_nodelay(true).map_err(broken)?;
        let upgraded = match target.tls {
            false => upgrade::connect(tcp, request, kind, menu).await,
            #[cfg(feature = "streaming-tls")]
            true => {
                let tls = super::tls::connect(tcp, &target.host, &self.roots).await?;
                upgrade::connect(tls, request, kind, menu).await
            }
            #[cfg(not(feature = "streaming-tls"))]
            true => {
                return Err(Error::failed_precondition(
                    "the runtime's streaming URL is HTTPS, which needs the streaming-tls feature of cri-client",
                ));
            }
        };
        upgraded.map_err(|error| upgrade_error(error, kind, &target))
    }
}

fn upgrade_error(error: ConnectError, kind: Kind, target: &Target) -> Error {
    let error_kind = match &error {
        ConnectError::Refused { status, .. } => match status.as_u16() {
            404 => ErrorKind::FailedPrecondition,
            401 => ErrorKind::Unauthenticated,
            429 | 503 => ErrorKind::ResourceExhausted,
            400..=499 | 501 => ErrorKind::Unimplemented,
            _ => ErrorKind::Unavailable,
        },
        ConnectError::WrongAcceptKey => ErrorKind::MalformedReply,
        ConnectError::NoCommonProtocol { .. } => ErrorKind::Unimplemented,
        _ => return target.unreachable(error),
    };
    let name = if kind == Kind::WebSocket { "WebSocket" } else { "SPDY" };
    Error::new(error_kind, format!("cannot stream over {name}: {error}"))
}

/// The URL holds a credential, so the error does not quote it.
fn malformed_url() -> Error {
    Error::new(ErrorKind::MalformedReply, "the runtime's streaming URL is not an absolute HTTP URL")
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
    fn unreachable(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        let what = format!("cannot reach the streaming server at {}", self.authority);
        Error::caused_by(ErrorKind::Unavailable, what, cause)
    }

    fn parse(url: &str) -> Result<Self> {
        // Some runtimes leave out the scheme.
        let uri: Uri =
            if url.starts_with("//") { format!("http:{url}").parse() } else { url.parse() }
                .map_err(|_| malformed_url())?;
        let tls = match uri.scheme_str() {
            Some("http" | "ws") => false,
            Some("https" | "wss") => true,
            _ => return Err(malformed_url()),
        };
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed_url)?;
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

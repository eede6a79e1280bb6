//! The streaming server's options.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use cri_api::{Error, ErrorKind, Result};
use futures::Stream;
use tokio::net::TcpListener;

use super::listener::Listener;
use super::server::{Running, StreamingServer};
use super::session::Timeouts;
use super::tokens::Tokens;
use crate::backend::Connection;

/// Options for a [`StreamingServer`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    address: SocketAddr,
    base_url: Option<String>,
    token_lifetime: Duration,
    max_tokens: usize,
    max_connections: usize,
    setup_timeout: Duration,
    idle_timeout: Duration,
    #[cfg(feature = "streaming-tls")]
    identity: Option<super::tls::Identity>,
}

impl StreamingServer {
    /// Starts a server on a free port of 127.0.0.1, with the default limits.
    ///
    /// # Errors
    ///
    /// If no port can be bound.
    pub async fn bind() -> Result<Self> {
        Self::builder().bind().await
    }

    /// Chooses the address, limits or TLS.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            base_url: None,
            token_lifetime: Duration::from_secs(60),
            max_tokens: 1000,
            max_connections: 4096,
            setup_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(4 * 60 * 60),
            #[cfg(feature = "streaming-tls")]
            identity: None,
        }
    }
}

impl Builder {
    /// Where to listen. The default is a free port of 127.0.0.1, which is all that a kubelet needs.
    /// For an unspecified address, URLs name the loopback address unless there is a
    /// [`base_url`](Self::base_url).
    pub fn address(mut self, address: impl Into<SocketAddr>) -> Self {
        self.address = address.into();
        self
    }

    /// What URLs begin with, if clients reach the server under another name, as in
    /// `https://node-1:10010/cri`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// How long a URL can wait to be opened. The default is 60 s, as is `cacheTTL` in Kubernetes'
    /// streaming server.
    pub fn token_lifetime(mut self, lifetime: Duration) -> Self {
        self.token_lifetime = lifetime;
        self
    }

    /// How many URLs can wait to be opened. The default is 1,000, as is `maxInFlight` in
    /// Kubernetes' streaming server.
    pub fn max_tokens(mut self, count: usize) -> Self {
        self.max_tokens = count;
        self
    }

    /// How many connections can be open. One more is answered with 503. The default is 4,096.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }

    /// How long a client may take to send its request, and then to open its streams. The default is
    /// Kubernetes' `DefaultStreamCreationTimeout` of 30 s.
    pub fn setup_timeout(mut self, timeout: Duration) -> Self {
        self.setup_timeout = timeout;
        self
    }

    /// Ends a connection after this long with no traffic; pings count as traffic. It is also how
    /// long a pod may take over the input of a client that has left. The default is 4 hours.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Serves HTTPS with this certificate chain and private key, both in PEM.
    #[cfg(feature = "streaming-tls")]
    pub fn tls(mut self, certificates: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.identity =
            Some(super::tls::Identity { certificates: certificates.into(), key: key.into() });
        self
    }

    /// Binds the address and starts serving on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for a base URL with no `http` or `https` scheme or no host, or a bad
    /// certificate or key. `Unavailable` if the address cannot be bound.
    pub async fn bind(self) -> Result<StreamingServer> {
        let cannot_bind = |error| {
            Error::caused_by(
                ErrorKind::Unavailable,
                format!("cannot listen for streaming on {}", self.address),
                error,
            )
        };
        let socket = TcpListener::bind(self.address).await.map_err(cannot_bind)?;
        let address = socket.local_addr().map_err(cannot_bind)?;
        let incoming = futures::stream::poll_fn(move |cx| {
            let accepted = socket.poll_accept(cx);
            accepted.map(|it| Some(it.and_then(|(tcp, _)| tcp.set_nodelay(true).map(|()| tcp))))
        });
        self.address(address).serve_with_incoming(incoming)
    }

    /// Serves the connections that `incoming` yields, on the current tokio runtime, and opens no
    /// port. It is for a runtime that is reached over vsock or a serial port. URLs still name the
    /// [`address`](Self::address) or the [`base_url`](Self::base_url).
    ///
    /// # Errors
    ///
    /// `InvalidArgument` as for [`bind`](Self::bind).
    pub fn serve_with_incoming<Io: Connection + 'static>(
        self,
        incoming: impl Stream<Item = io::Result<Io>> + Send + 'static,
    ) -> Result<StreamingServer> {
        let address = self.address;
        let base_url = self.base_url.as_deref().map(check_base_url).transpose()?;
        let listener = Arc::new(Listener {
            tokens: Tokens::new(self.token_lifetime, self.max_tokens),
            max_connections: self.max_connections,
            timeouts: Timeouts { setup: self.setup_timeout, idle: self.idle_timeout },
            #[cfg(feature = "streaming-tls")]
            tls: self.identity.as_ref().map(super::tls::Identity::acceptor).transpose()?,
        });
        let base_url = base_url.unwrap_or_else(|| {
            format!("{}://{}", if listener.is_tls() { "https" } else { "http" }, reachable(address))
        });
        let task = tokio::spawn(listener.clone().run(incoming)).abort_handle();
        Ok(StreamingServer(Arc::new(Running { address, base_url, listener, task })))
    }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(ip) if ip.is_unspecified() => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Requires a scheme and a host. The kubelet treats a URL with no scheme as HTTPS, and every exec
/// would then fail.
fn check_base_url(url: &str) -> Result<String> {
    let usable = |uri: http::Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
    };
    if !url.parse().is_ok_and(usable) || url.contains(['?', '#']) {
        return Err(Error::invalid_argument(format!(
            "the streaming base URL {url:?} must have the form http://HOST[:PORT][/PATH] or https://HOST[:PORT][/PATH]"
        )));
    }
    Ok(url.trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn urls_never_name_an_unspecified_address() {
        for (bound, named) in
            [("0.0.0.0:7", "127.0.0.1:7"), ("[::]:7", "[::1]:7"), ("192.0.2.1:7", "192.0.2.1:7")]
        {
            assert_eq!(super::reachable(bound.parse().unwrap()).to_string(), named);
        }
    }
}

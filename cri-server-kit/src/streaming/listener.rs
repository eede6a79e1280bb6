//! Accepts connections and takes each from its request to its job.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use cri_api::streaming::driver::{Head, Role, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::command::Command;
use super::forward::Forward;
use super::tokens::Tokens;
use super::upgrade::{Refusal, Upgrade};

const PURGE_PERIOD: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What a token stands for.
pub(super) enum Job {
    Exec(Command),
    Attach(Command),
    PortForward(Forward),
}

impl Job {
    pub(super) fn route(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::Attach(_) => "attach",
            Self::PortForward(_) => "portforward",
        }
    }
}

pub(super) struct Listener {
    pub(super) tokens: Tokens<Job>,
    pub(super) max_connections: usize,
    pub(super) setup_timeout: Duration,
    pub(super) idle_timeout: Duration,
    #[cfg(feature = "streaming-tls")]
    pub(super) tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Listener {
    pub(super) fn is_tls(&self) -> bool {
        #[cfg(feature = "streaming-tls")]
        if self.tls.is_some() {
            return true;
        }
        false
    }

    pub(super) async fn run(self: Arc<Self>, socket: TcpListener) {
        let mut connections = JoinSet::new();
        let mut purge = interval(PURGE_PERIOD);
        purge.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(ended) = connections.join_next() => match ended {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => tracing::debug!(%error, "a streaming connection failed"),
                    Err(error) => tracing::error!(%error, "a streaming session panicked"),
                },
                _ = purge.tick() => self.tokens.purge(),
                accepted = socket.accept() => match accepted {
                    Ok((tcp, _)) if connections.len() >= self.max_connections => self.turn_away(tcp),
                    Ok((tcp, _)) => drop(connections.spawn(self.clone().serve(tcp))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a streaming connection");
                        sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
    }

    fn turn_away(&self, tcp: TcpStream) {
        tracing::warn!(limit = self.max_connections, "too many streaming connections");
        if !self.is_tls() {
            let reply = Refusal::new(
                "503 Service Unavailable",
                format!(
                    "{} streaming connections are open, which is the limit",
                    self.max_connections
                ),
            )
            .to_http();
            // The socket is non-blocking and its buffer is empty.
            let _ = tcp.into_std().and_then(|mut tcp| tcp.write_all(reply.as_bytes()));
        }
    }

    async fn serve(self: Arc<Self>, tcp: TcpStream) -> io::Result<()> {
        let (socket, request) = timeout(self.setup_timeout, self.read_request(tcp)).await??;
        let (job, head) = match request.and_then(|head| Ok((self.redeem(&head)?, head))) {
            Ok(found) => found,
            Err(refusal) => return refusal.send(socket).await,
        };
        let upgrade =
            Upgrade { socket, head, role: Role::Server { idle_timeout: self.idle_timeout } };
        match job {
            Job::Exec(command) | Job::Attach(command) => {
                command.serve(upgrade, self.setup_timeout).await
            }
            Job::PortForward(forward) => forward.serve(upgrade, self.setup_timeout).await,
        }
    }

    async fn read_request(&self, tcp: TcpStream) -> io::Result<(Socket, Result<Head, Refusal>)> {
        let mut socket = self.secure(tcp).await?;
        let request =
            socket.read_request().await.map_err(|error| Refusal::bad_request(error.to_string()));
        Ok((socket, request))
    }

    async fn secure(&self, tcp: TcpStream) -> io::Result<Socket> {
        tcp.set_nodelay(true)?;
        #[cfg(feature = "streaming-tls")]
        if let Some(tls) = &self.tls {
            return Ok(Socket::new(tls.accept(tcp).await?));
        }
        Ok(Socket::new(tcp))
    }

    /// Whatever comes before the route is a base URL's path, which a proxy may or may not have
    /// removed.
    fn redeem(&self, head: &Head) -> Result<Job, Refusal> {
        if !matches!(head.method.as_str(), "GET" | "POST") {
            return Err(Refusal::new("405 Method Not Allowed", "use GET or POST")
                .header("Allow", "GET, POST"));
        }
        let mut segments = head.target.split('?').next().unwrap_or_default().rsplit('/');
        let job = segments.next().and_then(|token| self.tokens.redeem(token));
        job.filter(|job| segments.next() == Some(job.route())).ok_or_else(|| {
            Refusal::new("404 Not Found", "this streaming URL is unknown, used or expired")
        })
    }
}

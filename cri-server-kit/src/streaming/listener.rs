//! Accepts connections and takes each from its request to its job.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cri_streaming::channel::Protocol;
use cri_streaming::upgrade::{self, Agreement, Refusal, Upgraded};
use futures::{Stream, StreamExt};
use http::header::ALLOW;
use http::{HeaderValue, Method, Request, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::command::Command;
use super::forward::{Forward, Relay};
use super::session::Timeouts;
use super::tokens::Tokens;
use crate::backend::Connection;

const PURGE_PERIOD: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How many connections over the limit can be waiting for their 503. More are just closed.
const MAX_REFUSALS: usize = 64;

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

/// A job whose client has agreed on a protocol.
enum Agreed {
    Command(Command, Protocol),
    Forward(Relay),
}

pub(super) struct Listener {
    pub(super) tokens: Tokens<Job>,
    pub(super) max_connections: usize,
    pub(super) timeouts: Timeouts,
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

    pub(super) async fn run<Io: Connection + 'static>(
        self: Arc<Self>,
        incoming: impl Stream<Item = io::Result<Io>>,
    ) {
        let mut incoming = std::pin::pin!(incoming.fuse());
        let mut connections = JoinSet::new();
        let mut refusals = JoinSet::new();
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
                Some(_) = refusals.join_next() => {}
                _ = purge.tick() => self.tokens.purge(),
                Some(accepted) = incoming.next() => match accepted {
                    Ok(io) if connections.len() >= self.max_connections => {
                        tracing::warn!(limit = self.max_connections, "too many streaming connections");
                        if refusals.len() < MAX_REFUSALS {
                            refusals.spawn(self.clone().refuse(io));
                        }
                    }
                    Ok(io) => drop(connections.spawn(self.clone().serve(io))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a streaming connection");
                        sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
    }

    async fn refuse(self: Arc<Self>, io: impl Connection + 'static) {
        let limit = self.max_connections;
        let reason = format!("{limit} streaming connections are open, which is the limit");
        let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason);
        let _ = self.upgrade(io, |_| Err(refusal)).await;
    }

    async fn serve(self: Arc<Self>, io: impl Connection + 'static) -> io::Result<()> {
        let Upgraded { transport, kind, choice, .. } =
            self.upgrade(io, |request| self.negotiate(request)).await?;
        let transport = transport.with_idle_timeout(self.timeouts.idle);
        match choice {
            Agreed::Command(command, protocol) => {
                command.serve(transport, kind, protocol, self.timeouts).await
            }
            Agreed::Forward(relay) => relay.serve(transport).await,
        }
    }

    async fn upgrade(
        &self,
        io: impl Connection + 'static,
        decide: impl FnOnce(&mut Request<()>) -> Result<Agreement<Agreed>, Refusal>,
    ) -> io::Result<Upgraded<Agreed>> {
        let accept = async {
            #[cfg(feature = "streaming-tls")]
            if let Some(tls) = &self.tls {
                return upgrade::accept(tls.accept(io).await?, decide).await;
            }
            upgrade::accept(io, decide).await
        };
        // Boxed, so that hyper's state is not part of the task for the whole session.
        timeout(self.timeouts.setup, Box::pin(accept)).await?
    }

    fn negotiate(&self, request: &mut Request<()>) -> Result<Agreement<Agreed>, Refusal> {
        Ok(match self.redeem(request)? {
            Job::Exec(command) | Job::Attach(command) => {
                Command::menu().negotiate(request)?.map(|choice| Agreed::Command(command, choice))
            }
            Job::PortForward(forward) => {
                forward.negotiate(request, self.timeouts)?.map(Agreed::Forward)
            }
        })
    }

    /// Takes the job that the URL's token stands for. Only the last two path segments are read,
    /// since a proxy may or may not have removed the base URL's path before them.
    fn redeem(&self, request: &Request<()>) -> Result<Job, Refusal> {
        if ![Method::GET, Method::POST].contains(request.method()) {
            let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST");
            return Err(refusal.with_header(ALLOW, HeaderValue::from_static("GET, POST")));
        }
        let mut segments = request.uri().path().rsplit('/');
        let job = segments.next().and_then(|token| self.tokens.redeem(token));
        job.filter(|job| segments.next() == Some(job.route())).ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "this streaming URL is unknown, used or expired")
        })
    }
}

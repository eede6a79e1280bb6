//! The handle that turns requests into URLs.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use cri_api::v1::{
    AttachRequest, AttachResponse, ExecRequest, ExecResponse, PortForwardRequest,
    PortForwardResponse,
};
use cri_api::{Error, Message, Result};
use futures::{FutureExt, TryFutureExt};
use tokio::task::AbortHandle;

use super::command::{Command, Wanted};
use super::forward::Forward;
use super::listener::{Job, Listener};
use super::session::{Attachment, Execution, Session};
use crate::backend::Connection;

/// Serves exec, attach and port-forward over SPDY and WebSocket.
///
/// Clones share one server. Dropping the last closes the listener and ends every session.
#[derive(Clone)]
#[must_use = "dropping the last clone stops the server"]
pub struct StreamingServer(pub(super) Arc<Running>);

pub(super) struct Running {
    pub(super) address: SocketAddr,
    pub(super) base_url: String,
    pub(super) listener: Arc<Listener>,
    pub(super) task: AbortHandle,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl StreamingServer {
    /// The address that the server listens on, with its real port.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// Answers an `Exec` call. `start` runs at most once, when the client has opened its streams.
    /// It is dropped only if it has not finished 5 s after the client left. Its error reaches the
    /// client as the failure's message.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for an empty container id or command, no streams, or `tty` with `stderr`.
    /// `ResourceExhausted` if too many URLs are unopened.
    pub fn exec<F>(
        &self,
        request: ExecRequest,
        start: impl FnOnce(ExecRequest) -> F + Send + 'static,
    ) -> Result<ExecResponse>
    where
        F: Future<Output = Result<Execution>> + Send + 'static,
    {
        let wanted = Wanted {
            stdin: request.stdin,
            stdout: request.stdout,
            stderr: request.stderr,
            tty: request.tty,
        };
        check(&request.container_id, wanted)?;
        if request.cmd.is_empty() {
            return Err(Error::invalid_argument("exec needs a command"));
        }
        let len = request.encoded_len();
        let start = Box::new(move || start(request).map_ok(Session::exec).boxed());
        Ok(ExecResponse::new().with_url(self.url(Job::Exec(Command { wanted, start }), len)?))
    }

    /// Answers an `Attach` call. `start` runs as for [`exec`](Self::exec).
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for an empty container id, no streams, or `tty` with `stderr`.
    /// `ResourceExhausted` if too many URLs are unopened.
    pub fn attach<F>(
        &self,
        request: AttachRequest,
        start: impl FnOnce(AttachRequest) -> F + Send + 'static,
    ) -> Result<AttachResponse>
    where
        F: Future<Output = Result<Attachment>> + Send + 'static,
    {
        let wanted = Wanted {
            stdin: request.stdin,
            stdout: request.stdout,
            stderr: request.stderr,
            tty: request.tty,
        };
        check(&request.container_id, wanted)?;
        let len = request.encoded_len();
        let start = Box::new(move || start(request).map_ok(Session::attach).boxed());
        Ok(AttachResponse::new().with_url(self.url(Job::Attach(Command { wanted, start }), len)?))
    }

    /// Answers a `PortForward` call. `dial` connects to a port of the sandbox, once for each
    /// forwarded connection. SPDY clients name their ports later, so the request's list does not
    /// restrict them.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for an empty sandbox id or a port outside 1 to 65535.
    /// `ResourceExhausted` if too many URLs are unopened.
    pub fn port_forward<F, C>(
        &self,
        request: PortForwardRequest,
        dial: impl Fn(u16) -> F + Send + Sync + 'static,
    ) -> Result<PortForwardResponse>
    where
        F: Future<Output = Result<C>> + Send + 'static,
        C: Connection + 'static,
    {
        if request.pod_sandbox_id.is_empty() {
            return Err(Error::invalid_argument("port-forward needs a sandbox id"));
        }
        let checked = |&port: &i32| {
            u16::try_from(port).ok().filter(|port| *port > 0).ok_or_else(|| {
                Error::invalid_argument(format!("port {port} is not from 1 to 65535"))
            })
        };
        let ports = request.port.iter().map(checked).collect::<Result<_>>()?;
        let dial = Arc::new(move |port| {
            dial(port).map_ok(|pod| Box::new(pod) as Box<dyn Connection>).boxed()
        });
        Ok(PortForwardResponse::new()
            .with_url(self.url(Job::PortForward(Forward { ports, dial }), request.encoded_len())?))
    }

    fn url(&self, job: Job, request_len: usize) -> Result<String> {
        let route = job.route();
        Ok(format!(
            "{}/{route}/{}",
            self.0.base_url,
            self.0.listener.tokens.issue(job, request_len)?
        ))
    }
}

fn check(container_id: &str, wanted: Wanted) -> Result<()> {
    let fault = match wanted {
        _ if container_id.is_empty() => "the container id is empty",
        Wanted { tty: true, stderr: true, .. } => {
            "a terminal has no separate stderr: set only one of tty and stderr"
        }
        Wanted { stdin: false, stdout: false, stderr: false, .. } => {
            "one of stdin, stdout and stderr must be set"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid_argument(fault))
}

impl fmt::Debug for StreamingServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamingServer")
            .field("base_url", &self.0.base_url)
            .finish_non_exhaustive()
    }
}

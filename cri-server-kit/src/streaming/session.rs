//! What a runtime hands over when a client opens an exec or attach URL.

use std::fmt;
use std::time::Duration;

use cri_api::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::backend::Stdio;

pub(super) type Resize = Box<dyn FnMut(u16, u16) -> BoxFuture<'static, ()> + Send>;

pub(super) struct Session {
    pub(super) stdio: Stdio,
    pub(super) resize: Option<Resize>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Exec { exit: BoxFuture<'static, Result<i32>>, kill: Option<BoxFuture<'static, ()>> },
    Attach { stdin_once: bool },
}

/// A running command.
///
/// The client gets the exit code once the command has exited and its output has ended. Output that
/// the client did not ask for is read and discarded. A terminal that background processes keep open
/// counts as ended after a second of silence.
pub struct Execution {
    stdio: Stdio,
    resize: Option<Resize>,
    exit: BoxFuture<'static, Result<i32>>,
    kill: Option<BoxFuture<'static, ()>>,
}

impl Execution {
    /// A command's streams, and a future of its exit code (128 plus the signal, if one ended it).
    ///
    /// If the client leaves or the server is dropped, `exit` is dropped, and that should end the
    /// command.
    pub fn new(stdio: Stdio, exit: impl Future<Output = Result<i32>> + Send + 'static) -> Self {
        Self { stdio, resize: None, exit: exit.boxed(), kill: None }
    }

    /// Calls `resize` with the columns and rows of each terminal size, one call at a time.
    #[must_use]
    pub fn on_resize<F: Future<Output = ()> + Send + 'static>(
        mut self,
        mut resize: impl FnMut(u16, u16) -> F + Send + 'static,
    ) -> Self {
        self.resize = Some(Box::new(move |columns, rows| resize(columns, rows).boxed()));
        self
    }

    /// Awaits `kill`, for up to 5 s, if the client leaves early. The streams are still open then,
    /// so that the command cannot mistake a broken upload for a whole one.
    #[must_use]
    pub fn on_disconnect(mut self, kill: impl Future<Output = ()> + Send + 'static) -> Self {
        self.kill = Some(kill.boxed());
        self
    }
}

/// One client's share of a running container's streams. It ends when the readers do; dropping them
/// detaches.
pub struct Attachment {
    stdio: Stdio,
    resize: Option<Resize>,
    stdin_once: bool,
}

impl Attachment {
    /// The streams. When the client's input ends it is detached, and `stdin` is dropped without a
    /// shutdown.
    pub fn new(stdio: Stdio) -> Self {
        Self { stdio, resize: None, stdin_once: false }
    }

    /// Whether the container has `stdin_once`. If so, and it has no terminal, `stdin` is shut down
    /// when the client's input ends or the client leaves, and output goes on.
    #[must_use]
    pub fn stdin_once(mut self, stdin_once: bool) -> Self {
        self.stdin_once = stdin_once;
        self
    }

    /// Calls `resize` with the columns and rows of each terminal size, one call at a time.
    #[must_use]
    pub fn on_resize<F: Future<Output = ()> + Send + 'static>(
        mut self,
        mut resize: impl FnMut(u16, u16) -> F + Send + 'static,
    ) -> Self {
        self.resize = Some(Box::new(move |columns, rows| resize(columns, rows).boxed()));
        self
    }
}

impl Session {
    pub(super) fn exec(Execution { stdio, resize, exit, kill }: Execution) -> Self {
        Self { stdio, resize, kind: Kind::Exec { exit, kill } }
    }

    pub(super) fn attach(Attachment { stdio, resize, stdin_once }: Attachment) -> Self {
        Self { stdio, resize, kind: Kind::Attach { stdin_once } }
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution").field("stdio", &self.stdio).finish_non_exhaustive()
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attachment")
            .field("stdio", &self.stdio)
            .field("stdin_once", &self.stdin_once)
            .finish_non_exhaustive()
    }
}

/// The builder's `setup_timeout` and `idle_timeout`.
#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) setup: Duration,
    pub(super) idle: Duration,
}

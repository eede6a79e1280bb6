//! A process that a backend has started: a container's own, or an exec.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::SystemTime;

use cri_api::v1::Signal;
use cri_api::{Result, async_trait, reasons};
use tokio::io::{AsyncRead, AsyncWrite};

/// A process that a signal ended has this plus the signal's number as its exit code, as in a shell.
const SIGNALLED: i32 = 128;
const KILLED: i32 = SIGNALLED + 9;

/// Output of a process.
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;

/// Input of a process. The kit ends the input by shutting it down and dropping it.
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// A two-way byte stream, such as a `TcpStream`.
pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// Control over a started process. Dropping it must not end a container: the shim may be
/// restarting.
#[async_trait]
pub trait Process: Send + Sync + 'static {
    /// Waits for the end. A backend that writes the log returns only once all output is in it.
    ///
    /// Called once, and again after a pause if it returns `Unavailable`. Any other error is
    /// reported as [`Exit::unknown`].
    async fn wait(&self) -> Result<Exit>;

    /// Sends a signal, possibly while `wait` runs. `SIGKILL` must end the whole container or
    /// exec. If the process has already ended, return `Ok` or `NotFound`.
    ///
    /// If a stop signal is refused with `InvalidArgument` or `Unimplemented`, or is still being
    /// sent when the grace period ends, the kit goes on to `SIGKILL`.
    async fn signal(&self, signal: Signal) -> Result<()>;

    /// Changes the size of the process's terminal, if it has one.
    async fn resize(&self, _columns: u16, _rows: u16) -> Result<()> {
        Ok(())
    }

    /// The process id on the host, for verbose status.
    fn pid(&self) -> Option<u32> {
        None
    }
}

/// The standard streams of a process. A terminal has no `stderr`.
#[derive(Default)]
#[non_exhaustive]
pub struct Stdio {
    /// Standard input.
    pub stdin: Option<Writer>,
    /// Standard output.
    pub stdout: Option<Reader>,
    /// Standard error.
    pub stderr: Option<Reader>,
}

impl Stdio {
    /// No streams.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets standard input.
    #[must_use]
    pub fn with_stdin(mut self, stdin: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        self.stdin = Some(Box::new(stdin));
        self
    }

    /// Sets standard output.
    #[must_use]
    pub fn with_stdout(mut self, stdout: impl AsyncRead + Send + Unpin + 'static) -> Self {
        self.stdout = Some(Box::new(stdout));
        self
    }

    /// Sets standard error.
    #[must_use]
    pub fn with_stderr(mut self, stderr: impl AsyncRead + Send + Unpin + 'static) -> Self {
        self.stderr = Some(Box::new(stderr));
        self
    }
}

impl fmt::Debug for Stdio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio")
            .field("stdin", &self.stdin.is_some())
            .field("stdout", &self.stdout.is_some())
            .field("stderr", &self.stderr.is_some())
            .finish()
    }
}

/// A started process and the streams that the kit is to serve.
#[non_exhaustive]
pub struct Spawned {
    /// Control over the process.
    pub process: Arc<dyn Process>,
    /// Its streams. Empty for a container whose output the backend handles.
    pub stdio: Stdio,
    /// When it started, if the backend knows better than "now".
    pub started_at: Option<SystemTime>,
}

impl Spawned {
    /// A process with no streams.
    pub fn new(process: impl Process) -> Self {
        Self { process: Arc::new(process), stdio: Stdio::new(), started_at: None }
    }

    /// Sets the streams.
    #[must_use]
    pub fn with_stdio(mut self, stdio: Stdio) -> Self {
        self.stdio = stdio;
        self
    }

    /// Sets the start time.
    #[must_use]
    pub fn with_started_at(mut self, time: SystemTime) -> Self {
        self.started_at = Some(time);
        self
    }
}

impl fmt::Debug for Spawned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawned")
            .field("pid", &self.process.pid())
            .field("stdio", &self.stdio)
            .finish_non_exhaustive()
    }
}

/// A command to run in a container.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecSpec {
    /// The program and its arguments. Never empty when it comes from the kit.
    pub command: Vec<String>,
    /// Whether to give it an input stream. Otherwise it reads end of file.
    pub stdin: bool,
    /// Whether to run it on a terminal, whose output is `stdout`.
    pub tty: bool,
}

impl ExecSpec {
    /// A command with no input and no terminal.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Sets whether it has an input stream.
    #[must_use]
    pub fn with_stdin(mut self, stdin: bool) -> Self {
        self.stdin = stdin;
        self
    }

    /// Sets whether it runs on a terminal.
    #[must_use]
    pub fn with_tty(mut self, tty: bool) -> Self {
        self.tty = tty;
        self
    }
}

impl fmt::Debug for ExecSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The arguments may hold secrets.
        f.debug_struct("ExecSpec")
            .field("program", &self.command.first())
            .field("stdin", &self.stdin)
            .field("tty", &self.tty)
            .finish_non_exhaustive()
    }
}

/// What a client wants of a container that it attaches to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttachSpec {
    /// Whether it writes to the container's input. Never set for a container that has none.
    pub stdin: bool,
}

impl AttachSpec {
    /// A client that only reads.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether it writes to the container's input.
    #[must_use]
    pub fn with_stdin(mut self, stdin: bool) -> Self {
        self.stdin = stdin;
        self
    }
}

/// How a process ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The exit code, or 128 plus the number of the signal that ended it.
    pub code: i32,
    /// When it ended, if the backend knows better than "now".
    pub finished_at: Option<SystemTime>,
    /// When it started. Read only if the kit never saw it running.
    pub started_at: Option<SystemTime>,
    /// Whether the out-of-memory killer struck in the container.
    pub oom_killed: bool,
    /// Detail for people.
    pub message: String,
    known: bool,
}

impl Exit {
    /// An exit with this code.
    pub fn code(code: i32) -> Self {
        let message = String::new();
        Self { code, finished_at: None, started_at: None, oom_killed: false, message, known: true }
    }

    /// Death by the signal with this OS number.
    pub fn signal(number: i32) -> Self {
        Self::code(SIGNALLED.saturating_add(number))
    }

    /// An exit whose status was lost: code 255 (containerd's `unknownExitCode`), reason `Unknown`.
    pub fn unknown() -> Self {
        Self { known: false, ..Self::code(255) }
    }

    /// Sets the finish time.
    #[must_use]
    pub fn with_finished_at(mut self, time: SystemTime) -> Self {
        self.finished_at = Some(time);
        self
    }

    /// Sets the start time.
    #[must_use]
    pub fn with_started_at(mut self, time: SystemTime) -> Self {
        self.started_at = Some(time);
        self
    }

    /// Sets whether the container's OOM kill counter is above zero.
    #[must_use]
    pub fn with_oom_killed(mut self, oom_killed: bool) -> Self {
        self.oom_killed = oom_killed;
        self
    }

    /// Sets the detail for people.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    /// The reason that status reports. It is `OOMKilled` only with code 137, so that a child's
    /// earlier OOM kill does not taint another kind of exit.
    pub fn reason(&self) -> &str {
        match self.code {
            _ if !self.known => reasons::UNKNOWN,
            0 => reasons::COMPLETED,
            KILLED if self.oom_killed => reasons::OOM_KILLED,
            _ => reasons::ERROR,
        }
    }
}

/// Death by a signal, or [`Exit::unknown`] if this system has no number for it.
impl From<Signal> for Exit {
    fn from(signal: Signal) -> Self {
        signal.to_os().map_or_else(Self::unknown, Self::signal)
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        let by_signal = || status.signal().map(Self::signal);
        status.code().map(Self::code).or_else(by_signal).unwrap_or_else(Self::unknown)
    }
}

//! A container or an exec that is a child process of the shim.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio as Redirect};

use cri_api::v1::Signal;
use cri_api::{Error, ErrorKind, Result, async_trait};
use rustix::io::Errno;
use rustix::process::{self as os, Pid};
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::process::{ExecSpec, Exit, Process, Reader, Spawned, Stdio, Writer};
use crate::shim::entry::Container;

/// How [`Spawned::from_command`] connects a process.
#[derive(Debug)]
pub struct SpawnOptions {
    stdin: bool,
    tty: bool,
    output: Option<[Redirect; 2]>,
    container_exited: CancellationToken,
}

impl SpawnOptions {
    /// With the input and the terminal that the container's config asks for.
    pub fn for_container(container: &Container) -> Self {
        Self {
            stdin: container.config().stdin,
            tty: container.config().tty,
            output: None,
            container_exited: CancellationToken::new(),
        }
    }

    /// With the input and the terminal that `exec` asks for. The process is killed when the
    /// container exits.
    pub fn for_exec(container: &Container, exec: &ExecSpec) -> Self {
        Self {
            stdin: exec.stdin,
            tty: exec.tty,
            output: None,
            container_exited: container.0.exited(),
        }
    }

    /// Sends the output somewhere other than to new pipes, such as to named pipes that outlive the
    /// shim. The backend then adds its own readers to [`Spawned::stdio`]. A terminal overrides
    /// this.
    #[must_use]
    pub fn with_output(mut self, stdout: impl Into<Redirect>, stderr: impl Into<Redirect>) -> Self {
        self.output = Some([stdout.into(), stderr.into()]);
        self
    }
}

impl Spawned {
    /// Starts `command` as the leader of a new process group, on pipes or a terminal for the kit to
    /// serve. Signals go to the leader, and when it ends the rest of its group is killed.
    ///
    /// # Errors
    ///
    /// If the program cannot be started.
    pub fn from_command(command: Command, options: SpawnOptions) -> Result<Self> {
        let program = command.get_program().to_owned();
        start(command.into(), options).map_err(|error| {
            Error::caused_by(ErrorKind::Unknown, format!("cannot run {program:?}"), error)
        })
    }
}

fn start(mut command: tokio::process::Command, options: SpawnOptions) -> io::Result<Spawned> {
    let mut stdio = Stdio::new();
    let mut terminal = None;
    let child = if options.tty {
        let (pty, their_end) = pty_process::open().map_err(io::Error::other)?;
        terminal = Some(pty.as_fd().try_clone_to_owned()?);
        let (output, input) = pty.into_split();
        stdio = stdio.with_stdout(output).with_stdin(input);
        pty_process::Command::from(command).spawn(their_end).map_err(io::Error::other)?
    } else {
        let [stdout, stderr] = options.output.unwrap_or([Redirect::piped(), Redirect::piped()]);
        command.stdin(if options.stdin { Redirect::piped() } else { Redirect::null() });
        let mut child = command.stdout(stdout).stderr(stderr).process_group(0).spawn()?;
        stdio.stdin = child.stdin.take().map(|pipe| Box::new(pipe) as Writer);
        stdio.stdout = child.stdout.take().map(|pipe| Box::new(pipe) as Reader);
        stdio.stderr = child.stderr.take().map(|pipe| Box::new(pipe) as Reader);
        child
    };
    let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let group = ProcessGroup {
        leader: leader.ok_or_else(|| io::Error::other("it has no process id"))?,
        child: Mutex::new(child),
        terminal,
        ended: options.container_exited.child_token(),
    };
    Ok(Spawned::new(group).with_stdio(stdio))
}

struct ProcessGroup {
    leader: Pid,
    child: Mutex<Child>,
    terminal: Option<OwnedFd>,
    /// Cancelled once the group has been killed. For an exec, the container's exit cancels it too.
    ended: CancellationToken,
}

#[async_trait]
impl Process for ProcessGroup {
    async fn wait(&self) -> Result<Exit> {
        let mut child = self.child.lock().await;
        self.ended.run_until_cancelled(child.wait()).await;
        // Kills what the leader left behind. It fails, harmlessly, if the group is empty.
        let _ = os::kill_process_group(self.leader, os::Signal::KILL);
        self.ended.cancel();
        Ok(child.wait().await?.into())
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        let number = signal.to_os().and_then(os::Signal::from_named_raw);
        let number =
            number.ok_or_else(|| Error::invalid_argument(format!("cannot send {signal:?}")))?;
        if self.ended.is_cancelled() {
            // The leader may have been reaped, and its pid given to another process.
            return Ok(());
        }
        match os::kill_process(self.leader, number) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    async fn resize(&self, ws_col: u16, ws_row: u16) -> Result<()> {
        let Some(terminal) = &self.terminal else { return Ok(()) };
        let size = rustix::termios::Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(rustix::termios::tcsetwinsize(terminal, size).map_err(io::Error::from)?)
    }

    fn pid(&self) -> Option<u32> {
        Some(self.leader.as_raw_pid().cast_unsigned())
    }
}

//! Calls the OCI runtime. It starts a process and exits, and the process is then reparented to the
//! keeper, which is a subreaper.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use cri_api::{Error, Result};
use cri_server_kit::oci::Runtime;
use examples_common::unblock;
use rustix::fs::{Mode, fchmod};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::channel::{SocketDir, receive_fds};
use super::reaper::{ExitCode, Reaper};
use crate::error::Cannot;

/// A call of the runtime takes milliseconds. One that hangs, as on a dead NFS mount, is killed.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(240);

#[derive(Clone, Copy)]
pub struct StdioOptions {
    pub tty: bool,
    pub stdin: bool,
    /// Whether the process should block, not die of `SIGPIPE`, while nobody reads its output.
    pub outlives_reader: bool,
}

pub enum Streams {
    Terminal(OwnedFd),
    Pipes { stdout: OwnedFd, stderr: OwnedFd, stdin: Option<OwnedFd> },
}

pub struct Launched {
    pub pid: u32,
    /// Absent if the process has been reaped already.
    pub pidfd: Option<OwnedFd>,
    pub code: ExitCode,
    pub streams: Streams,
}

/// All calls of an OCI runtime go through this. The reaper waits for any child, so `Child::wait`
/// elsewhere would lose the race for the exit status.
pub struct Launcher {
    reaper: Arc<Reaper>,
    scratch: PathBuf,
}

/// One call of the runtime, with a directory for the files that it reads and writes.
pub struct Call<'a> {
    runtime: &'a Runtime,
    reaper: &'a Reaper,
    scratch: TempDir,
}

impl Launcher {
    /// `scratch` should be in memory, so that containers can be stopped on a full disk.
    pub fn start(scratch: PathBuf) -> io::Result<Self> {
        cri_fs::remove_all(&scratch)?;
        fs::create_dir(&scratch)?;
        Ok(Self { reaper: Reaper::start()?, scratch })
    }

    pub async fn call<'a>(&'a self, runtime: &'a Runtime) -> Result<Call<'a>> {
        let dir = self.scratch.clone();
        let scratch =
            unblock(move || TempDir::new_in(&dir).cannot_at("make a folder in", &dir)).await?;
        Ok(Call { runtime, reaper: &self.reaper, scratch })
    }
}

impl Call<'_> {
    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub async fn start(self, id: &str) -> Result<()> {
        let mut command = self.command();
        command.args(["start", id]);
        self.run(command).await
    }

    pub async fn delete(self, id: &str) -> Result<()> {
        let mut command = self.command();
        command.args(["delete", "--force", id]);
        self.run(command).await
    }

    /// `verb` is `create` or `exec`, with its own flags.
    pub async fn launch(self, verb: &[&OsStr], id: &str, stdio: StdioOptions) -> Result<Launched> {
        let mut command = self.command();
        command.args(verb).arg("--pid-file").arg(self.file("pid"));
        let early_exits = self.reaper.record_early_exits();
        let streams = if stdio.tty {
            let dir = SocketDir::open(self.scratch.path())?;
            let console =
                UnixListener::bind(dir.address("console")).cannot("listen for the terminal")?;
            command.arg("--console-socket").arg(dir.address("console")).arg(id);
            self.run(command).await?;
            Streams::Terminal(receive_terminal(console).await.cannot("receive the terminal")?)
        } else {
            let streams = connect_pipes(&mut command, stdio).cannot("make pipes")?;
            command.arg(id);
            self.run(command).await?;
            streams
        };
        let pid =
            fs::read_to_string(self.file("pid")).ok().and_then(|text| text.trim().parse().ok());
        let pid = pid.ok_or_else(|| Error::internal("the OCI runtime wrote no pid"))?;
        let code = self.reaper.claim(early_exits, pid);
        let pidfd =
            code.is_empty().then(|| open_pidfd(pid)).transpose().cannot("open the new process")?;
        Ok(Launched { pid, pidfd, code, streams })
    }

    fn command(&self) -> Command {
        self.runtime.command(Some(&self.file("log")))
    }

    async fn run(&self, command: Command) -> Result<()> {
        let program = self.runtime.program();
        let (pid, mut code) = self.reaper.spawn(command).cannot_at("run", program)?;
        let Ok(code) = tokio::time::timeout(RUNTIME_TIMEOUT, &mut code).await else {
            let _ = to_pid(pid).map(|pid| kill_process(pid, Signal::KILL));
            return Err(Error::internal(format!(
                "{} did not finish in {RUNTIME_TIMEOUT:?}",
                program.display()
            )));
        };
        match code.unwrap_or(-1) {
            0 => Ok(()),
            code => Err(self.runtime.failure(&self.file("log"), code).await),
        }
    }
}

fn connect_pipes(command: &mut Command, stdio: StdioOptions) -> io::Result<Streams> {
    let pipe = || {
        let (reader, writer) = io::pipe()?;
        // Lets any user of the container, also in a user namespace, open /dev/stdout.
        fchmod(&reader, Mode::from_raw_mode(0o666))?;
        io::Result::Ok((OwnedFd::from(reader), OwnedFd::from(writer)))
    };
    let output = || {
        let (reader, writer) = pipe()?;
        if !stdio.outlives_reader {
            return io::Result::Ok((reader, writer));
        }
        // The process gets the pipe opened for reading and writing. The pipe then always has a
        // reader, so if the keeper dies, writes block and do not raise `SIGPIPE`.
        Ok((reader, File::options().read(true).write(true).open(path_of(&writer))?.into()))
    };
    let ((stdout, their_stdout), (stderr, their_stderr)) = (output()?, output()?);
    command.stdout(their_stdout).stderr(their_stderr);
    let stdin = stdio.stdin.then(pipe).transpose()?.map(|(theirs, ours)| {
        command.stdin(theirs);
        ours
    });
    Ok(Streams::Pipes { stdout, stderr, stdin })
}

/// Receives the terminal's master side from the console socket. The runtime has already sent it and
/// exited.
async fn receive_terminal(console: UnixListener) -> io::Result<OwnedFd> {
    let receive = async {
        let (_, mut fds) = receive_fds(&console.accept().await?.0, &mut [0; 256]).await?;
        fds.pop().ok_or_else(|| io::Error::other("the OCI runtime sent none"))
    };
    tokio::time::timeout(RUNTIME_TIMEOUT, receive).await?
}

pub fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

pub fn to_pid(pid: u32) -> io::Result<Pid> {
    Pid::from_raw(pid.cast_signed().max(0))
        .ok_or_else(|| io::Error::other(format!("{pid} is not a pid")))
}

pub fn open_pidfd(pid: u32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(to_pid(pid)?, PidfdFlags::empty())?)
}

//! Calls the OCI runtime. It starts a process and exits, and the process is then reparented to the
//! keeper, which is a subreaper.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cri_api::{Error, Result};
use cri_server_kit::oci::oci_spec::runtime::Process;
use cri_server_kit::oci::{Runtime, RuntimeKind};
use examples_common::unblock;
use rustix::fs::{Mode, fchmod};
use rustix::process::{Pid, PidfdFlags, Signal, getsid, kill_process, pidfd_open};
use tokio::net::UnixListener;

use super::channel::{SocketDir, path_of, receive_fds};
use super::exits::ExitNote;
use super::protocol::Launch;
use super::read_only::ReadOnlyPrograms;
use super::reaper::{ExitCode, Reaper};
use crate::error::Cannot;
use crate::sys;

/// A call of the runtime takes milliseconds. One that hangs, as on a dead NFS mount, is killed.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(240);
/// How often, and how many times, to look whether an earlier keeper's call has ended.
const ORPHAN_POLL: Duration = Duration::from_millis(20);
const ORPHAN_POLLS: u32 = 1500;

/// The extensions of the files that a call may have.
const LOG: &str = "log";
const PID: &str = "pid";
const PROCESS: &str = "json";
const CONSOLE: &str = "tty";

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
    execs: AtomicU64,
    read_only: ReadOnlyPrograms,
}

/// Calls of the runtime for one container or exec, and the files that it reads and writes.
struct Call<'a> {
    launcher: &'a Launcher,
    launch: &'a Launch,
    kind: Option<RuntimeKind>,
    /// crun on a read-only mount.
    program: Option<Arc<OwnedFd>>,
    /// The `oom_score_adj` that the runtime starts with, if not the keeper's.
    oom_score_adj: Option<i32>,
    /// The files' path, less the extension.
    stem: PathBuf,
}

impl Launcher {
    /// `scratch` must be in memory, so that using it never blocks, and so that containers can be
    /// stopped on a full disk.
    pub fn start(scratch: PathBuf) -> io::Result<Self> {
        cri_fs::remove_all(&scratch)?;
        fs::create_dir(&scratch)?;
        let reaper = Reaper::start()?;
        Ok(Self { reaper, scratch, execs: 0.into(), read_only: ReadOnlyPrograms::default() })
    }

    /// Starts a container. Its exit code goes to `note` before it is reaped.
    pub async fn run(&self, launch: &Launch, note: ExitNote) -> Result<Launched> {
        let call = self.call(launch, &launch.id);
        let stdio = StdioOptions { tty: launch.tty, stdin: launch.stdin, outlives_reader: true };
        let bundle = launch.bundle.as_os_str();
        if call.kind.is_some() {
            let verb = ["run".as_ref(), "--detach".as_ref(), "--bundle".as_ref(), bundle];
            return call.launch(&verb, stdio, Some(note)).await;
        }
        // Wrappers such as NVIDIA's edit the spec only when they see `create`.
        let verb = ["create".as_ref(), "--bundle".as_ref(), bundle];
        let launched = call.launch(&verb, stdio, Some(note)).await?;
        call.run_verb(&["start"]).await?;
        Ok(launched)
    }

    /// Starts a command in a container.
    pub async fn exec(
        &self,
        launch: &Launch,
        process: &Process,
        stdio: StdioOptions,
    ) -> Result<Launched> {
        // The name includes the keeper's pid, because a runtime that an earlier keeper called may
        // still be writing its own files.
        let name =
            format!("exec-{}-{}", std::process::id(), self.execs.fetch_add(1, Ordering::Relaxed));
        let mut call = self.call(launch, &name);
        // crun ignores an exec's `oomScoreAdj`, so the command would inherit the keeper's, which
        // shields it from the OOM killer. The score is set on the runtime's process instead.
        call.oom_score_adj =
            process.oom_score_adj().filter(|_| call.kind != Some(RuntimeKind::Runc));
        let file = call.file(PROCESS);
        let text = serde_json::to_vec(process).cannot_at("encode", &file)?;
        fs::write(&file, text).cannot_at("write", &file)?;
        let verb = ["exec".as_ref(), "--detach".as_ref(), "--process".as_ref(), file.as_os_str()];
        call.launch(&verb, stdio, None).await
    }

    /// Has the runtime kill what is left in a container's cgroup, and remove it.
    pub async fn delete(&self, launch: &Launch) -> Result<()> {
        let call = self.call(launch, &launch.id);
        if !launch.runtime.state_dir(&launch.id).exists() {
            return Ok(());
        }
        // With `--force`, runc sleeps for 100 ms even if the container has ended.
        if call.kind == Some(RuntimeKind::Runc) && call.run_verb(&["delete"]).await.is_ok() {
            return Ok(());
        }
        call.run_verb(&["delete", "--force"]).await
    }

    /// Waits for the runtime that an earlier keeper called to start a container. If the container
    /// were deleted first, that call could still start it afterwards.
    pub async fn wait_for_orphaned_call(&self, launch: &Launch) {
        let log = self.scratch.join(&launch.id).with_added_extension(LOG);
        for _ in 0..ORPHAN_POLLS {
            let log = log.clone();
            if !unblock(move || Ok(runtime_is_running_with(&log)?)).await.unwrap_or(false) {
                return;
            }
            tokio::time::sleep(ORPHAN_POLL).await;
        }
    }

    fn call<'a>(&'a self, launch: &'a Launch, name: &str) -> Call<'a> {
        let kind = launch.runtime.kind();
        let program = match kind {
            Some(RuntimeKind::Crun) => self.read_only.open(launch.runtime.program()).ok(),
            _ => None,
        };
        Call {
            launcher: self,
            launch,
            kind,
            program,
            oom_score_adj: None,
            stem: self.scratch.join(name),
        }
    }
}

impl Call<'_> {
    fn file(&self, extension: &str) -> PathBuf {
        self.stem.with_added_extension(extension)
    }

    async fn run_verb(&self, verb: &[&str]) -> Result<()> {
        let mut command = self.command();
        command.args(verb).arg(&self.launch.id);
        self.run(command).await
    }

    /// `verb` is `run`, `create` or `exec`, with its own flags.
    async fn launch(
        &self,
        verb: &[&OsStr],
        stdio: StdioOptions,
        note: Option<ExitNote>,
    ) -> Result<Launched> {
        let id = &self.launch.id;
        let reaper = &self.launcher.reaper;
        let mut command = self.command();
        command.args(verb).arg("--pid-file").arg(self.file(PID));
        if let Some(score) = self.oom_score_adj {
            sys::set_oom_score_adj(&mut command, score);
        }
        let early_exits = reaper.record_early_exits();
        let streams = if stdio.tty {
            let dir = SocketDir::open(&self.launcher.scratch)?;
            let address =
                dir.address(&self.file(CONSOLE).file_name().unwrap_or_default().to_string_lossy());
            let console = UnixListener::bind(&address).cannot("listen for the terminal")?;
            command.arg("--console-socket").arg(address).arg(id);
            self.run(command).await?;
            Streams::Terminal(receive_terminal(console).await.cannot("receive the terminal")?)
        } else {
            let streams = connect_pipes(&mut command, stdio).cannot("make pipes")?;
            command.arg(id);
            self.run(command).await?;
            streams
        };
        let pid = fs::read_to_string(self.file(PID)).ok().and_then(|text| text.trim().parse().ok());
        let pid = pid.ok_or_else(|| Error::internal("the OCI runtime wrote no pid"))?;
        let code = reaper.claim(early_exits, pid, note);
        let pidfd =
            code.is_empty().then(|| open_pidfd(pid)).transpose().cannot("open the new process")?;
        Ok(Launched { pid, pidfd, code, streams })
    }

    fn command(&self) -> Command {
        let log = self.file(LOG);
        match &self.program {
            Some(program) => {
                self.runtime().clone().with_program(path_of(program)).command(Some(&log))
            }
            None => self.runtime().command(Some(&log)),
        }
    }

    fn runtime(&self) -> &Runtime {
        &self.launch.runtime
    }

    async fn run(&self, command: Command) -> Result<()> {
        let program = self.runtime().program();
        let (pid, mut code) = self.launcher.reaper.spawn(command).cannot_at("run", program)?;
        let Ok(code) = tokio::time::timeout(RUNTIME_TIMEOUT, &mut code).await else {
            let _ = to_pid(pid).map(|pid| kill_process(pid, Signal::KILL));
            return Err(Error::internal(format!(
                "{} did not finish in {RUNTIME_TIMEOUT:?}",
                program.display()
            )));
        };
        match code.unwrap_or(-1) {
            0 => Ok(()),
            code => Err(self.runtime().failure(&self.file(LOG), code).await),
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        for extension in [LOG, PID, PROCESS, CONSOLE] {
            let _ = fs::remove_file(self.file(extension));
        }
    }
}

/// Whether an OCI runtime is running with `argument` on its command line. Session leaders are
/// skipped: a container that crun has created but not started is one, and has crun's command line.
fn runtime_is_running_with(argument: &Path) -> io::Result<bool> {
    let has_argument = |pid: &Pid| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.split(|byte| *byte == 0).any(|word| word == argument.as_os_str().as_bytes())
    };
    let entries = fs::read_dir("/proc")?.flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    Ok(pids.filter(has_argument).any(|pid| getsid(Some(pid)).is_ok_and(|session| session != pid)))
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
    let (stdout, their_stdout) = output()?;
    let (stderr, their_stderr) = output()?;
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

pub fn to_pid(pid: u32) -> io::Result<Pid> {
    Pid::from_raw(pid.cast_signed().max(0))
        .ok_or_else(|| io::Error::other(format!("{pid} is not a pid")))
}

pub fn open_pidfd(pid: u32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(to_pid(pid)?, PidfdFlags::empty())?)
}

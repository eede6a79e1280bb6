//! One container's life inside the keeper.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::SystemTime;

use cri_api::log::Stream;
use cri_api::{Error, Result};
use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::guardian::Guardian;
use super::launch::{Launcher, Streams};
use super::oom::{OomCounters, OomWatch};
use super::output::Output;
use super::pipe::{self, Pipe};
use super::protocol::{Ended, Launch, Started};
use super::reaper::ExitCode;
use super::record::{Process, Record};
use crate::error::{Cannot, catch_panic};
use crate::sys;

/// How many attached clients' stdin sockets can be queued for `feed`.
const STDIN_QUEUE: usize = 16;
/// The exit code of a container that could not start: containerd's `errorStartExitCode`.
const START_ERROR: i32 = 128;

/// What all of the keeper's containers share.
pub struct Context {
    pub launcher: Launcher,
    pub oom: OomCounters,
    pub guardian: Guardian,
}

pub struct Running {
    /// The record as it was when the container was started or adopted.
    pub record: Record,
    pub started: Started,
    pub output: Output,
    /// Absent if the process has been reaped already.
    pidfd: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
    stdin_clients: Option<mpsc::Sender<UnixStream>>,
    ended: watch::Sender<Option<Ended>>,
}

/// The parts of a running container that only its supervising task touches.
pub struct Supervision {
    /// Absent for a container that an earlier keeper started.
    code: Option<ExitCode>,
    oom: OomWatch,
    /// Whether the kernel ends the container's other processes with its first one.
    owns_pid_namespace: bool,
    outputs: [Option<OwnedFd>; 2],
    stdin: Option<(OwnedFd, mpsc::Receiver<UnixStream>)>,
}

/// What it takes to supervise a process, whether it was started or adopted.
struct Parts {
    started: Started,
    pidfd: Option<OwnedFd>,
    code: Option<ExitCode>,
    oom: OomWatch,
    output: Output,
    /// Stdout, stderr and stdin.
    pipes: [Option<OwnedFd>; 3],
}

/// Starts a container. If that fails, its record says that it exited with `START_ERROR`.
pub async fn start(context: &Context, launch: Launch) -> Result<(Running, Supervision)> {
    let mut record = Record::new(launch.clone());
    record.save().await?;
    let oom = context.oom.watch(&launch.cgroup);
    let attempt = async {
        let output = Output::open(launch.log.clone(), [None, None]).await?;
        let note = context.guardian.exits.of(&launch.bundle);
        let launched = context.launcher.run(&launch, note).await?;
        let pipes = match launched.streams {
            Streams::Pipes { stdout, stderr, stdin } => [Some(stdout), Some(stderr), stdin],
            Streams::Terminal(master) => {
                let stdin = launch.stdin.then(|| master.try_clone()).transpose()?;
                [Some(master), None, stdin]
            }
        };
        let started = Started { pid: launched.pid, at: SystemTime::now() };
        record.process = Some(Process::new(started, [pipes[0].as_ref(), pipes[1].as_ref()]));
        let code = Some(launched.code);
        let parts = Parts { started, pidfd: launched.pidfd, code, oom, output, pipes };
        let supervised = assemble(context, record.clone(), parts)?;
        record.save().await?;
        Ok(supervised)
    };
    let outcome: Result<_> = attempt.await;
    if let Err(error) = &outcome {
        record.process = None;
        record_exit(context, &mut record, Some(START_ERROR), error.message()).await;
    }
    outcome
}

/// Takes over from a keeper that died, if the container still runs or has left output. Otherwise
/// records its end.
pub async fn adopt(
    context: &Context,
    record: &mut Record,
) -> Result<Option<(Running, Supervision)>> {
    let launch = &record.launch;
    let Some(process) = &record.process else {
        context.launcher.wait_for_orphaned_call(launch).await;
        record_exit(context, record, None, "the keeper ended while it started the container").await;
        return Ok(None);
    };
    let pidfd = process.find();
    let (pipes, spools) = match context.guardian.take_inherited(&launch.bundle) {
        Some([stdout, stderr, stdin, spools @ ..]) => ([stdout, stderr, stdin], spools),
        None if pidfd.is_some() => {
            let [stdout, stderr] = process.reopen_pipes();
            ([stdout, stderr, None], [None, None])
        }
        None => {
            let code = context.guardian.exits.of(&launch.bundle).read();
            let lost = "the container ended while nothing watched it";
            record_exit(context, record, code, code.map_or(lost, |_| "")).await;
            return Ok(None);
        }
    };
    let output = Output::open(launch.log.clone(), spools).await;
    let output = output.inspect_err(|error| tracing::warn!(%error, "not logging"));
    let output = output.unwrap_or_default();
    let oom = context.oom.watch(&launch.cgroup);
    let parts = Parts { started: process.started, pidfd, code: None, oom, output, pipes };
    assemble(context, record.clone(), parts).map(Some)
}

/// Builds the running container from `parts`, and gives the guardian copies of its descriptors.
fn assemble(context: &Context, record: Record, parts: Parts) -> Result<(Running, Supervision)> {
    let Parts { started, pidfd, code, oom, output, pipes } = parts;
    let [stdout_spool, stderr_spool] = output.spools();
    let [stdout, stderr, stdin] = pipes.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd));
    let held = [stdout, stderr, stdin, stdout_spool, stderr_spool];
    context.guardian.hold(&record.launch.bundle, started.pid, held);

    let terminal = stdout.filter(|_| record.launch.tty).map(|fd| fd.try_clone_to_owned());
    let terminal = terminal.transpose()?;
    let owns_pid_namespace = pidfd.is_some() && is_init(started.pid);
    let [stdout, stderr, stdin] = pipes;
    let (stdin_clients, queue) = stdin.is_some().then(|| mpsc::channel(STDIN_QUEUE)).unzip();
    let ended = watch::Sender::new(None);
    let outputs = [stdout, stderr];
    Ok((
        Running { record, started, output, pidfd, terminal, stdin_clients, ended },
        Supervision { code, oom, owns_pid_namespace, outputs, stdin: stdin.zip(queue) },
    ))
}

/// Whether a process is the first of its PID namespace.
fn is_init(pid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let mut lines = status.split(|byte| *byte == b'\n');
    lines.any(|line| line.starts_with(b"NSpid:") && line.ends_with(b"\t1"))
}

async fn record_exit(context: &Context, record: &mut Record, code: Option<i32>, message: &str) {
    record.end(code, message);
    warn(&record.launch.id.clone(), release(context, record).await);
    warn(&record.launch.id, record.save().await);
    context.guardian.release(&record.launch.bundle);
}

/// Has the runtime kill what is left in the container's cgroup, and remove it.
pub async fn release(context: &Context, record: &mut Record) -> Result<()> {
    if !record.released {
        Box::pin(context.launcher.delete(&record.launch)).await?;
        record.released = true;
    }
    Ok(())
}

pub fn warn(container: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(container, %error);
    }
}

impl Running {
    /// Runs until all of the container's processes have ended and its log is complete.
    pub async fn supervise(&self, context: &Context, parts: Supervision) -> Record {
        let ended = catch_panic(self.follow(context, parts).map(Ok)).await;
        ended.unwrap_or_else(|_| {
            // `follow` panicked, so nothing reads the container's output any more. The container is
            // killed, and the kubelet restarts it.
            let _ = self.signal(libc::SIGKILL);
            let mut record = self.record.clone();
            record.end(None, "the keeper failed while it ran the container");
            record
        })
    }

    async fn follow(&self, context: &Context, parts: Supervision) -> Record {
        let Supervision { code, oom, owns_pid_namespace, outputs, stdin } = parts;
        let launch = &self.record.launch;
        let [stdout, stderr] = outputs.map(|fd| Pipe::new(fd?).ok());
        let gone = watch::Sender::new(false);
        let exit = async {
            let code = match code {
                Some(code) => code.await.ok(),
                None => Box::pin(self.wait_for_adopted(context)).await,
            };
            let mut record = Box::new(self.record.clone());
            record
                .end(code, code.map_or("the exit code was lost with the previous keeper", |_| ""));
            if let Some(ended) = &mut record.ended {
                ended.oom_killed = oom.oom_killed();
            }
            // In a shared PID namespace the container's other processes outlive its first, so the
            // OCI runtime must kill them now. Otherwise the delete waits until the exit is
            // reported.
            if !owns_pid_namespace {
                warn(&launch.id, release(context, &mut record).await);
            }
            gone.send_replace(true);
            record
        };
        let input = async {
            if let Some((stdin, clients)) = stdin {
                if let Ok(stdin) = Pipe::new(stdin) {
                    Box::pin(feed(stdin, clients, launch.stdin_once)).await;
                }
                context.guardian.close_stdin(&launch.bundle);
            }
            std::future::pending().await
        };
        let (record, (), ()) = tokio::select! {
            all = futures::future::join3(
                exit,
                self.output.pump(Stream::Stdout, stdout, gone.subscribe()),
                self.output.pump(Stream::Stderr, stderr, gone.subscribe()),
            ) => all,
            never = input => never,
        };
        self.output.finish().await;
        *record
    }

    pub fn announce(&self, ended: Option<Ended>) {
        self.ended.send_replace(ended);
    }

    pub async fn wait(&self) -> Result<Ended> {
        let ended = self
            .ended
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|ended| ended.clone());
        ended.ok_or_else(|| Error::internal("the container's supervisor has gone"))
    }

    pub fn signal(&self, signal: i32) -> Result<()> {
        match self.pidfd.as_ref().map(|pidfd| sys::send_signal(pidfd.as_fd(), signal)) {
            Some(Err(error)) if error.raw_os_error() != Some(libc::ESRCH) => {
                Err(error).cannot("signal the container")
            }
            _ => Ok(()),
        }
    }

    pub fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.terminal
            .iter()
            .try_for_each(|terminal| pipe::resize(terminal, columns, rows))
            .cannot("resize the terminal")
    }

    /// Returns the client's ends of stdout, stderr and, if asked, stdin.
    pub fn attach(&self, stdin: bool) -> Result<Vec<OwnedFd>> {
        let mut theirs = Vec::new();
        let mut connect = || {
            let (ours, client) = UnixStream::pair()?;
            theirs.push(client.into_std()?.into());
            io::Result::Ok(ours)
        };
        self.output.attach(Stream::Stdout, connect()?);
        self.output.attach(Stream::Stderr, connect()?);
        if stdin {
            // This fails if the container has no stdin. The client's writes then fail, but it still
            // gets the output.
            let socket = connect()?;
            let _ = self.stdin_clients.as_ref().map(|clients| clients.try_send(socket));
        }
        Ok(theirs)
    }

    async fn wait_for_adopted(&self, context: &Context) -> Option<i32> {
        let note = context.guardian.exits.of(&self.record.launch.bundle);
        match &self.pidfd {
            Some(pidfd) => note.wait(pidfd).await,
            None => note.read(),
        }
    }
}

/// Copies every attached client's input to the container's stdin. With `once`, stdin is closed when
/// the first client's input ends.
async fn feed(stdin: Pipe, mut stdin_clients: mpsc::Receiver<UnixStream>, once: bool) {
    let stdin = Arc::new(tokio::sync::Mutex::new(stdin));
    let mut copies = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            Some(mut client) = stdin_clients.recv() => {
                let stdin = stdin.clone();
                copies.spawn(async move {
                    let mut buffer = vec![0; 16 * 1024];
                    while let Ok(count @ 1..) = client.read(&mut buffer).await
                        && stdin.lock().await.write_all(&buffer[..count]).await.is_ok()
                    {}
                });
            }
            Some(_) = copies.join_next() => if once { return },
            else => return,
        }
    }
}

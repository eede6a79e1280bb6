//! One container's life inside the keeper.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::SystemTime;

use cri_api::log::Stream;
use cri_api::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::launch::{Launcher, Streams, Wiring};
use super::oom::{OomCounters, OomWatch};
use super::output::Output;
use super::pipe::{self, Pipe};
use super::protocol::{Ended, Launch, Started};
use super::reaper::ExitCode;
use super::record::{Process, Record};
use crate::error::{Cannot, caught};
use crate::sys;

/// Attached clients that may wait for their turn at stdin.
const STDIN_QUEUE: usize = 16;
const START_ERROR: i32 = 128;

pub struct Running {
    pub launch: Launch,
    pub started: Started,
    pub output: Output,
    pidfd: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
    typists: mpsc::Sender<UnixStream>,
    ended: watch::Sender<Option<Ended>>,
}

/// The parts of a running container that only its supervising task touches.
pub struct Supervision {
    record: Record,
    /// Absent for a container that an earlier keeper started.
    code: Option<ExitCode>,
    oom: OomWatch,
    pipes: [Option<OwnedFd>; 3],
    typists: mpsc::Receiver<UnixStream>,
}

/// Starts a container. If that fails, it is on record as ended.
pub async fn start(
    launcher: &Launcher,
    oom: &OomCounters,
    launch: Launch,
) -> Result<(Running, Supervision)> {
    let mut record = Record::new(launch.clone());
    record.save().await?;
    let oom = oom.watch(&launch.cgroup);
    let attempt = async {
        let output = Output::open(launch.log.clone()).await?;
        // Not `run`: wrappers such as NVIDIA's edit the spec only when they see `create`.
        let verb = ["create".as_ref(), "--bundle".as_ref(), launch.bundle.as_os_str()];
        let wiring = Wiring { tty: launch.tty, stdin: launch.stdin, outlives_reader: true };
        let launched =
            launcher.call(&launch.runtime).await?.launch(&verb, &launch.id, wiring).await?;
        let (terminal, pipes) = match launched.streams {
            Streams::Pipes { stdout, stderr, stdin } => (None, [Some(stdout), Some(stderr), stdin]),
            Streams::Terminal(master) => {
                let pipes = [
                    Some(master.try_clone()?),
                    None,
                    launch.stdin.then(|| master.try_clone()).transpose()?,
                ];
                (Some(master), pipes)
            }
        };
        let started = Started { pid: launched.pid, at: SystemTime::now() };
        let process = Process::new(started, [pipes[0].as_ref(), pipes[1].as_ref()]);
        launcher.call(&launch.runtime).await?.start(&launch.id).await?;
        // Only now, or the next keeper could adopt a process that waits for `start` for ever.
        record.process = Some(process);
        record.save().await?;
        let (running, typists) = Running::new(launch, started, output, launched.pidfd, terminal);
        Ok((
            running,
            Supervision { record: record.clone(), code: Some(launched.code), oom, pipes, typists },
        ))
    };
    let outcome: Result<_> = attempt.await;
    if let Err(error) = &outcome {
        conclude(launcher, &mut record, Some(START_ERROR), error.message()).await;
    }
    outcome
}

/// Takes over from a keeper that died, if the container still runs. Otherwise records its end.
pub async fn adopt(
    launcher: &Launcher,
    oom: &OomCounters,
    record: &mut Record,
) -> Result<Option<(Running, Supervision)>> {
    let Some((pidfd, process)) =
        record.process.as_ref().and_then(|process| Some((process.find()?, process)))
    else {
        conclude(launcher, record, None, "the container ended while nothing watched it").await;
        return Ok(None);
    };
    let launch = record.launch.clone();
    let [stdout, stderr] = process.reopen_pipes();
    let output = Output::open(launch.log.clone())
        .await
        .inspect_err(|error| tracing::warn!(%error, "not logging"));
    let oom = oom.watch(&launch.cgroup);
    let (running, typists) =
        Running::new(launch, process.started, output.unwrap_or_default(), Some(pidfd), None);
    Ok(Some((
        running,
        Supervision {
            record: record.clone(),
            code: None,
            oom,
            pipes: [stdout, stderr, None],
            typists,
        },
    )))
}

async fn conclude(launcher: &Launcher, record: &mut Record, code: Option<i32>, message: &str) {
    record.end(code, message);
    warn(&record.launch.id.clone(), release(launcher, record).await);
    warn(&record.launch.id, record.save().await);
}

/// Has the runtime kill what is left in the container's cgroup, and remove it.
pub async fn release(launcher: &Launcher, record: &mut Record) -> Result<()> {
    if !record.released {
        launcher.call(&record.launch.runtime).await?.delete(&record.launch.id).await?;
        record.released = true;
    }
    Ok(())
}

fn warn(container: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(container, %error);
    }
}

impl Running {
    fn new(
        launch: Launch,
        started: Started,
        output: Output,
        pidfd: Option<OwnedFd>,
        terminal: Option<OwnedFd>,
    ) -> (Self, mpsc::Receiver<UnixStream>) {
        let (typists, queue) = mpsc::channel(STDIN_QUEUE);
        (
            Self {
                launch,
                started,
                output,
                pidfd,
                terminal,
                typists,
                ended: watch::Sender::new(None),
            },
            queue,
        )
    }

    /// Runs until the container has ended, its log is complete and its cgroup is gone.
    pub async fn supervise(&self, launcher: &Launcher, parts: Supervision) -> Record {
        let mut at_start = parts.record.clone();
        if let Ok(ended) = caught(async { Ok(self.follow(launcher, parts).await) }).await {
            return ended;
        }
        // Nothing reads the container's output any more, so it is ended, for the kubelet to restart.
        let _ = self.signal(libc::SIGKILL);
        at_start.end(None, "the keeper failed while it ran the container");
        at_start
    }

    async fn follow(&self, launcher: &Launcher, parts: Supervision) -> Record {
        let Supervision { mut record, code, oom, pipes, typists } = parts;
        let [stdout, stderr, stdin] = pipes.map(|fd| Pipe::new(fd?).ok());
        let feeder = stdin.map(|stdin| tokio::spawn(feed(stdin, typists, self.launch.stdin_once)));
        let gone = watch::Sender::new(false);
        let life = async {
            let code = match code {
                Some(code) => code.await.ok(),
                None => self.vanished().await.ok().and(None),
            };
            let message =
                if code.is_none() { "the exit code was lost with the previous keeper" } else { "" };
            let (started_at, at) = (Some(self.started.at), SystemTime::now());
            let ended =
                Ended { code, oom_killed: oom.struck(), started_at, at, message: message.into() };
            warn(&self.launch.id, release(launcher, &mut record).await);
            gone.send_replace(true);
            ended
        };
        let (ended, (), ()) = tokio::join!(
            life,
            self.output.pump(Stream::Stdout, stdout, gone.subscribe()),
            self.output.pump(Stream::Stderr, stderr, gone.subscribe()),
        );
        self.output.finish().await;
        feeder.inspect(|feeder| feeder.abort());
        record.ended = Some(ended);
        record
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
        self.output.show(Stream::Stdout, connect()?);
        self.output.show(Stream::Stderr, connect()?);
        if stdin {
            // With stdin closed, the client's writes fail but it still sees the output.
            let _ = self.typists.try_send(connect()?);
        }
        Ok(theirs)
    }

    /// Waits for a process that is not our child.
    async fn vanished(&self) -> io::Result<()> {
        let Some(pidfd) = &self.pidfd else { return Ok(()) };
        sys::watch(pidfd.try_clone()?)?.readable().await.map(drop)
    }
}

/// Copies what any attached client types. With `once`, the first one's end closes stdin.
async fn feed(stdin: Pipe, mut typists: mpsc::Receiver<UnixStream>, once: bool) {
    let stdin = Arc::new(tokio::sync::Mutex::new(stdin));
    let mut copies = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            Some(mut typist) = typists.recv() => {
                let stdin = stdin.clone();
                copies.spawn(async move {
                    let mut buffer = vec![0; 16 * 1024];
                    while let Ok(count @ 1..) = typist.read(&mut buffer).await
                        && stdin.lock().await.write_all(&buffer[..count]).await.is_ok()
                    {}
                });
            }
            Some(_) = copies.join_next() => if once { return },
            else => return,
        }
    }
}

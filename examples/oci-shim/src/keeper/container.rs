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

use super::launch::{Launcher, StdioOptions, Streams};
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

pub struct Running {
    pub launch: Launch,
    pub started: Started,
    pub output: Output,
    pidfd: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
    stdin_clients: mpsc::Sender<UnixStream>,
    ended: watch::Sender<Option<Ended>>,
}

/// The parts of a running container that only its supervising task touches.
pub struct Supervision {
    record: Record,
    /// Absent for a container that an earlier keeper started.
    code: Option<ExitCode>,
    oom: OomWatch,
    pipes: [Option<OwnedFd>; 3],
    stdin_clients: mpsc::Receiver<UnixStream>,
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
        // `create` and `start`, not `run`: wrappers such as NVIDIA's edit the spec only when they
        // see `create`.
        let verb = ["create".as_ref(), "--bundle".as_ref(), launch.bundle.as_os_str()];
        let stdio = StdioOptions { tty: launch.tty, stdin: launch.stdin, outlives_reader: true };
        let launched =
            launcher.call(&launch.runtime).await?.launch(&verb, &launch.id, stdio).await?;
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
        // The process is recorded only after `start`. If the keeper died before that, the next one
        // would adopt a process that waits for `start` for ever.
        record.process = Some(process);
        record.save().await?;
        let (running, stdin_clients) =
            Running::new(launch, started, output, launched.pidfd, terminal);
        Ok((
            running,
            Supervision {
                record: record.clone(),
                code: Some(launched.code),
                oom,
                pipes,
                stdin_clients,
            },
        ))
    };
    let outcome: Result<_> = attempt.await;
    if let Err(error) = &outcome {
        record_exit(launcher, &mut record, Some(START_ERROR), error.message()).await;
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
        record_exit(launcher, record, None, "the container ended while nothing watched it").await;
        return Ok(None);
    };
    let launch = record.launch.clone();
    let [stdout, stderr] = process.reopen_pipes();
    let output = Output::open(launch.log.clone())
        .await
        .inspect_err(|error| tracing::warn!(%error, "not logging"));
    let oom = oom.watch(&launch.cgroup);
    let (running, stdin_clients) =
        Running::new(launch, process.started, output.unwrap_or_default(), Some(pidfd), None);
    Ok(Some((
        running,
        Supervision {
            record: record.clone(),
            code: None,
            oom,
            pipes: [stdout, stderr, None],
            stdin_clients,
        },
    )))
}

async fn record_exit(launcher: &Launcher, record: &mut Record, code: Option<i32>, message: &str) {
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
        let (stdin_clients, queue) = mpsc::channel(STDIN_QUEUE);
        (
            Self {
                launch,
                started,
                output,
                pidfd,
                terminal,
                stdin_clients,
                ended: watch::Sender::new(None),
            },
            queue,
        )
    }

    /// Runs until the container has ended, its log is complete and its cgroup is gone.
    pub async fn supervise(&self, launcher: &Launcher, parts: Supervision) -> Record {
        let mut at_start = parts.record.clone();
        if let Ok(ended) = catch_panic(async { Ok(self.follow(launcher, parts).await) }).await {
            return ended;
        }
        // `follow` panicked, so nothing reads the container's output any more. The container is
        // killed, and the kubelet restarts it.
        let _ = self.signal(libc::SIGKILL);
        at_start.end(None, "the keeper failed while it ran the container");
        at_start
    }

    async fn follow(&self, launcher: &Launcher, parts: Supervision) -> Record {
        let Supervision { mut record, code, oom, pipes, stdin_clients } = parts;
        let [stdout, stderr, stdin] = pipes.map(|fd| Pipe::new(fd?).ok());
        let feeder =
            stdin.map(|stdin| tokio::spawn(feed(stdin, stdin_clients, self.launch.stdin_once)));
        let gone = watch::Sender::new(false);
        let exit = async {
            let code = match code {
                Some(code) => code.await.ok(),
                None => self.wait_for_adopted().await.ok().and(None),
            };
            let message =
                if code.is_none() { "the exit code was lost with the previous keeper" } else { "" };
            let started_at = Some(self.started.at);
            let at = SystemTime::now();
            let ended = Ended {
                code,
                oom_killed: oom.oom_killed(),
                started_at,
                at,
                message: message.into(),
            };
            warn(&self.launch.id, release(launcher, &mut record).await);
            gone.send_replace(true);
            ended
        };
        let (ended, (), ()) = tokio::join!(
            exit,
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
        self.output.attach(Stream::Stdout, connect()?);
        self.output.attach(Stream::Stderr, connect()?);
        if stdin {
            // This fails if the container has no stdin. The client's writes then fail, but it still
            // gets the output.
            let _ = self.stdin_clients.try_send(connect()?);
        }
        Ok(theirs)
    }

    /// Waits for the exit of an adopted process. It is not our child, so there is no exit code.
    async fn wait_for_adopted(&self) -> io::Result<()> {
        let Some(pidfd) = &self.pidfd else { return Ok(()) };
        sys::watch(pidfd.try_clone()?)?.readable().await.map(drop)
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

//! The shim's side of the keeper's socket.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio as Redirect;
use std::sync::Arc;
use std::time::Duration;

use cri_api::v1::Signal;
use cri_api::{Error, ErrorKind, Result, async_trait};
use cri_server_kit::backend::{Adopted, ExecSpec, Exit, Process, Spawned, Stdio};
use cri_server_kit::oci::Runtime;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::channel::{Channel, SocketDir};
use super::pipe::{self, Pipe};
use super::protocol::{
    Ended, LOCK, LOG, Launch, Request, SOCKET, SUBCOMMAND, Started, Status, VERSION,
};
use super::record::Record;
use crate::cgroup_lock;
use crate::error::Cannot;

const START_TIMEOUT: Duration = Duration::from_secs(20);
const START_POLL: Duration = Duration::from_millis(5);

/// Reaches the keeper, and starts one whenever there is none.
#[derive(Clone)]
pub struct Keeper(Arc<Link>);

struct Link {
    dir: PathBuf,
    sockets: SocketDir,
    hold: Mutex<Option<Channel>>,
}

impl Keeper {
    /// `dir` must be private: whoever reaches the socket can run anything as root.
    pub async fn connect(dir: PathBuf) -> Result<Self> {
        let sockets = SocketDir::open(&dir).cannot_at("open", &dir)?;
        let keeper = Self(Arc::new(Link { dir, sockets, hold: Mutex::default() }));
        keeper.hold().await?;
        Ok(keeper)
    }

    /// Whether a keeper has ever used `dir`.
    pub fn has_run_in(dir: &Path) -> bool {
        dir.join(LOCK).exists()
    }

    pub async fn start(&self, launch: Launch) -> Result<Spawned> {
        let bundle = launch.bundle.clone();
        match self.ask(Request::Start(launch)).await {
            // The keeper died. Asked about the container, the next one adopts it if the start was
            // complete, and kills it otherwise.
            Err(error) if error.kind() == ErrorKind::Unavailable => match self.adopt(&bundle).await
            {
                Ok(Adopted::Running(spawned)) => Ok(spawned),
                _ => Err(error),
            },
            started => Ok(self.spawned(bundle, started?)),
        }
    }

    /// The OCI runtime that started a container. Its runtime handler may since have been configured
    /// with another.
    pub async fn runtime_of(bundle: &Path) -> Result<Runtime> {
        let record = Record::load(bundle).await?;
        let record = record.ok_or_else(|| Error::internal("the container's record is missing"))?;
        Ok(record.launch.runtime)
    }

    pub async fn adopt(&self, bundle: &Path) -> Result<Adopted> {
        Ok(match self.ask(Request::Status(bundle.into())).await? {
            Status::NeverStarted => Adopted::Created,
            Status::Running(started) => Adopted::Running(self.spawned(bundle.into(), started)),
            Status::Ended(ended) => Adopted::Exited(exit_of(ended)),
        })
    }

    pub async fn wait(&self, bundle: &Path) -> Result<Exit> {
        self.ask(Request::Wait(bundle.into())).await.map(exit_of)
    }

    pub async fn reopen_log(&self, bundle: &Path) -> Result<()> {
        self.ask(Request::ReopenLog(bundle.into())).await
    }

    /// Kills the container if the keeper runs it. If the keeper cannot act on its record, that is
    /// only logged: the caller asks the OCI runtime itself what is left.
    pub async fn release(&self, bundle: &Path) -> Result<()> {
        match self.ask(Request::Release(bundle.into())).await {
            Err(error) if error.kind() != ErrorKind::Unavailable => {
                Record::refuse_newer(bundle).await?;
                tracing::warn!(%error, "removing a container without the keeper");
                Ok(())
            }
            released => released,
        }
    }

    pub async fn attach(&self, bundle: &Path, stdin: bool, tty: bool) -> Result<Stdio> {
        let ((), fds, _) = self.open(Request::Attach { bundle: bundle.into(), stdin }).await?;
        let mut stdio = stdio_of(fds, |fd| UnixStream::from_std(fd.into()))?;
        stdio.stderr.take_if(|_| tty);
        Ok(stdio)
    }

    pub async fn exec(&self, bundle: &Path, spec: &ExecSpec) -> Result<Spawned> {
        let request = Request::Exec {
            bundle: bundle.into(),
            command: spec.command.clone(),
            stdin: spec.stdin,
            tty: spec.tty,
        };
        let (pid, mut fds, channel) = self.open(request).await?;
        let terminal = fds.pop_if(|_| spec.tty);
        let mut stdio = stdio_of(fds, Pipe::new)?;
        if let Some(master) = &terminal {
            stdio = stdio.with_stdout(Pipe::new(master.try_clone()?)?);
            if spec.stdin {
                stdio = stdio.with_stdin(Pipe::new(master.try_clone()?)?);
            }
        }
        let socket = std::os::fd::AsFd::as_fd(&channel.0).try_clone_to_owned()?;
        Ok(Spawned::new(Exec { pid, terminal, socket, channel: Mutex::new(channel) })
            .with_stdio(stdio))
    }

    fn spawned(&self, bundle: PathBuf, started: Started) -> Spawned {
        Spawned::new(Container { keeper: self.clone(), bundle, pid: started.pid })
            .with_started_at(started.at)
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(self.open(request).await?.0)
    }

    async fn open<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(T, Vec<OwnedFd>, Channel)> {
        self.hold().await?;
        self.exchange(request).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(T, Vec<OwnedFd>, Channel)> {
        let mut channel = Channel(
            UnixStream::connect(self.0.sockets.address(SOCKET)).await.map_err(unreachable)?,
        );
        channel.send(&request, &[]).await.map_err(unreachable)?;
        let (answer, fds) = receive(&mut channel).await?;
        Ok((answer, fds, channel))
    }

    /// Starts a keeper if there is none, and opens the `Hold` connection that keeps it from
    /// exiting.
    async fn hold(&self) -> Result<()> {
        let mut hold = self.0.hold.lock().await;
        if hold.as_ref().is_some_and(|channel| !channel.is_closed()) {
            return Ok(());
        }
        let reach = async {
            let mut child: Option<Child> = None;
            loop {
                if let Ok((version, _, channel)) = self.exchange::<u32>(Request::Hold).await {
                    return Ok((version, channel));
                }
                // A new keeper exits with status 0 if the old one still holds the lock. Another is
                // then started.
                match child.as_mut().map(Child::try_wait).transpose()? {
                    Some(None) => {}
                    Some(Some(status)) if !status.success() => {
                        return Err(io::Error::other(format!(
                            "it ended with {status}: see {}",
                            self.log().display()
                        )));
                    }
                    _ => child = Some(self.spawn()?),
                }
                tokio::time::sleep(START_POLL).await;
            }
        };
        let reached = tokio::time::timeout(START_TIMEOUT, reach).await;
        let (version, channel) = reached.map_err(io::Error::from).flatten().map_err(unreachable)?;
        if version != VERSION {
            return Err(Error::failed_precondition(format!(
                "the running keeper speaks version {version}, not {VERSION}: drain the node with the previous oci-shim"
            )));
        }
        *hold = Some(channel);
        Ok(())
    }

    fn spawn(&self) -> io::Result<Child> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("oci-shim").arg(SUBCOMMAND).arg(&self.0.dir).current_dir("/");
        let log = File::options().create(true).append(true).open(self.log());
        let log = log.map_or_else(|_| Redirect::null(), Redirect::from);
        command.stdin(Redirect::null()).stdout(Redirect::null()).stderr(log).spawn()
    }

    fn log(&self) -> PathBuf {
        self.0.dir.join(LOG)
    }
}

struct Container {
    keeper: Keeper,
    bundle: PathBuf,
    pid: u32,
}

#[async_trait]
impl Process for Container {
    async fn wait(&self) -> Result<Exit> {
        // Most containers that exit are restarted, so the cgroup lock is warmed up for that start.
        self.keeper.wait(&self.bundle).await.inspect(|_| cgroup_lock::warm_up())
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        let number = signal
            .to_os()
            .ok_or_else(|| Error::invalid_argument(format!("Linux has no {signal:?}")))?;
        self.keeper.ask(Request::Signal(self.bundle.clone(), number)).await
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.keeper.ask(Request::Resize { bundle: self.bundle.clone(), columns, rows }).await
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

struct Exec {
    pid: u32,
    terminal: Option<OwnedFd>,
    channel: Mutex<Channel>,
    /// A duplicate of the channel's socket, so that `signal` can shut it down while `wait` holds
    /// the channel's lock.
    socket: OwnedFd,
}

#[async_trait]
impl Process for Exec {
    async fn wait(&self) -> Result<Exit> {
        let code = receive::<Option<i32>>(&mut *self.channel.lock().await).await;
        Ok(code.ok().and_then(|(code, _)| code).map_or_else(Exit::unknown, Exit::code))
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        if signal != Signal::Sigkill {
            return Err(Error::unimplemented("an exec can only be killed"));
        }
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
        Ok(())
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.terminal
            .iter()
            .try_for_each(|terminal| pipe::resize(terminal, columns, rows))
            .cannot("resize the terminal")
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

async fn receive<T: DeserializeOwned>(channel: &mut Channel) -> Result<(T, Vec<OwnedFd>)> {
    let (answer, fds) = channel.receive::<Result<T, String>>().await.map_err(unreachable)?;
    Ok((answer.map_err(Error::internal)?, fds))
}

/// `fds` holds stdout, stderr and stdin, or the first few of them.
fn stdio_of<S>(fds: Vec<OwnedFd>, wrap: impl Fn(OwnedFd) -> io::Result<S>) -> io::Result<Stdio>
where
    S: cri_server_kit::backend::Connection + 'static,
{
    let mut streams =
        fds.into_iter().map(wrap).collect::<io::Result<Vec<_>>>()?.into_iter().map(Box::new);
    let mut stdio = Stdio::new();
    stdio.stdout = streams.next().map(|stream| stream as _);
    stdio.stderr = streams.next().map(|stream| stream as _);
    stdio.stdin = streams.next().map(|stream| stream as _);
    Ok(stdio)
}

fn exit_of(ended: Ended) -> Exit {
    let mut exit = ended.code.map_or_else(Exit::unknown, Exit::code);
    exit.started_at = ended.started_at;
    exit.with_finished_at(ended.at).with_oom_killed(ended.oom_killed).with_message(ended.message)
}

/// The error is `Unavailable`, so that the kit calls the hook again, which starts a new keeper.
fn unreachable(error: io::Error) -> Error {
    Error::caused_by(ErrorKind::Unavailable, "cannot reach the keeper", error)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_shim_takes_a_keeper_of_version_one_and_leaves_a_newer_one_alone() {
        for (reply, accepted) in [(b"\0\0\0\x08{\"Ok\":1}", true), (b"\0\0\0\x08{\"Ok\":2}", false)]
        {
            let dir = tempfile::tempdir().unwrap();
            let listener = tokio::net::UnixListener::bind(dir.path().join("keeper.sock")).unwrap();
            let keeper = async {
                let (mut socket, _) = listener.accept().await.unwrap();
                let mut request = [0; 10];
                socket.read_exact(&mut request).await.unwrap();
                assert_eq!(&request, b"\0\0\0\x06\"Hold\"");
                socket.write_all(reply).await.unwrap();
            };
            let ((), connected) = tokio::join!(keeper, Keeper::connect(dir.path().into()));
            match connected {
                Ok(_) => assert!(accepted),
                Err(error) => {
                    assert!(!accepted && error.message().contains("version 2"), "{error}")
                }
            }
        }
    }
}

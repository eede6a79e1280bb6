//! The keeper's process: its start, its socket and its end.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cri_api::{Error, Result};
use cri_server_kit::backend::ExecSpec;
use cri_server_kit::cgroup::Hierarchy;
use examples_common::{if_present, lock};
use serde::Serialize;
use tokio::net::UnixListener;
use tokio::sync::{OwnedMutexGuard, mpsc};

use super::channel::{Channel, SocketDir};
use super::container::{self, Running, Supervision};
use super::exec;
use super::launch::Launcher;
use super::oom::OomCounters;
use super::protocol::{LOCK, LOG, Launch, Request, SOCKET, Started, Status, VERSION};
use super::record::Record;
use crate::error::{Cannot, catch_panic};

/// How long a new keeper waits for the shim that started it.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before trying again when descriptors or disk space have run out.
const RETRY: Duration = Duration::from_secs(1);
/// The keeper's log is rotated at this size, because it is in `/run`, which takes memory.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// Runs the keeper, with its socket in `dir`.
pub fn main(dir: &Path) -> ExitCode {
    // Containers depend on the keeper, so it runs even with no log.
    let _log = cri_server_kit::logging::init();
    // A session of its own, so that signals for the shim's process group or terminal do not reach
    // the keeper.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"oci-keeper");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.cannot("start the async runtime").and_then(|runtime| runtime.block_on(serve(dir)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error);
            ExitCode::FAILURE
        }
    }
}

async fn serve(dir: &Path) -> Result<()> {
    let guard = File::create(dir.join(LOCK)).cannot_at("write in", dir)?;
    if guard.try_lock().is_err() {
        return Ok(());
    }
    let sockets = SocketDir::open(dir)?;
    if_present(fs::remove_file(dir.join(SOCKET)))?;
    let listener = UnixListener::bind(sockets.address(SOCKET)).cannot_at("listen in", dir)?;

    // Every connection and container holds the `Server`, which has the only sender. So `idle`
    // closes, and the keeper exits, when the last of them has gone.
    let (busy, mut idle) = mpsc::channel::<()>(1);
    let mut first = Some(Arc::new(Server {
        launcher: Launcher::start(dir.join("scratch"))?,
        oom: OomCounters::new(Hierarchy::detect()),
        slots: Mutex::default(),
        _busy: busy,
    }));
    let shared = first.as_ref().map(Arc::downgrade).unwrap_or_default();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = idle.recv() => return Ok(()),
            () = tokio::time::sleep(FIRST_CONNECTION_TIMEOUT), if first.is_some() => return Ok(()),
        };
        rotate_log(&dir.join(LOG));
        match (accepted, first.take().or_else(|| shared.upgrade())) {
            (_, None) => return Ok(()),
            (Ok((socket, _)), Some(server)) => drop(tokio::spawn(server.answer(Channel(socket)))),
            (Err(error), Some(_)) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// Copies a large log to `keeper.log.1` and truncates it. It is not renamed, because it is the
/// keeper's open standard error.
fn rotate_log(log: &Path) {
    if log.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
        let _ = fs::copy(log, log.with_added_extension("1"));
        let _ = File::create(log);
    }
}

/// Locked while its container is being started, adopted or released.
type Slot = tokio::sync::Mutex<Option<Known>>;

#[derive(Clone)]
enum Known {
    Running(Arc<Running>),
    Ended(Box<Record>),
}

struct Server {
    launcher: Launcher,
    oom: OomCounters,
    /// By bundle. A slot lives while a request or a supervising task holds it. After that, `find`
    /// loads the container's record again.
    slots: Mutex<HashMap<PathBuf, Weak<Slot>>>,
    _busy: mpsc::Sender<()>,
}

impl Server {
    async fn answer(self: Arc<Self>, mut channel: Channel) {
        let channel = &mut channel;
        let request = match channel.receive().await {
            Ok((request, _)) => request,
            Err(error) => {
                return reply::<()>(channel, Err(error).cannot("understand the request")).await;
            }
        };
        match request {
            Request::Hold => {
                reply(channel, Ok(VERSION)).await;
                channel.closed().await;
            }
            Request::Start(launch) => reply(channel, self.start(launch).await).await,
            Request::Status(bundle) => reply(channel, self.status(&bundle).await).await,
            Request::Wait(bundle) => {
                let known = self.find(&bundle).await.map(|slot| slot.clone());
                let ended = match known {
                    Ok(Some(Known::Running(running))) => tokio::select! {
                        ended = running.wait() => ended.map(Some),
                        () = channel.closed() => return,
                    },
                    Ok(Some(Known::Ended(record))) => Ok(record.ended),
                    other => other.map(|_| None),
                };
                reply(channel, ended.and_then(|ended| ended.ok_or_else(not_running))).await;
            }
            Request::Signal(bundle, signal) => {
                let running = self.running(&bundle).await;
                reply(
                    channel,
                    running.and_then(|running| running.map_or(Ok(()), |it| it.signal(signal))),
                )
                .await;
            }
            Request::Resize { bundle, columns, rows } => {
                reply(
                    channel,
                    self.must_run(&bundle).await.and_then(|running| running.resize(columns, rows)),
                )
                .await;
            }
            Request::ReopenLog(bundle) => {
                reply(channel, async { self.must_run(&bundle).await?.output.reopen().await }.await)
                    .await;
            }
            Request::Attach { bundle, stdin } => {
                match self.must_run(&bundle).await.and_then(|it| it.attach(stdin)) {
                    Ok(sockets) => channel.reply(Ok(()), &sockets).await,
                    Err(error) => reply::<()>(channel, Err(error)).await,
                }
            }
            Request::Exec { bundle, command, stdin, tty } => {
                let start = async {
                    let exec = ExecSpec::new(command).with_stdin(stdin).with_tty(tty);
                    exec::start(&self.launcher, &self.must_run(&bundle).await?.launch, &exec).await
                };
                match start.await {
                    Ok(launched) => exec::supervise(channel, launched).await,
                    Err(error) => reply::<()>(channel, Err(error)).await,
                }
            }
            Request::Release(bundle) => reply(channel, self.release(&bundle).await).await,
        }
    }

    async fn start(self: &Arc<Self>, launch: Launch) -> Result<Started> {
        let mut slot = self.find(&launch.bundle).await?;
        if slot.is_some() {
            return Err(Error::failed_precondition("the container has been started before"));
        }
        let (running, supervision) = container::start(&self.launcher, &self.oom, launch).await?;
        let started = running.started;
        self.supervise(&mut slot, running, supervision);
        Ok(started)
    }

    async fn status(self: &Arc<Self>, bundle: &Path) -> Result<Status> {
        Ok(match &*self.find(bundle).await? {
            Some(Known::Running(running)) => Status::Running(running.started),
            Some(Known::Ended(record)) => {
                record.ended.clone().map_or(Status::NeverStarted, Status::Ended)
            }
            None => Status::NeverStarted,
        })
    }

    async fn release(self: &Arc<Self>, bundle: &Path) -> Result<()> {
        if let Some(running) = self.running(bundle).await? {
            running.signal(libc::SIGKILL)?;
            running.wait().await?;
        }
        let mut slot = self.find(bundle).await?;
        if let Some(Known::Ended(record)) = &mut *slot {
            container::release(&self.launcher, record).await?;
        }
        *slot = None;
        Ok(())
    }

    async fn running(self: &Arc<Self>, bundle: &Path) -> Result<Option<Arc<Running>>> {
        Ok(match &*self.find(bundle).await? {
            Some(Known::Running(running)) => Some(running.clone()),
            _ => None,
        })
    }

    async fn must_run(self: &Arc<Self>, bundle: &Path) -> Result<Arc<Running>> {
        self.running(bundle).await?.ok_or_else(not_running)
    }

    /// Locks a container's slot, and fills it from the record if there is one.
    async fn find(self: &Arc<Self>, bundle: &Path) -> Result<OwnedMutexGuard<Option<Known>>> {
        let slot = {
            let mut slots = lock(&self.slots);
            slots.get(bundle).and_then(Weak::upgrade).unwrap_or_else(|| {
                let slot = Arc::default();
                slots.retain(|_, slot| slot.strong_count() > 0);
                slots.insert(bundle.to_owned(), Arc::downgrade(&slot));
                slot
            })
        };
        let mut slot = slot.lock_owned().await;
        if slot.is_none()
            && let Some(mut record) = Record::load(bundle).await?
        {
            let adopted = if record.ended.is_none() {
                container::adopt(&self.launcher, &self.oom, &mut record).await?
            } else {
                None
            };
            match adopted {
                Some((running, supervision)) => self.supervise(&mut slot, running, supervision),
                None => *slot = Some(Known::Ended(record.into())),
            }
        }
        Ok(slot)
    }

    fn supervise(
        self: &Arc<Self>,
        slot: &mut OwnedMutexGuard<Option<Known>>,
        running: Running,
        parts: Supervision,
    ) {
        let running = Arc::new(running);
        **slot = Some(Known::Running(running.clone()));
        let server = self.clone();
        let slot = OwnedMutexGuard::mutex(slot).clone();
        tokio::spawn(async move {
            let record = running.supervise(&server.launcher, parts).await;
            let mut known = slot.lock().await;
            let mut saved = catch_panic(record.save()).await;
            running.announce(record.ended.clone());
            *known = Some(Known::Ended(record.into()));
            drop((known, running));
            // On a full disk the exit stays in memory until it is written or released.
            while saved.is_err() {
                tokio::time::sleep(RETRY).await;
                let Some(Known::Ended(record)) = &*slot.lock().await else { break };
                if !record.launch.bundle.exists() {
                    break;
                }
                saved = catch_panic(record.save()).await;
            }
        });
    }
}

fn not_running() -> Error {
    Error::failed_precondition("the container is not running")
}

async fn reply<T: Serialize>(channel: &mut Channel, outcome: Result<T>) {
    channel.reply(outcome, &[]).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded_and_its_writer_goes_on() {
        use std::io::Write;
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(LOG);
        let mut log = File::options().create(true).append(true).open(&path).unwrap();
        log.write_all(&[b'x'; MAX_LOG_BYTES as usize + 1]).unwrap();
        rotate_log(&path);
        log.write_all(b"next").unwrap();
        rotate_log(&path);
        assert_eq!(fs::read(&path).unwrap(), b"next");
        assert_eq!(dir.path().join("keeper.log.1").metadata().unwrap().len(), MAX_LOG_BYTES + 1);
    }
}

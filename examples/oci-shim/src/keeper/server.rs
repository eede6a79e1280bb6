//! The keeper's process: its start, its socket and its end.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cri_api::{Error, Result};
use cri_server_kit::backend::ExecSpec;
use cri_server_kit::cgroup::Hierarchy;
use examples_common::{heap, lock};
use serde::Serialize;
use tokio::net::UnixListener;
use tokio::sync::{OwnedMutexGuard, mpsc};
use weak_table::WeakValueHashMap;

use super::channel::Channel;
use super::container::{self, Context, Running, Supervision};
use super::exec;
use super::guardian::{self, Guardian};
use super::launch::Launcher;
use super::oom::OomCounters;
use super::protocol::{LOG, Launch, Request, Started, Status, VERSION};
use super::record::Record;
use crate::error::{Cannot, catch_panic};

/// How long a new keeper waits for the shim that started it.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before trying again when descriptors or disk space have run out.
const RETRY: Duration = Duration::from_secs(1);
/// How long a thread that wrote a log or a record waits for more work.
const THREAD_KEEP_ALIVE: Duration = Duration::from_secs(2);
/// The keeper's log is rotated at this size, because it is in `/run`, which takes memory.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// Runs the guardian and the keeper, with their socket in `dir`.
pub fn main(dir: &Path) -> ExitCode {
    // A session of their own, so that signals for the shim's process group or terminal do not reach
    // them.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"oci-guardian");
    heap::use_one_arena();
    match guardian::fork_keepers(dir) {
        Ok(Some((guardian, listener))) => keep(dir, guardian, listener),
        Ok(None) => ExitCode::SUCCESS,
        Err(error) => {
            // `tracing` writes from a thread, and the guardian must have only one in order to fork.
            let _ = writeln!(std::io::stderr(), "{error}");
            ExitCode::FAILURE
        }
    }
}

fn keep(dir: &Path, guardian: Guardian, listener: std::os::unix::net::UnixListener) -> ExitCode {
    let _ = rustix::thread::set_name(c"oci-keeper");
    // Containers depend on the keeper, so it runs even with no log.
    let _log = cri_server_kit::logging::init();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(THREAD_KEEP_ALIVE)
        // A thread ends when a burst of work is over, which is the time to give its memory back.
        .on_thread_stop(heap::trim)
        .build();
    let serve = serve(dir, guardian, listener);
    match runtime.cannot("start the async runtime").and_then(|runtime| runtime.block_on(serve)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error);
            ExitCode::FAILURE
        }
    }
}

async fn serve(
    dir: &Path,
    guardian: Guardian,
    listener: std::os::unix::net::UnixListener,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let launcher = Launcher::start(dir.join("scratch"))?;
    let context = Context { launcher, oom: OomCounters::new(Hierarchy::detect()), guardian };

    // Every connection and container holds the `Server`, which has the only sender. So `idle`
    // closes, and the keeper exits, when the last of them has gone.
    let (busy, mut idle) = mpsc::channel::<()>(1);
    let server = Arc::new(Server { context, slots: Mutex::default(), _busy: busy });
    tokio::spawn(server.clone().adopt_inherited());
    let shared = Arc::downgrade(&server);
    let mut first = Some(server);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = idle.recv() => return Ok(()),
            () = tokio::time::sleep(FIRST_CONNECTION_TIMEOUT), if first.is_some() => {
                first = None;
                continue;
            }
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
    context: Context,
    /// By bundle. A slot lives while a request or a supervising task holds it. After that, `find`
    /// loads the container's record again.
    slots: Mutex<WeakValueHashMap<PathBuf, Weak<Slot>>>,
    _busy: mpsc::Sender<()>,
}

impl Server {
    /// Resumes the logs of the previous keeper's containers, also if there is no shim to ask.
    async fn adopt_inherited(self: Arc<Self>) {
        for bundle in self.context.guardian.inherited() {
            let slot = self.find(&bundle).await;
            // `find` takes the inherited descriptors when it adopts the container. They are left
            // only if the record is damaged or says that the container has ended.
            if self.context.guardian.take_inherited(&bundle).is_some() {
                self.context.guardian.release(&bundle);
            }
            drop(slot);
        }
    }

    /// The shim keeps a `Wait` open for each container. The other requests' futures are boxed, so
    /// that those long-lived tasks stay small.
    async fn answer(self: Arc<Self>, mut channel: Channel) {
        let channel = &mut channel;
        match Box::pin(channel.receive()).await {
            Ok((Request::Wait(bundle), _)) => self.wait(channel, &bundle).await,
            Ok((request, _)) => Box::pin(self.dispatch(channel, request)).await,
            Err(error) => reply::<()>(channel, Err(error).cannot("understand the request")).await,
        }
    }

    async fn wait(self: &Arc<Self>, channel: &mut Channel, bundle: &Path) {
        let known = Box::pin(self.find(bundle)).await.map(|slot| slot.clone());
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

    async fn dispatch(self: &Arc<Self>, channel: &mut Channel, request: Request) {
        match request {
            Request::Hold => {
                reply(channel, Ok(VERSION)).await;
                channel.closed().await;
            }
            Request::Start(launch) => reply(channel, self.start(launch).await).await,
            Request::Status(bundle) => reply(channel, self.status(&bundle).await).await,
            Request::Wait(bundle) => self.wait(channel, &bundle).await,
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
                    let running = self.must_run(&bundle).await?;
                    exec::start(&self.context.launcher, &running.record.launch, &exec).await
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
        let (running, supervision) = container::start(&self.context, launch).await?;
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
            container::release(&self.context, record).await?;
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
        let slot = { lock(&self.slots).entry(bundle.to_owned()).or_insert_with(Arc::default) };
        let mut slot = slot.lock_owned().await;
        if slot.is_none()
            && let Some(mut record) = Record::load(bundle).await?
        {
            let adopted = if record.ended.is_none() {
                container::adopt(&self.context, &mut record).await?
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
            let record = running.supervise(&server.context, parts).await;
            Box::pin(server.finish(&slot, running, record)).await;
        });
    }

    /// Reports an exit, and only then records it and has the runtime delete the container. If the
    /// keeper dies in between, the next one finds the exit code in its note.
    async fn finish(&self, slot: &Slot, running: Arc<Running>, mut record: Record) {
        let bundle = record.launch.bundle.clone();
        let mut known = slot.lock().await;
        running.announce(record.ended.clone());
        let mut saved = catch_panic(record.save()).await;
        let released = catch_panic(container::release(&self.context, &mut record)).await;
        container::warn(&record.launch.id, released);
        *known = Some(Known::Ended(record.into()));
        drop((known, running));
        // On a full disk the exit stays in memory until it is written or released.
        while saved.is_err() {
            tokio::time::sleep(RETRY).await;
            let Some(Known::Ended(record)) = &*slot.lock().await else { break };
            if !bundle.exists() {
                break;
            }
            saved = catch_panic(record.save()).await;
        }
        self.context.guardian.release(&bundle);
    }
}

fn not_running() -> Error {
    Error::failed_precondition("the container is not running")
}

async fn reply<T: Serialize>(channel: &mut Channel, outcome: Result<T>) {
    Box::pin(channel.reply(outcome, &[])).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded_and_its_writer_goes_on() {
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

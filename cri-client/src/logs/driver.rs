//! The task behind a [`LogStream`]: it reads ahead of the consumer and decides when the log has ended.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::v1::ContainerState;
use cri_api::{Error, Result};
use futures::FutureExt;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::options::{Options, Origin};
use super::reader::{Reader, StepOutcome};
use super::record::LogRecord;
use super::start::LAST_WRITE_DELAY;
use super::stream::LogStream;
use super::watch::{Change, Watch};
use crate::host::{Host, file_error, unblock};

/// How long a running container's file may be missing, as it is in the middle of a rotation.
pub(super) const MISSING_FILE_GRACE: Duration = Duration::from_secs(1);
const RETRY_OPEN: Duration = Duration::from_millis(50);

type Batches = mpsc::Sender<Result<Vec<LogRecord>>>;

/// `Unknown` counts as ended: the runtime has lost track of the container, and no longer writes its
/// log.
fn has_ended(state: ContainerState) -> bool {
    matches!(state, ContainerState::Exited | ContainerState::Unknown)
}

pub(super) async fn start(origin: Origin, mut options: Options) -> Result<LogStream> {
    let closed = Arc::new(Notify::new());
    let (host, path, state, exit) = match origin {
        Origin::File(host, path) => (host, path, None, std::future::pending().boxed()),
        Origin::Container(client, id) => {
            let status = client.unchecked_status(&id).await?;
            if status.log_path.is_empty() {
                let problem = format!(
                    "container {id} keeps no log: it was made without a log directory or path"
                );
                return Err(
                    client.annotate(Rpc::ContainerStatus, Error::failed_precondition(problem))
                );
            }
            options.follow &= !has_ended(status.state);
            // Use the full id from here on. A prefix that is unique now may match a later container
            // too.
            let id = if status.id.is_empty() { id } else { status.id.into() };
            let host = client.host().clone();
            let closed = closed.clone();
            let exit = async move {
                match client.poll_status(&id, &closed, has_ended).await {
                    Err(error) if !error.is_not_found() => Err(error),
                    _ => Ok(()),
                }
            };
            (host, status.log_path.into(), Some(status.state), exit.boxed())
        }
    };
    let mut opener = Opener { host, path, options, skipped: Arc::default() };
    let opened = opener.open_at_start(state).await?;
    // If the file does not exist yet, all its lines will be new, so `tail` no longer applies.
    opener.options.tail = None;

    let (sender, batches) = mpsc::channel(1);
    let skipped = opener.skipped.clone();
    let (exited, outcome) = oneshot::channel();
    let end = ExitWatch { exit: options.follow.then_some(outcome), closed, outcome: Ok(()) };
    // The status polling runs beside the reader, so that it goes on while the consumer is slow. A
    // call that is left unpolled would hold its permit in a layer that limits concurrency.
    let ask_runtime = async move {
        if options.follow {
            let _ = exited.send(exit.await);
        }
        std::future::pending().await
    };
    let task = tokio::spawn(async move {
        let result = tokio::select! {
            result = run(opener, opened, end, &sender) => result,
            never = ask_runtime => never,
        };
        if let Err(error) = result {
            let _ = sender.send(Err(error)).await;
        }
    });
    Ok(LogStream { batch: Default::default(), batches, skipped, task })
}

pub(super) fn missing_log(path: &Path) -> Error {
    Error::not_found(format!(
        "the log {} does not exist; in a container, mount the host's logs or set `host_root`",
        path.display()
    ))
}

#[derive(Clone)]
struct Opener {
    host: Host,
    path: PathBuf,
    options: Options,
    skipped: Arc<AtomicU64>,
}

impl Opener {
    async fn open(&self) -> Result<Option<(Box<Reader>, Watch)>> {
        let Self { host, path, options, skipped } = self.clone();
        let now = Instant::now();
        unblock(move || {
            Ok(Reader::open(host.resolve(&path), options, skipped, now)?.map(|reader| {
                let watch =
                    if options.follow { Watch::new(reader.path()) } else { Watch::default() };
                (Box::new(reader), watch)
            }))
        })
        .await?
    }

    /// Returns `None` if the container has not started, and so has no file yet.
    async fn open_at_start(
        &self,
        state: Option<ContainerState>,
    ) -> Result<Option<(Box<Reader>, Watch)>> {
        let give_up = Instant::now() + MISSING_FILE_GRACE;
        loop {
            match (self.open().await?, state) {
                (None, Some(ContainerState::Created)) => return Ok(None),
                (None, Some(ContainerState::Running)) if Instant::now() < give_up => {
                    sleep(RETRY_OPEN).await
                }
                (None, None) => return Err(file_error(&self.path, io::ErrorKind::NotFound.into())),
                (None, _) => return Err(missing_log(&self.path)),
                (opened, _) => return Ok(opened),
            }
        }
    }
}

/// Tells the reader when the container has exited. The runtime is polled concurrently with the
/// reading, so a hung runtime does not delay any line.
struct ExitWatch {
    /// `None` once the exit has been seen, or if the log is not followed.
    exit: Option<oneshot::Receiver<Result<()>>>,
    /// Notified when the writer closes the file, so that the runtime is polled sooner.
    closed: Arc<Notify>,
    /// An error from the runtime waits until the lines already written are delivered.
    outcome: Result<()>,
}

impl ExitWatch {
    /// Waits for a change or for the exit. Returns false if there is nothing left to wait for.
    async fn wait(&mut self, watch: &mut Watch) -> bool {
        let Some(exit) = &mut self.exit else { return false };
        tokio::select! {
            change = watch.changed() => if change == Change::Closed {
                self.closed.notify_one();
            },
            Ok(outcome) = exit => {
                (self.exit, self.outcome) = (None, outcome);
                // containerd can report the exit just before its last write.
                sleep(LAST_WRITE_DELAY).await;
            }
        }
        true
    }
}

async fn run(
    opener: Opener,
    mut opened: Option<(Box<Reader>, Watch)>,
    mut end: ExitWatch,
    out: &Batches,
) -> Result<()> {
    let (mut reader, mut watch) = loop {
        match opened {
            Some(opened) => break opened,
            None if end.wait(&mut Watch::default()).await => opened = opener.open().await?,
            None => return end.outcome,
        }
    };
    loop {
        let step;
        (reader, step) = on_reader(reader, Reader::step).await?;
        reader = deliver(reader, &mut watch, out).await?;
        match step? {
            StepOutcome::More => {}
            StepOutcome::Gap(gap) => return Err(Error::from(*gap).context(reader.path().display())),
            StepOutcome::Rotated => sleep(LAST_WRITE_DELAY / 4).await,
            StepOutcome::CaughtUp if end.wait(&mut watch).await => {}
            StepOutcome::CaughtUp => break,
            StepOutcome::ReachedLimit => return Ok(()),
        }
    }
    let finished = reader.finish();
    deliver(reader, &mut watch, out).await?;
    finished.and(end.outcome)
}

async fn on_reader<T: Send + 'static>(
    mut reader: Box<Reader>,
    work: fn(&mut Reader, Instant) -> T,
) -> Result<(Box<Reader>, T)> {
    let now = Instant::now();
    unblock(move || {
        let result = work(&mut reader, now);
        (reader, result)
    })
    .await
}

/// Hands over the lines that are ready, and keeps track of rotations while the consumer is busy.
async fn deliver(mut reader: Box<Reader>, watch: &mut Watch, out: &Batches) -> Result<Box<Reader>> {
    let batch = reader.take();
    if batch.is_empty() {
        return Ok(reader);
    }
    loop {
        let changed = async {
            // A busy file changes all the time, so limit how often we check for a rotation.
            sleep(LAST_WRITE_DELAY).await;
            watch.changed().await;
        };
        tokio::select! {
            biased;
            permit = out.reserve() => {
                // With no consumer left, this task is about to be aborted.
                if let Ok(permit) = permit {
                    permit.send(Ok(batch));
                }
                return Ok(reader);
            }
            () = changed => reader = on_reader(reader, Reader::check_rotations).await?.0,
        }
    }
}

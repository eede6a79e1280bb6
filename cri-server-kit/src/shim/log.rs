//! Getting a container's output into its log without blocking the executor.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use cri_api::log::{Record, Stream};
use cri_api::{Error, ErrorKind, Result};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::log::{self, LogWriter};
use crate::util::unblock_io;

/// A container's log, if it has one. Each write owns the lock until it is done, which keeps writes
/// in order and at most one in flight.
pub(crate) struct Log(Option<(PathBuf, Arc<Mutex<LogFile>>)>);

struct LogFile {
    path: PathBuf,
    writer: Option<Box<LogWriter>>,
    last_write: Option<SystemTime>,
    /// The time of the last record in the files that were rotated away.
    rotated_time: Option<SystemTime>,
    failing: bool,
    closed: bool,
}

impl LogFile {
    fn writer(&mut self) -> io::Result<&mut LogWriter> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => Box::new(LogWriter::open(&self.path)?),
        };
        Ok(self.writer.insert(writer))
    }

    /// Warns once for each run of failures.
    fn warn_once(&mut self, outcome: io::Result<()>) {
        if let (Err(error), false) = (&outcome, self.failing) {
            tracing::warn!(log = %self.path.display(), %error, "dropping container output");
        }
        self.failing = outcome.is_err();
    }
}

impl Log {
    pub(super) fn new(path: Option<PathBuf>) -> Self {
        Self(path.map(|path| {
            let file = LogFile {
                path: path.clone(),
                writer: None,
                last_write: None,
                rotated_time: None,
                failing: false,
                closed: false,
            };
            (path, Arc::new(Mutex::new(file)))
        }))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.0.as_ref().map(|(path, _)| path.as_path())
    }

    pub(super) async fn open(&self) -> Result<()> {
        self.change("open", |file| file.writer().map(drop)).await
    }

    pub(super) async fn reopen(&self) -> Result<()> {
        self.change("reopen", |file| match &mut file.writer {
            Some(writer) => {
                file.rotated_time = writer.last_time().or(file.rotated_time);
                writer.reopen()
            }
            None if file.closed => Err(io::Error::other("the container has exited")),
            None => file.writer().map(drop),
        })
        .await
    }

    /// Waits for every write, adds the unfinished last lines, and closes the file.
    pub(super) async fn close(&self) {
        let finish = self.change("close", |file| {
            file.closed = true;
            let time = file.last_write.unwrap_or_else(SystemTime::now);
            file.writer.take().map_or(Ok(()), |mut writer| writer.finish(time))
        });
        if let Err(error) = finish.await {
            tracing::warn!(%error, "dropping container output");
        }
    }

    pub(crate) async fn write(&self, stream: Stream, time: SystemTime, output: Bytes) {
        if let Some(write) = self.begin_write(stream, Some(time), output).await {
            let _ = write.await;
        }
    }

    pub(crate) async fn write_records(&self, records: &[Record<'_>]) {
        let Some((_, file)) = self.0.as_ref().filter(|_| !records.is_empty()) else { return };
        let encoded = log::encode(records);
        let mut file = file.clone().lock_owned().await;
        if file.closed {
            return;
        }
        let write = tokio::task::spawn_blocking(move || {
            let outcome = file.writer().and_then(|writer| writer.append(&encoded));
            file.warn_once(outcome);
        });
        let _ = write.await;
    }

    /// Returns once the write is under way, so that the next read overlaps it.
    pub(super) async fn begin_write(
        &self,
        stream: Stream,
        time: Option<SystemTime>,
        output: Bytes,
    ) -> Option<JoinHandle<()>> {
        let mut file = self.0.as_ref()?.1.clone().lock_owned().await;
        if file.closed {
            return None;
        }
        // The clock is read under the lock, so that timestamps in the file are in order.
        let time = time.unwrap_or_else(SystemTime::now);
        file.last_write = Some(time);
        Some(tokio::task::spawn_blocking(move || {
            let outcome = file.writer().and_then(|writer| writer.write(stream, time, &output));
            file.warn_once(outcome);
        }))
    }

    pub(crate) async fn last_time(&self) -> Option<SystemTime> {
        let file = self.0.as_ref()?.1.clone().lock_owned().await;
        let last = move || {
            // The open file comes first: it has the newest records even if rotation has just
            // renamed it.
            let open = file.writer.as_ref().and_then(|writer| writer.last_time());
            Ok(open.or_else(|| log::last_time_at(&file.path)).or(file.rotated_time))
        };
        unblock_io(last).await.ok()?
    }

    /// The time of the last record in the files rotated away.
    pub(super) async fn rotated_time(&self) -> Option<SystemTime> {
        self.0.as_ref()?.1.lock().await.rotated_time
    }

    pub(super) async fn set_rotated_time(&self, rotated_time: Option<SystemTime>) {
        if let Some((_, file)) = &self.0 {
            file.lock().await.rotated_time = rotated_time;
        }
    }

    async fn change(&self, verb: &str, work: fn(&mut LogFile) -> io::Result<()>) -> Result<()> {
        let Some((path, file)) = &self.0 else { return Ok(()) };
        let mut file = file.clone().lock_owned().await;
        unblock_io(move || work(&mut file)).await.map_err(|error| {
            let what = format!("cannot {verb} the log {}", path.display());
            Error::caused_by(ErrorKind::Internal, what, error)
        })
    }
}

//! Copies Docker's log of a container into the CRI log.
//!
//! Docker's log is the durable one, so output made while the shim is down is copied when it is
//! back, with its original times. The files are read directly, because Docker's API skips whole
//! files when its reader falls behind, and has no way to free what has been read.

mod entry;
mod files;
mod inotify;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cri_api::{Error, ErrorKind, Result};
use cri_server_kit::backend::Container;
use examples_common::lock;
use tokio::time::{Instant, sleep};

use self::files::Files;
pub use self::inotify::Inotify;

/// How often to look when no write is reported, as when the node is out of inotify watches.
const RECHECK: Duration = Duration::from_secs(5);

/// The options of Docker's `local` driver, which keeps bytes that are not UTF-8. The default
/// driver replaces them.
pub fn driver_options(container: &Container) -> [(&'static str, &'static str); 3] {
    // The shim empties each file that it has copied, so the count limits only the backlog.
    let files = if container.log_path().is_some() { "1000" } else { "2" };
    [("max-size", "20m"), ("max-file", files), ("compress", "false")]
}

pub struct LogCopier {
    container: Container,
    dir: PathBuf,
    files: Arc<Mutex<Files>>,
}

impl LogCopier {
    /// `container_dir` is Docker's own for it, and `last_logged` is where an earlier shim stopped.
    pub fn new(
        container: &Container,
        container_dir: PathBuf,
        last_logged: Option<SystemTime>,
    ) -> Self {
        let dir = container_dir.join("local-logs");
        let files = Files::new(dir.clone(), last_logged);
        Self { container: container.clone(), dir, files: Arc::new(Mutex::new(files)) }
    }

    /// Fails if a started container's log is not where it should be, as its output would be lost.
    pub async fn check(&self) -> Result<()> {
        let what = format!("cannot read Docker's log in {}", self.dir.display());
        let found = tokio::fs::metadata(&self.dir).await;
        found.map(drop).map_err(|error| Error::caused_by(ErrorKind::Internal, what, error))
    }

    /// Copies output as it comes, and returns what `end` does.
    pub async fn follow_until<T>(&mut self, inotify: &Inotify, end: impl Future<Output = T>) -> T {
        if self.container.log_path().is_none() {
            return end.await;
        }
        let mut end = pin!(end);
        loop {
            // The watch is added before the read, so that a write between the two is not missed.
            let watch = inotify.next_write(&self.dir);
            while self.copy_batch(false).await {}
            let written = async {
                match watch {
                    Ok(watch) => drop(watch.await),
                    Err(_) => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                ended = &mut end => return ended,
                () = written => {}
                () = sleep(RECHECK) => {}
            }
        }
    }

    /// Copies the rest of an ended container's log, or stops at `deadline` and returns false.
    pub async fn finish(&mut self, deadline: Option<Instant>) -> bool {
        while self.container.log_path().is_some() && self.copy_batch(true).await {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return false;
            }
        }
        true
    }

    /// Returns whether there was anything to copy.
    async fn copy_batch(&mut self, ended: bool) -> bool {
        let files = self.files.clone();
        let read = tokio::task::spawn_blocking(move || lock(&files).read(ended)).await;
        let batch = read.unwrap_or_else(|panic| Err(panic.into())).unwrap_or_else(|error| {
            tracing::warn!(container = %self.container.id(), %error, "cannot read Docker's log");
            Vec::new()
        });
        let mut rest = &batch[..];
        let entries = std::iter::from_fn(|| entry::next(&mut rest, true));
        let records: Vec<_> = entries.map(|entry| entry.record()).collect();
        self.container.write_log_records(&records).await;
        !batch.is_empty()
    }
}

//! The consumer's end of one log.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{self, Poll, ready};

use cri_api::Result;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::record::LogRecord;

/// The lines of a log. Waiting for the next is cancel safe, and dropping the stream stops the reading.
///
/// An error is its last item. Besides those of the file and the runtime, it is `DataLoss` if the file
/// is not a container log or there is a [`Gap`](super::Gap), and `TooLarge` for a record of
/// over 16 MiB in the file.
#[must_use = "a stream does nothing until it is polled"]
pub struct LogStream {
    pub(super) batch: std::vec::IntoIter<LogRecord>,
    pub(super) batches: mpsc::Receiver<Result<Vec<LogRecord>>>,
    pub(super) skipped: Arc<AtomicU64>,
    pub(super) task: JoinHandle<()>,
}

impl LogStream {
    /// Every line that is ready, and at least one, or `None` at the end. It suits a consumer that
    /// writes and flushes once for many lines. Cancel safe.
    ///
    /// # Errors
    ///
    /// Those of the stream.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<LogRecord>>> {
        if self.batch.len() > 0 {
            return Ok(Some(std::mem::take(&mut self.batch).collect()));
        }
        self.batches.recv().await.transpose()
    }

    /// How many damaged records have been passed over so far.
    pub fn skipped(&self) -> u64 {
        self.skipped.load(Ordering::Relaxed)
    }
}

impl futures::Stream for LogStream {
    type Item = Result<LogRecord>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(record) = self.batch.next() {
                return Poll::Ready(Some(Ok(record)));
            }
            match ready!(self.batches.poll_recv(cx)?) {
                Some(batch) => self.batch = batch.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}

/// Leaves out the buffered lines, which may hold secrets.
impl std::fmt::Debug for LogStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LogStream").field("skipped", &self.skipped()).finish_non_exhaustive()
    }
}

impl Drop for LogStream {
    fn drop(&mut self) {
        self.task.abort();
    }
}

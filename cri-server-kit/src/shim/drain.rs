//! Reading a process's output to its end, without waiting for ever on children that hold the pipe.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::backend::Reader;

/// An idle container holds only the small buffer; a busy one soon reads a full pipe at a time.
const SMALLEST_READ: usize = 256;
const LARGEST_READ: usize = 256 * 1024;
/// How long in all to wait for output once the process has ended.
const LATE_WAIT: Duration = Duration::from_secs(2);
/// How much to read once it has ended: far more than any pipe or socket holds.
const LATE_BYTES: usize = 32 << 20;

pub(super) struct Drain<'a> {
    reader: Option<Reader>,
    ended: &'a CancellationToken,
    read_size: usize,
    late_wait: Duration,
    late_bytes: usize,
}

impl<'a> Drain<'a> {
    /// `ended` fires when the process has.
    pub(super) fn new(reader: Option<Reader>, ended: &'a CancellationToken) -> Self {
        let (late_wait, late_bytes) = (LATE_WAIT, LATE_BYTES);
        Self { reader, ended, read_size: SMALLEST_READ, late_wait, late_bytes }
    }

    pub(super) async fn next(&mut self) -> Option<Bytes> {
        let chunk = self.read().await.filter(|chunk| !chunk.is_empty());
        match &chunk {
            Some(chunk) => self.read_size = (chunk.len() * 2).clamp(SMALLEST_READ, LARGEST_READ),
            None => self.reader = None,
        }
        chunk
    }

    /// An error is an end too: a terminal reports its hang-up as one.
    async fn read(&mut self) -> Option<Bytes> {
        let reader = self.reader.as_mut()?;
        let mut chunk = Vec::with_capacity(self.read_size);
        if let Some(read) = self.ended.run_until_cancelled(reader.read_buf(&mut chunk)).await {
            return read.ok().map(|_| chunk.into());
        }
        // Only time spent waiting counts, so a slow disk cannot cost output that was written.
        let began = Instant::now();
        let read =
            Box::pin(timeout(self.late_wait, reader.read_buf(&mut chunk))).await.ok()?.ok()?;
        self.late_wait = self.late_wait.saturating_sub(began.elapsed());
        self.late_bytes = self.late_bytes.checked_sub(read)?;
        Some(chunk.into())
    }
}

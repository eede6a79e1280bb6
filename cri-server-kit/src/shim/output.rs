//! Reading a process's output to its end, without waiting for ever on children that hold the pipe.

use std::time::Duration;

use bytes::Bytes;
use cri_api::log::Stream;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::entry::Live;
use crate::backend::{Container, Reader};

/// The read buffer grows and shrinks between these sizes, so that an idle container holds little
/// memory and a busy one reads a full pipe at a time.
const SMALLEST_READ: usize = 256;
const LARGEST_READ: usize = 256 * 1024;
/// How long in all to wait for output once the process has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How much to read once it has ended: far more than any pipe or socket holds.
const MAX_DRAIN_BYTES: usize = 32 << 20;

/// Reads one output stream in chunks, and gives up on it soon after the process has exited.
pub(super) struct Drain<'a> {
    reader: Option<Reader>,
    ended: &'a CancellationToken,
    read_size: usize,
    time_left: Duration,
    bytes_left: usize,
}

impl<'a> Drain<'a> {
    /// `ended` is cancelled when the process has exited.
    pub(super) fn new(reader: Option<Reader>, ended: &'a CancellationToken) -> Self {
        let time_left = DRAIN_TIMEOUT;
        let bytes_left = MAX_DRAIN_BYTES;
        Self { reader, ended, read_size: SMALLEST_READ, time_left, bytes_left }
    }

    pub(super) async fn next(&mut self) -> Option<Bytes> {
        let chunk = self.read().await.filter(|chunk| !chunk.is_empty());
        match &chunk {
            Some(chunk) => self.read_size = (chunk.len() * 2).clamp(SMALLEST_READ, LARGEST_READ),
            None => self.reader = None,
        }
        chunk
    }

    /// A read error counts as the end of the output, because a terminal reports its hang-up as
    /// `EIO`.
    async fn read(&mut self) -> Option<Bytes> {
        let reader = self.reader.as_mut()?;
        let mut chunk = Vec::with_capacity(self.read_size);
        if let Some(read) = self.ended.run_until_cancelled(reader.read_buf(&mut chunk)).await {
            return read.ok().map(|_| chunk.into());
        }
        // Only time spent waiting in `read` counts against the timeout. Time spent writing the log
        // does not, so a slow disk loses no output.
        let began = Instant::now();
        let read =
            Box::pin(timeout(self.time_left, reader.read_buf(&mut chunk))).await.ok()?.ok()?;
        self.time_left = self.time_left.saturating_sub(began.elapsed());
        self.bytes_left = self.bytes_left.checked_sub(read)?;
        Some(chunk.into())
    }
}

/// Copies both streams to the log and to attached clients until they end or the shim is `closed`.
pub(super) async fn pump(
    container: &Container,
    live: &Live,
    [stdout, stderr]: [Option<Reader>; 2],
    ended: &CancellationToken,
    closed: &CancellationToken,
) {
    let Some(console) = &live.console else { return };
    let copy = |stream, reader| async move {
        let mut drain = Drain::new(reader, ended);
        while let Some(Some(chunk)) = closed.run_until_cancelled(drain.next()).await {
            container.0.log.begin_write(stream, None, chunk.clone()).await;
            console.listeners(stream).send(&chunk, ended).await;
        }
        // If the shim is closing, the streams are left open. Attached clients would take their end
        // for the container's exit.
        if !closed.is_cancelled() {
            console.listeners(stream).close();
        }
    };
    tokio::join!(copy(Stream::Stdout, stdout), copy(Stream::Stderr, stderr));
}

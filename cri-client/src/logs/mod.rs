//! Reading and following a container's log.
//!
//! CRI has no call for logs: the runtime writes a file and reports its path. So the reader must be
//! on the node, and able to read that file. Both CRI's format and Docker's JSON are understood.
//!
//! ```no_run
//! # async fn follow(cri: cri_client::Client) -> cri_client::Result<()> {
//! use futures::TryStreamExt;
//!
//! let mut lines = cri.logs("4f2a").tail(10).follow().await?;
//! while let Some(line) = lines.try_next().await? {
//!     println!("{}: {}", line.stream, line.text());
//! }
//! # Ok(()) }
//! ```

mod cursor;
mod decoder;
mod driver;
mod files;
mod format;
mod gzip;
mod inotify;
mod lines;
mod reader;
mod set;
mod source;
mod start;
mod tail;
mod watch;

use std::borrow::Cow;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{self, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
pub use cri_api::log::Stream;
use cri_api::{ContainerId, Result};
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub use self::cursor::{Cursor, Gap};
pub use self::set::{LogEvent, LogEvents, LogHandle, LogSet};
use crate::Client;
use crate::host::Host;

/// # Logs
impl Client {
    /// Reads a container's log. Chain the options, then await the result for a [`LogStream`].
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// use futures::TryStreamExt;
    ///
    /// let last_ten: Vec<_> = cri.logs("4f2a").tail(10).await?.try_collect().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such container or its file is missing, `FailedPrecondition` if it
    /// keeps no log, and `PermissionDenied` if this user may not read the file.
    pub fn logs(&self, id: impl Into<ContainerId>) -> Logs {
        Logs { origin: Origin::Container(self.clone(), id.into()), options: Options::default() }
    }

    /// Like [`Logs::from_file`], for a path that the runtime reported. It is looked up below the
    /// client's [`host_root`](crate::Builder::host_root).
    pub fn log_file(&self, path: impl Into<PathBuf>) -> Logs {
        Logs { origin: Origin::File(self.host().clone(), path.into()), options: Options::default() }
    }
}

/// A line of a container's output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct LogRecord {
    /// When the runtime read the start of it.
    #[cfg_attr(feature = "serde", serde(with = "cri_api::time::rfc3339"))]
    pub time: SystemTime,
    /// Where it came from.
    pub stream: Stream,
    /// The bytes without the newline, which need not be UTF-8.
    ///
    /// They share a buffer of up to 256 KiB with their neighbours. Copy them to keep a few for long.
    #[cfg_attr(feature = "serde", serde(with = "format::content"))]
    pub content: Bytes,
    /// Whether no newline follows: the line is over a limit, or the output ended without one.
    pub partial: bool,
    /// The place just after it, from which [`Logs::after`] goes on.
    pub cursor: Cursor,
}

impl LogRecord {
    /// The content as text, with U+FFFD for what is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.content)
    }

    /// Appends the bytes as the container wrote them, newline included.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.content);
        if !self.partial {
            out.push(b'\n');
        }
    }
}

#[derive(Clone, Debug)]
enum Origin {
    Container(Client, ContainerId),
    File(Host, PathBuf),
}

#[derive(Clone, Copy, Debug)]
struct Options {
    after: Option<Cursor>,
    tail: Option<u64>,
    since: Option<SystemTime>,
    limit_bytes: Option<u64>,
    only: Option<Stream>,
    max_line_size: usize,
    follow: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            after: None,
            tail: None,
            since: None,
            limit_bytes: None,
            only: None,
            max_line_size: 1 << 20,
            follow: false,
        }
    }
}

impl Options {
    fn wants(&self, stream: Stream) -> bool {
        self.only.is_none_or(|only| only == stream)
    }
}

/// What to read of a log. Made by [`Client::logs`] or [`Logs::from_file`].
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct Logs {
    origin: Origin,
    options: Options,
}

impl Logs {
    /// Reads a log file with no runtime. Following it goes on until the stream is dropped.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // The working directory may change while the file is followed.
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { origin: Origin::File(Host::default(), path), options: Options::default() }
    }

    /// Starts just after the line that had this [cursor](LogRecord::cursor), and delivers every later
    /// line once, through rotated files. Compressed ones need the feature `gzip`. It overrides
    /// [`tail`](Self::tail). [`Cursor::START`] reads all the files that are left.
    ///
    /// If the cursor's file is gone, the stream's one item is a `DataLoss` error. Its [`Gap`] says
    /// what is lost, and has the cursor from which to go on.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client, stored: &str) -> cri_client::Result<()> {
    /// use cri_client::logs::Gap;
    ///
    /// let mut cursor = stored.parse()?;
    /// let mut lines = cri.logs("4f2a").after(cursor).follow().await?;
    /// while let Some(batch) = lines.next_batch().await.transpose() {
    ///     match batch {
    ///         Ok(batch) => batch.iter().for_each(|line| cursor = line.cursor), // and ship them
    ///         Err(error) => {
    ///             let Some(gap) = Gap::of(&error) else { return Err(error) };
    ///             eprintln!("{gap}");
    ///             lines = cri.logs("4f2a").after(gap.cursor).follow().await?;
    ///         }
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn after(mut self, cursor: Cursor) -> Self {
        self.options.after = Some(cursor);
        self
    }

    /// Starts at the last so many lines of the current file, found by reading it backwards.
    pub fn tail(mut self, lines: u64) -> Self {
        self.options.tail = Some(lines);
        self
    }

    /// Leaves out lines older than this. It applies after [`tail`](Self::tail).
    pub fn since(mut self, time: SystemTime) -> Self {
        self.options.since = Some(time);
        self
    }

    /// Ends after so many bytes of content and newlines, in the middle of a line if need be.
    pub fn limit_bytes(mut self, bytes: u64) -> Self {
        self.options.limit_bytes = Some(bytes);
        self
    }

    /// Reads one stream. The other's lines count towards nothing.
    pub fn only(mut self, stream: Stream) -> Self {
        self.options.only = Some(stream);
        self
    }

    /// The size up to which the pieces of a long line are joined. The default is 1 MiB.
    ///
    /// A longer line comes as several [partial](LogRecord::partial) records. With zero, every piece
    /// comes as soon as it is in the file.
    pub fn max_line_size(mut self, bytes: usize) -> Self {
        self.options.max_line_size = bytes;
        self
    }

    /// Waits for more at the end of the file, through rotations and restarts of the runtime, until
    /// the container has exited or is removed and its last line is delivered.
    pub fn follow(mut self) -> Self {
        self.options.follow = true;
        self
    }
}

impl IntoFuture for Logs {
    type Output = Result<LogStream>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(driver::start(self.origin, self.options))
    }
}

/// The lines of a log. Waiting for the next is cancel safe, and dropping the stream stops the reading.
///
/// An error is its last item. Besides those of the file and the runtime, it is `DataLoss` if the file
/// is not a container log or there is a [`Gap`], and `TooLarge` for a record of
/// over 16 MiB in the file.
#[must_use = "a stream does nothing until it is polled"]
pub struct LogStream {
    batch: std::vec::IntoIter<LogRecord>,
    batches: mpsc::Receiver<Result<Vec<LogRecord>>>,
    skipped: Arc<AtomicU64>,
    task: JoinHandle<()>,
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

/// Leaves out the lines that are waiting.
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

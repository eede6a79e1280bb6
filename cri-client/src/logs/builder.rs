//! Choosing what to read of a log.

use std::path::PathBuf;
use std::time::SystemTime;

use cri_api::log::Stream;
use cri_api::{ContainerId, Result};
use futures::future::BoxFuture;

use super::cursor::Cursor;
use super::driver;
use super::options::{Options, Origin};
use super::stream::LogStream;
use crate::client::Client;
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

/// What to read of a log. Made by [`Client::logs`] or [`Logs::from_file`].
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct Logs {
    pub(super) origin: Origin,
    pub(super) options: Options,
}

impl Logs {
    /// Reads a log file with no runtime. Following it goes on until the stream is dropped.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // The working directory may change while the file is followed.
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { origin: Origin::File(Host::default(), path), options: Options::default() }
    }

    /// Starts just after the line that had this [cursor](super::LogRecord::cursor), and delivers every later
    /// line once, through rotated files. Compressed ones need the feature `gzip`. It overrides
    /// [`tail`](Self::tail). [`Cursor::START`] reads all the files that are left.
    ///
    /// If the cursor's file is gone, the stream's one item is a `DataLoss` error. Its [`Gap`](super::Gap) says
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
    /// A longer line comes as several [partial](super::LogRecord::partial) records. With zero, every piece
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

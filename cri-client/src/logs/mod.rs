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

mod builder;
mod cursor;
mod decoder;
mod driver;
mod files;
mod format;
mod gzip;
mod inotify;
mod lines;
mod options;
mod reader;
mod record;
mod set;
mod source;
mod start;
mod stream;
mod tail;
mod watch;

pub use cri_api::log::Stream;

pub use self::builder::Logs;
pub use self::cursor::{Cursor, Gap};
pub use self::record::LogRecord;
pub use self::set::{LogEvent, LogEvents, LogHandle, LogSet};
pub use self::stream::LogStream;

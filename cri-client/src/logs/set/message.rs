//! What goes to a set's task, and what comes back.

use cri_api::{Error, Result};

use crate::logs::builder::Logs;
use crate::logs::cursor::{Cursor, Gap};
use crate::logs::record::LogRecord;

pub(super) enum Command<T> {
    Add(u64, T, Box<Logs>),
    Finish(u64),
}

/// What happened to one log of a [`LogSet`](crate::logs::LogSet).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LogEvent {
    /// Its file is open, and reading starts here. A log that starts with a gap has that instead.
    Opened(Cursor),
    /// Its next lines, at least one.
    Lines(Vec<LogRecord>),
    /// Lines are gone. Reading goes on after them.
    Gap(Gap),
    /// A followed log cannot be read for now. It is tried again every second, and this is not
    /// repeated until it has worked.
    Stalled(Error),
    /// Its last event. The errors are those of a [`LogStream`](crate::logs::LogStream).
    Ended(Result<()>),
}

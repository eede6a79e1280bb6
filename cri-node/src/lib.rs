#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod index;
mod logs;

pub use cri_client::logs::LogEvent;
pub use index::{Owner, ProcessIndex, ProcessIndexBuilder};
pub use logs::{Checkpoint, LogSource, NodeLogs, NodeLogsBuilder};
pub use {cri_client, pleg};

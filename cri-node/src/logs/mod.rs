//! The logs of a whole node.

mod builder;
mod checkpoint;
mod reader;
mod source;
mod tracker;

pub use self::builder::NodeLogsBuilder;
pub use self::checkpoint::Checkpoint;
pub use self::reader::NodeLogs;
pub use self::source::LogSource;

#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod backoff;
mod builder;
mod driver;
mod handle;
mod handler;
mod machine;
mod manager;
mod source;
mod status;
mod step;

pub use backoff::Backoff;
pub use builder::{ShutdownError, SyncLoop};
pub use handle::{Handle, Stopped};
pub use handler::{Cause, Handler, Key, Outcome, Reason};
pub use manager::{Manager, Stop};
pub use source::{Feed, Update};
pub use status::{Component, ComponentKind, Phase, Worker};
pub use step::{Admission, Ending, Grace, Step};

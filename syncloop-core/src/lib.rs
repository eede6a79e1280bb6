#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod backoff;
mod builder;
mod desired;
mod driver;
mod grace;
mod handle;
mod handler;
mod machine;
mod manager;
mod outcome;
mod source;
mod status;

pub use backoff::Backoff;
pub use builder::{ShutdownError, SyncLoop};
pub use desired::Key;
pub use grace::Grace;
pub use handle::{Handle, Stopped};
pub use handler::{Admission, Ending, Handler, Step};
pub use manager::{Manager, Stop};
pub use outcome::{Cause, Outcome, Reason};
pub use source::{Feed, Update};
pub use status::{Component, ComponentKind, Phase, Worker};

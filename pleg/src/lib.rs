#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod cache;
mod clock;
mod driver;
mod engine;
mod event;
mod fanout;
mod handle;
mod health;
mod limits;
mod observe;
mod options;
#[cfg(feature = "serde")]
mod serde_with;
mod stats;
mod status;
mod subscription;

pub use cache::Cache;
pub use cri_api;
pub use event::{Event, EventKind, Lagged, Subject, Update};
pub use handle::{Builder, Pleg};
pub use health::{Health, HealthWatch, Reachability, StalePod};
pub use options::Options;
pub use stats::Stats;
pub use status::{Container, Exit, Pod, PodStatus, Sandbox};
pub use subscription::{PodUids, Subscription};

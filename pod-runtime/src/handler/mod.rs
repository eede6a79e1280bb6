//! The pod worker: what `syncloop-core` calls for each pod. When it calls is the loop's business.

mod cleanup;
mod history;
mod next;
mod worker;

pub(crate) use cleanup::Cleanup;
pub(crate) use history::History;
pub use worker::{PodHandler, WorkerState};

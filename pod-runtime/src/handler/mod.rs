//! The pod worker: the `Handler` that `syncloop-core` calls for each pod.

mod cleanup;
mod history;
mod next;
mod worker;

pub(crate) use cleanup::Cleanup;
pub(crate) use history::History;
pub use worker::{PodHandler, WorkerState};

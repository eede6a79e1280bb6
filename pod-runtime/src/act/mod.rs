//! The act step: carries a plan out in the runtime.

mod actor;
mod retries;
mod start;
mod stop;

pub(crate) use actor::{Actor, Attempts, Progress};
pub(crate) use start::Starter;
pub(crate) use stop::{Stopper, recorded_grace, remove_from_runtime};

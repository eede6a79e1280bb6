//! Jobs that take several calls.

mod cgroup_parent;
mod process;
pub(crate) mod pull;
pub(crate) mod run;
pub(crate) mod wait;

//! Resource stats from cgroup v1 and v2, as CRI messages.
//!
//! ```no_run
//! # fn example() -> cri_api::Result<()> {
//! use cri_server_kit::cgroup::Hierarchy;
//!
//! let cgroup = Hierarchy::detect().cgroup("kubepods-pod1.slice:my-shim:4f2a")?;
//! println!("working set: {}", cgroup.memory()?.working_set_bytes().value);
//! # Ok(())
//! # }
//! ```
//!
//! Everything here reads small kernel files and blocks while it does: read many cgroups inside one
//! `spawn_blocking`.

mod hierarchy;
mod members;
mod oom;
mod stats;
#[cfg(test)]
mod tests;

pub use self::hierarchy::{Cgroup, Hierarchy, expand};
pub use self::oom::lowest_oom_score_adj;
pub use self::stats::Throttling;

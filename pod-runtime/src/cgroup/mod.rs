//! The `kubepods` tree and the sets of CPUs in it, which several managers need to know.

mod cpu_set;
mod files;
mod limits;
mod systemd;
mod tree;

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

pub use cpu_set::{CpuSet, ParseCpuSetError};
pub(crate) use limits::{Limits, MAX_SHARES, NO_LIMIT, Quota, shares};
pub(crate) use tree::Tree;

use crate::util::lock;

/// The CPUs that containers have to themselves, by pod UID and container name.
pub(crate) type Assignments = BTreeMap<String, BTreeMap<String, CpuSet>>;

/// The cgroups and CPUs that the managers have given to pods.
#[derive(Default)]
pub(crate) struct Placement {
    /// Empty if pods have no cgroups of their own.
    pub tree: OnceLock<Tree>,
    /// The CPUs that can be given out. Empty without the static policy.
    pub assignable_cpus: OnceLock<CpuSet>,
    pub exclusive_cpus: Mutex<Assignments>,
}

impl Placement {
    pub(crate) fn exclusive_cpus(&self, uid: &str, container: &str) -> Option<CpuSet> {
        lock(&self.exclusive_cpus).get(uid)?.get(container).cloned()
    }

    pub(crate) fn has_exclusive_cpus(&self, uid: &str) -> bool {
        lock(&self.exclusive_cpus).contains_key(uid)
    }
}

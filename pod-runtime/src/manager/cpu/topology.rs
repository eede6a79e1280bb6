//! How the CPUs are grouped, and which to pick so that a container's are close together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cgroup::CpuSet;

#[derive(Debug)]
pub(super) struct Topology {
    pub all: CpuSet,
    /// The CPUs that share a socket and a NUMA node.
    domains: Vec<CpuSet>,
    /// The hardware threads of each core.
    cores: Vec<CpuSet>,
}

impl Topology {
    /// Reads it from `/sys/devices/system`, which is at `system`. This blocks.
    pub(super) fn read(system: &Path) -> Result<Self> {
        let text = |file: &str| {
            fs::read_to_string(system.join(file)).with_context(|| format!("cannot read {file}"))
        };
        let list = |file: &str| anyhow::Ok(text(file)?.parse::<CpuSet>()?);
        let all = list("cpu/online")?;
        // A kernel without NUMA has no nodes.
        let nodes = list("node/online").unwrap_or_default();
        let nodes = nodes.iter().map(|node| list(&format!("node/node{node}/cpulist")));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        let mut cores = BTreeSet::new();
        for cpu in all.iter() {
            let socket = text(&format!("cpu/cpu{cpu}/topology/physical_package_id"))?;
            let node = nodes.iter().position(|cpus| cpus.iter().any(|it| it == cpu));
            domains.entry((node, socket)).or_default().push(cpu);
            cores.insert(&list(&format!("cpu/cpu{cpu}/topology/thread_siblings_list"))? & &all);
        }
        let domains = domains.into_values().map(CpuSet::from_iter).collect();
        Ok(Self { all, domains, cores: cores.into_iter().collect() })
    }

    pub(super) fn threads_per_core(&self) -> usize {
        self.cores.iter().map(CpuSet::len).max().unwrap_or(1)
    }

    /// Those of `cpus` whose core has no CPU outside it.
    pub(super) fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        self.cores.iter().filter(|core| core.is_subset(cpus)).flat_map(CpuSet::iter).collect()
    }

    /// The kubelet's `takeByTopologyNUMAPacked`: whole domains, then whole cores, then single CPUs.
    /// Each is taken from the fullest place that fits, which keeps whole cores and domains free.
    pub(super) fn take(&self, free: &CpuSet, count: usize) -> Option<CpuSet> {
        let mut taken = CpuSet::default();
        while taken.len() < count {
            let free = &(free - &taken);
            let wanted = count - taken.len();
            let free_around = |groups: &[CpuSet], part: &CpuSet| {
                groups.iter().find(|group| part.is_subset(group)).map(|group| (group & free).len())
            };
            let best = |parts: &[CpuSet]| {
                let fitting = parts.iter().filter(|it| it.len() <= wanted && it.is_subset(free));
                let rank = |part: &&CpuSet| {
                    (free_around(&self.domains, part), free_around(&self.cores, part))
                };
                fitting.min_by_key(rank).cloned()
            };
            let singles = || Vec::from_iter(free.iter().map(|cpu| CpuSet::from_iter([cpu])));
            let part =
                best(&self.domains).or_else(|| best(&self.cores)).or_else(|| best(&singles()))?;
            taken = &taken | &part;
        }
        Some(taken)
    }

    /// Two sockets of three cores, whose threads are `N` and `N + 6`.
    #[cfg(test)]
    pub(super) fn dual_socket() -> Self {
        let system = tempfile::tempdir().unwrap();
        let write = |file: String, text: String| {
            let path = system.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text + "\n").unwrap();
        };
        write("cpu/online".into(), "0-11".into());
        for cpu in 0..12 {
            let core = cpu % 6;
            write(format!("cpu/cpu{cpu}/topology/physical_package_id"), (core / 3).to_string());
            write(
                format!("cpu/cpu{cpu}/topology/thread_siblings_list"),
                format!("{core},{}", core + 6),
            );
        }
        Self::read(system.path()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_sockets_and_cores_come_first() {
        let topology = Topology::dual_socket();
        for (free, count, expected) in [
            ("0-11", 1, Some("0")),
            ("0-11", 2, Some("0,6")),
            ("1-11", 1, Some("6")),
            ("1-11", 2, Some("1,7")),
            ("1-11", 3, Some("1,6-7")),
            ("1-11", 6, Some("3-5,9-11")),
            ("1-11", 8, Some("1,3-5,7,9-11")),
            ("2-5,8-11", 4, Some("2-3,8-9")),
            ("0,4", 2, Some("0,4")),
            ("0,4", 3, None),
        ] {
            let taken = topology.take(&free.parse().unwrap(), count).map(String::from);
            assert_eq!(taken.as_deref(), expected, "{count} of {free}");
        }
    }
}

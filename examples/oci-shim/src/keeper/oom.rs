//! Finds out whether the OOM killer killed a process in a container.
//!
//! The container's own `oom_kill` counter says so, but systemd may remove the empty scope before it
//! is read. On cgroup v2 the pod's counter includes the kills of removed cgroups. The container's
//! count is then the pod's, less the kills in the pod's other containers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use examples_common::lock;
use weak_table::WeakValueHashMap;

pub struct OomCounters {
    hierarchy: Hierarchy,
    pods: Mutex<WeakValueHashMap<PathBuf, Weak<Mutex<PodKills>>>>,
}

/// The kills in a pod's cgroup that are known not to be those of a running container.
struct PodKills {
    pod: Cgroup,
    /// Kills in cgroups that have been removed.
    removed: u64,
    /// Containers that have ended, and whose cgroup may still exist.
    ended: Vec<(Cgroup, u64)>,
}

pub struct OomWatch(Option<(Cgroup, Arc<Mutex<PodKills>>)>);

impl OomCounters {
    pub fn new(hierarchy: Hierarchy) -> Self {
        Self { hierarchy, pods: Mutex::default() }
    }

    /// Call it before the container starts.
    pub fn watch(&self, cgroup: &str) -> OomWatch {
        let Ok(cgroup) = self.hierarchy.cgroup(cgroup) else { return OomWatch(None) };
        let Some(pod) = cgroup.parent() else { return OomWatch(None) };
        let mut pods = lock(&self.pods);
        let kills = pods.entry(pod.path().to_owned()).or_insert_with(|| {
            let mut kills = PodKills { pod: pod.clone(), removed: 0, ended: Vec::new() };
            kills.removed = kills.unexplained();
            Arc::new(Mutex::new(kills))
        });
        OomWatch(Some((cgroup, kills)))
    }
}

impl OomWatch {
    /// Call it once the container has ended.
    pub fn oom_killed(self) -> bool {
        let Some((cgroup, pod)) = self.0 else { return false };
        let mut pod = lock(&pod);
        let kills = cgroup.oom_kills().unwrap_or_else(|_| pod.unexplained());
        if kills > 0 {
            pod.ended.push((cgroup, kills));
        }
        kills > 0
    }
}

impl PodKills {
    /// The kills that neither an existing cgroup nor an ended container accounts for.
    fn unexplained(&mut self) -> u64 {
        let total = self.pod.oom_kills().unwrap_or(0);
        if total == 0 {
            return 0;
        }
        let counted = |child: Cgroup| Some((child.path().to_owned(), child.oom_kills().ok()?));
        let existing: HashMap<_, _> = self.pod.children().into_iter().filter_map(counted).collect();
        let gone = self.ended.extract_if(.., |(cgroup, _)| !existing.contains_key(cgroup.path()));
        self.removed += gone.map(|(_, kills)| kills).sum::<u64>();
        total.saturating_sub(self.removed + existing.values().sum::<u64>())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_kill_is_attributed_to_the_right_container_after_systemd_has_removed_its_scope() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        let pod = root.path().join("pod.slice");
        let count = |name: &str, kills: u32| {
            fs::create_dir_all(pod.join(name)).unwrap();
            fs::write(pod.join(name).join("memory.events"), format!("oom_kill {kills}\n")).unwrap()
        };
        count("", 4);
        let counters = OomCounters::new(Hierarchy::at(root.path()));
        let [early, hog, bystander, late_bystander, second_hog] =
            ["a", "b", "c", "d", "e"].map(|id| counters.watch(&format!("pod.slice:shim:{id}")));
        assert!(!early.oom_killed(), "the pod's earlier kills are not this container's");

        count("", 5);
        count("shim-b.scope", 1);
        assert!(hog.oom_killed());
        assert!(!bystander.oom_killed());
        fs::remove_dir_all(pod.join("shim-b.scope")).unwrap();
        assert!(!late_bystander.oom_killed());
        count("", 6);
        assert!(second_hog.oom_killed());
    }
}

//! Makes, sets and removes cgroups in the cgroup file system. Everything here blocks.
//!
//! The tree is made of cgroups that hold no process, which the cgroup crates do not serve.
//! `libcgroups` 0.8 makes a cgroup only when it adds a process. `cgroups-rs` 0.5 starts no systemd
//! slice without one, and drops the error when a controller cannot be enabled.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cri_server_kit::cgroup::Hierarchy;

use super::limits::{Limits, NO_LIMIT, Quota, spell};

/// The v1 controllers that pods are limited or measured by. Runtimes add the others.
const V1_CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "hugetlb", "memory", "pids"];
/// v1 shows "no limit" as a number just under 2^63.
const V1_UNLIMITED: i64 = 1 << 62;

#[derive(Clone, Debug)]
pub(super) struct Files {
    mount: PathBuf,
    pub unified: bool,
}

impl Files {
    pub(super) fn at(mount: &Path) -> Self {
        Self { mount: mount.into(), unified: Hierarchy::at(mount).is_unified() }
    }

    pub(super) fn hierarchy(&self) -> Hierarchy {
        Hierarchy::at(&self.mount)
    }

    /// On v1, each controller has its own tree, and names its files after itself.
    pub(super) fn file(&self, cgroup: &str, name: &str) -> PathBuf {
        self.dir(name.split('.').next().unwrap_or(name), cgroup).join(name)
    }

    fn dir(&self, controller: &str, cgroup: &str) -> PathBuf {
        let controller = if self.unified { "" } else { controller };
        self.mount.join(controller).join(cgroup.trim_start_matches('/'))
    }

    pub(super) fn exists(&self, cgroup: &str) -> bool {
        self.dir("memory", cgroup).exists()
    }

    pub(super) fn create(&self, cgroup: &str) -> Result<()> {
        let make = |dir: PathBuf| {
            fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))
        };
        if !self.unified {
            let mounted = V1_CONTROLLERS.iter().filter(|name| self.mount.join(name).exists());
            return mounted.map(|name| self.dir(name, cgroup)).try_for_each(make);
        }
        make(self.dir("", cgroup))?;
        // A cgroup has a controller only if each one above passes it down.
        let above = Vec::from_iter(Path::new(cgroup.trim_start_matches('/')).ancestors().skip(1));
        for dir in above.into_iter().rev().map(|path| self.mount.join(path)) {
            let offered = fs::read_to_string(dir.join("cgroup.controllers"))?;
            let used = |name: &&str| *name == "cpuset" || V1_CONTROLLERS.contains(name);
            let names = offered.split_whitespace().filter(used).map(|name| format!("+{name} "));
            write(&dir.join("cgroup.subtree_control"), &String::from_iter(names))?;
        }
        Ok(())
    }

    pub(super) fn set(&self, cgroup: &str, limits: &Limits) -> Result<()> {
        for (name, value) in self.settings(limits) {
            let file = self.file(cgroup, &name);
            // Kernels are built without some controllers, as without `hugetlb`.
            if file.exists() {
                write(&file, &value)?;
            }
        }
        Ok(())
    }

    /// The CPU quota and the memory limit that are in force.
    pub(super) fn limits(&self, cgroup: &str) -> Limits {
        let read = |v1, v2| {
            let name = if self.unified { v2 } else { v1 };
            let text = fs::read_to_string(self.file(cgroup, name)).ok()?;
            let limit = text.split_whitespace().next()?.parse().ok();
            Some(limit.filter(|limit| *limit < V1_UNLIMITED).unwrap_or(NO_LIMIT))
        };
        Limits {
            cpu_quota: read("cpu.cfs_quota_us", "cpu.max")
                .map(|micros| Quota { micros, period: 0 }),
            memory: read("memory.limit_in_bytes", "memory.max"),
            ..Limits::default()
        }
    }

    /// Removes a cgroup with those below it. The kernel refuses while a process is in one.
    pub(super) fn remove(&self, cgroup: &str) -> Result<()> {
        let trees = match self.unified {
            true => vec![self.mount.clone()],
            false => subdirectories(&self.mount),
        };
        let top = |tree: PathBuf| tree.join(cgroup.trim_start_matches('/'));
        let mut dirs = Vec::from_iter(trees.into_iter().map(top));
        // Iterates and does not recurse, because a container can nest cgroups deeply enough to
        // overflow the stack.
        let mut next = 0;
        while let Some(dir) = dirs.get(next) {
            let below = subdirectories(dir);
            dirs.extend(below);
            next += 1;
        }
        dirs.iter().rev().try_for_each(|dir| match fs::remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", dir.display())),
        })
    }

    fn settings(&self, limits: &Limits) -> Vec<(String, String)> {
        let mut files = Vec::new();
        let mut add = |name: &str, value: Option<String>| {
            files.extend(value.map(|value| (name.to_owned(), value)));
        };
        let quota = limits.cpu_quota;
        if self.unified {
            add("cpu.weight", limits.cpu_weight().map(|weight| weight.to_string()));
            add("cpu.max", quota.map(|it| format!("{} {}", spell(it.micros, "max"), it.period)));
            add("memory.max", limits.memory.map(|bytes| spell(bytes, "max")));
        } else {
            add("cpu.shares", limits.cpu_shares.map(|shares| shares.to_string()));
            add("cpu.cfs_period_us", quota.map(|it| it.period.to_string()));
            add("cpu.cfs_quota_us", quota.map(|it| it.micros.to_string()));
            add("memory.limit_in_bytes", limits.memory.map(|bytes| bytes.to_string()));
        }
        add("pids.max", limits.pids.map(|count| spell(count, "max")));
        let suffix = if self.unified { "max" } else { "limit_in_bytes" };
        for (size, bytes) in &limits.huge_pages {
            add(&format!("hugetlb.{size}.{suffix}"), Some(bytes.to_string()));
            add(&format!("hugetlb.{size}.rsvd.{suffix}"), Some(bytes.to_string()));
        }
        files
    }
}

fn write(path: &Path, value: &str) -> Result<()> {
    let file = fs::OpenOptions::new().write(true).truncate(true).open(path);
    let written = file.and_then(|mut file| file.write_all(value.as_bytes()));
    written.with_context(|| format!("cannot write {value:?} to {}", path.display()))
}

fn subdirectories(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.map(|entry| entry.path()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_has_its_own_files() {
        let limits = Limits {
            cpu_shares: Some(1024),
            cpu_quota: Some(Quota { micros: NO_LIMIT, period: 100_000 }),
            memory: Some(4096),
            pids: Some(9),
            huge_pages: vec![("2MB".into(), 0)],
        };
        let settings = |unified| {
            let settings = Files { mount: "/".into(), unified }.settings(&limits).into_iter();
            Vec::from_iter(settings.map(|(name, value)| format!("{name}={value}"))).join(", ")
        };
        assert_eq!(
            settings(false),
            "cpu.shares=1024, cpu.cfs_period_us=100000, cpu.cfs_quota_us=-1, \
             memory.limit_in_bytes=4096, pids.max=9, hugetlb.2MB.limit_in_bytes=0, \
             hugetlb.2MB.rsvd.limit_in_bytes=0"
        );
        assert_eq!(
            settings(true),
            "cpu.weight=39, cpu.max=max 100000, memory.max=4096, pids.max=9, hugetlb.2MB.max=0, \
             hugetlb.2MB.rsvd.max=0"
        );
    }

    #[test]
    fn removal_covers_every_v1_tree_and_spares_the_neighbours() {
        let mount = tempfile::tempdir().unwrap();
        for dir in ["memory/k/pod1/c/nested", "freezer/k/pod1", "freezer/k/pod2", "pids"] {
            fs::create_dir_all(mount.path().join(dir)).unwrap();
        }
        Files::at(mount.path()).remove("/k/pod1").unwrap();
        let exists = |dir| mount.path().join(dir).exists();
        assert_eq!(
            ["memory/k/pod1", "freezer/k/pod1", "freezer/k/pod2"].map(exists),
            [false, false, true]
        );
    }
}

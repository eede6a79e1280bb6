//! A cgroup for processes that the backend starts itself, such as a hypervisor.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use cri_api::{Error, ErrorKind, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::hierarchy::{Cgroup, read};

/// The v1 hierarchies that limit or account for a pod, and those by which systemd tracks a service.
const V1_HIERARCHIES: [&str; 7] =
    ["memory", "cpu", "cpuacct", "blkio", "pids", "systemd", "unified"];
const KILL_POLL: Duration = Duration::from_millis(5);

impl Cgroup {
    /// Moves a process into the cgroup, which is made if need be. It sets no limits, so those of
    /// the cgroups above apply. It writes to the file system under either cgroup driver.
    ///
    /// # Errors
    ///
    /// If the cgroup cannot be made, or the process is gone.
    pub fn add_process(&self, pid: u32) -> Result<()> {
        self.dirs().into_iter().try_for_each(|dir| {
            let added = fs::create_dir_all(&dir)
                .and_then(|()| fs::write(dir.join("cgroup.procs"), pid.to_string()));
            added.map_err(|error| self.cannot("add a process to", error))
        })
    }

    /// The processes that are directly in the cgroup. There are none if it does not exist.
    ///
    /// # Errors
    ///
    /// If the list cannot be read.
    pub fn process_ids(&self) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for dir in self.dirs() {
            match read(&dir.join("cgroup.procs")) {
                Err(error) if error.is_not_found() => {}
                list => ids.extend(list?.lines().filter_map(|id| id.parse::<u32>().ok())),
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Kills the processes that are directly in the cgroup, waits for their end, and removes it.
    /// It need not exist.
    ///
    /// # Errors
    ///
    /// If it is still in use after `timeout`.
    pub fn kill_and_remove(&self, timeout: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            for pid in self.process_ids()?.iter().filter_map(|id| Pid::from_raw(id.cast_signed())) {
                // It fails if the process has ended since. Any other failure shows as a busy cgroup.
                let _ = kill_process(pid, Signal::KILL);
            }
            let mut failures = self.dirs().into_iter().filter_map(|dir| fs::remove_dir(dir).err());
            match failures.find(|error| error.kind() != io::ErrorKind::NotFound) {
                None => return Ok(()),
                Some(error) if began.elapsed() > timeout => {
                    return Err(self.cannot("remove", error));
                }
                Some(_) => std::thread::sleep(KILL_POLL),
            }
        }
    }

    /// Its directory in each hierarchy.
    fn dirs(&self) -> Vec<PathBuf> {
        let names: &[&str] = if self.hierarchy.unified { &[""] } else { &V1_HIERARCHIES };
        let roots = names.iter().map(|name| self.hierarchy.root.join(name));
        let below = self.path.strip_prefix("/").unwrap_or(&self.path);
        roots.filter(|root| root.is_dir()).map(|root| root.join(below)).collect()
    }

    fn cannot(&self, verb: &str, error: io::Error) -> Error {
        let what = format!("cannot {verb} the cgroup {}", self.path.display());
        Error::caused_by(ErrorKind::Internal, what, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::Hierarchy;

    #[test]
    fn a_process_is_added_to_each_hierarchy_that_is_mounted() {
        for (mounted, expected) in [
            (["memory", "cpuset"], "memory/pod/vm/cgroup.procs"),
            (["cgroup.controllers", "memory"], "pod/vm/cgroup.procs"),
        ] {
            let root = tempfile::tempdir().unwrap();
            mounted.iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
            let cgroup = Hierarchy::at(root.path()).cgroup("/pod/vm").unwrap();
            assert_eq!(cgroup.process_ids().unwrap(), [0; 0]);
            cgroup.kill_and_remove(Duration::ZERO).unwrap();

            cgroup.add_process(42).unwrap();
            assert_eq!(fs::read_to_string(root.path().join(expected)).unwrap(), "42");
            assert_eq!(cgroup.dirs().len(), 1);
            assert_eq!(cgroup.process_ids().unwrap(), [42]);
        }
    }
}

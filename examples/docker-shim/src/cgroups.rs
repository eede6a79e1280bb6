//! Finding a container's cgroup, and learning from it whether the OOM killer struck.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cri_api::{Error, Result};
use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::net::unix::pipe::Receiver;
use tokio_util::task::AbortOnDropHandle;

/// How often the OOM counter is read during a start. Docker takes far longer to remove a cgroup,
/// since it goes through containerd and runc.
const POLL: Duration = Duration::from_millis(2);

/// The cgroup that Docker made for a container: the ancestor of the process's cgroup that is named
/// after `docker_id`. The process may have moved to a child cgroup, as systemd does, or the pid may
/// have been reused.
pub fn of_container(hierarchy: &Hierarchy, pid: u32, docker_id: &str) -> Result<Cgroup> {
    named_after(hierarchy.of_process(pid)?, docker_id)
}

fn named_after(member_of: Cgroup, docker_id: &str) -> Result<Cgroup> {
    let is_named = |cgroup: &Cgroup| {
        cgroup.path().file_name().is_some_and(|name| name.to_string_lossy().contains(docker_id))
    };
    let own = std::iter::successors(Some(member_of), Cgroup::parent).filter(is_named).last();
    own.ok_or_else(|| Error::not_found("the process is not in the container's cgroup"))
}

/// Reads a cgroup's OOM kill counter between a container's exit and the removal of the cgroup.
/// Docker's `OOMKilled` alone is not enough: it misses a kill that comes before Docker has
/// subscribed to OOM events, and one whose event arrives after the exit.
pub struct OomWatch {
    counter: Arc<Counter>,
    task: AbortOnDropHandle<()>,
}

struct Counter {
    cgroup: Cgroup,
    killed: AtomicBool,
}

impl Counter {
    /// The kernel answers from memory, so this does not hold up the executor.
    fn read(&self) {
        if self.cgroup.oom_kills().is_ok_and(|kills| kills > 0) {
            self.killed.store(true, Ordering::Relaxed);
        }
    }
}

impl OomWatch {
    /// Polls, because a container can start and end before Docker has told its pid.
    pub fn starting(cgroup: Cgroup) -> Self {
        let counter = Arc::new(Counter { cgroup, killed: AtomicBool::new(false) });
        let polled = counter.clone();
        let task = tokio::spawn(async move {
            loop {
                polled.read();
                tokio::time::sleep(POLL).await;
            }
        });
        Self { counter, task: AbortOnDropHandle::new(task) }
    }

    /// Stops polling, and reads once more when the process ends.
    pub fn until_exit(mut self, pid: Option<u32>) -> Self {
        let process = pid.and_then(open_process);
        let counter = self.counter.clone();
        self.task = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(process) = process {
                let _ = process.readable().await;
                counter.read();
            }
        }));
        self.counter.read();
        self
    }

    pub fn killed(&self) -> bool {
        self.counter.killed.load(Ordering::Relaxed)
    }
}

/// Opens a pidfd, which becomes readable when the process exits. It is wrapped in tokio's pipe
/// type, which can wait on any descriptor.
fn open_process(pid: u32) -> Option<Receiver> {
    let fd = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    Receiver::from_owned_fd_unchecked(fd).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_process_below_its_containers_cgroup_counts_as_the_container() {
        let member_of = Hierarchy::detect().cgroup("/pod/docker-1f2e.scope/init.scope").unwrap();
        let own = named_after(member_of.clone(), "1f2e").unwrap();
        assert_eq!(own.path().to_str(), Some("/pod/docker-1f2e.scope"));
        assert!(named_after(member_of, "3d4c").unwrap_err().is_not_found());
    }

    #[tokio::test]
    async fn a_kill_is_seen_during_the_start_and_at_the_exit() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        let cgroup = Hierarchy::at(root.path()).cgroup("/").unwrap();
        let events = root.path().join("memory.events");

        let watch = OomWatch::starting(cgroup.clone());
        fs::write(&events, "oom_kill 1\n").unwrap();
        tokio::time::sleep(POLL * 2).await;
        fs::remove_file(&events).unwrap();
        assert!(watch.until_exit(None).killed());

        fs::write(&events, "oom 1\noom_kill 0\n").unwrap();
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let mut watch = OomWatch::starting(cgroup).until_exit(Some(child.id()));
        assert!(!watch.killed());
        fs::write(&events, "oom 1\noom_kill 1\n").unwrap();
        child.kill().unwrap();
        (&mut watch.task).await.unwrap();
        assert!(watch.killed());
        child.wait().unwrap();
    }
}

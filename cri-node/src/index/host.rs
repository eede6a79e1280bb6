//! What the kernel says about processes and cgroups. It reads only `/proc` and the cgroup
//! filesystem, which are in memory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Debug)]
pub(super) struct Host {
    root: PathBuf,
}

/// Identifies a process. The kernel reuses PIDs, so the start time is part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Process {
    pub pid: u32,
    /// Clock ticks from boot to its start.
    start: u64,
}

impl Process {
    pub fn is_younger_than(self, other: Self) -> bool {
        self.start > other.start
    }

    /// The start time by the present wall clock. It can be up to one clock tick (10 ms) early.
    pub fn started_at(self) -> Option<SystemTime> {
        #[cfg(target_os = "linux")]
        const SINCE_BOOT: ClockId = ClockId::Boottime;
        #[cfg(not(target_os = "linux"))]
        const SINCE_BOOT: ClockId = ClockId::Monotonic;
        let boot = SystemTime::now().checked_sub(clock_gettime(SINCE_BOOT).try_into().ok()?)?;
        let millis =
            self.start.checked_mul(1000)?.checked_div(rustix::param::clock_ticks_per_second())?;
        boot.checked_add(Duration::from_millis(millis))
    }
}

impl Host {
    pub fn new(root: Option<&Path>) -> Self {
        Self { root: root.unwrap_or(Path::new("/")).into() }
    }

    fn proc(&self, pid: u32, file: &str) -> PathBuf {
        self.root.join(format!("proc/{pid}/{file}"))
    }

    fn read(&self, pid: u32, file: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(self.proc(pid, file)).ok()?).into_owned())
    }

    /// The process that has this PID now, and its parent's PID.
    pub fn process(&self, pid: u32) -> Option<(Process, u32)> {
        let stat = self.read(pid, "stat")?;
        // proc_pid_stat(5): field 2 is the name in parentheses, which can hold anything. Field 4 is
        // `ppid` and field 22 is `starttime`.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let parent = fields.nth(4 - 3)?.parse().ok()?;
        let start = fields.nth(22 - 5)?.parse().ok()?;
        Some((Process { pid, start }, parent))
    }

    pub fn is_alive(&self, process: Process) -> bool {
        self.process(process.pid).is_some_and(|(now, _)| now == process)
    }

    /// The process's cgroup in each hierarchy.
    pub fn cgroups(&self, pid: u32) -> Option<Vec<String>> {
        let text = self.read(pid, "cgroup")?;
        Some(text.lines().filter_map(|line| line.splitn(3, ':').nth(2)).map(Into::into).collect())
    }

    pub fn network_namespace(&self, pid: u32) -> Option<u64> {
        Some(self.proc(pid, "ns/net").metadata().ok()?.ino())
    }

    /// Every cgroup of the v2 hierarchy, with its id, which is its inode number.
    pub fn cgroup_ids(&self) -> Vec<(String, u64)> {
        let mounts = ["sys/fs/cgroup", "sys/fs/cgroup/unified"].map(|path| self.root.join(path));
        let Some(mount) = mounts.iter().find(|mount| mount.join("cgroup.controllers").exists())
        else {
            return Vec::new();
        };
        let mut found = Vec::new();
        let mut pending = vec![(mount.clone(), String::new())];
        while let Some((directory, parent)) = pending.pop() {
            for entry in directory.read_dir().into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && let Ok(metadata) = entry.metadata()
                {
                    let path = format!("{parent}/{}", entry.file_name().to_string_lossy());
                    // A link count of 2 means no subdirectories. Skipping those saves listing each
                    // leaf cgroup's dozens of control files.
                    if metadata.nlink() != 2 {
                        pending.push((entry.path(), path.clone()));
                    }
                    found.push((path, metadata.ino()));
                }
            }
        }
        found
    }
}

/// The words in a cgroup's path that could be a container's id, each with the path of the cgroup
/// that it names. The outermost comes first, because a container can create a child cgroup and name
/// it after another container.
pub(super) fn ids_in(path: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut end = 0;
    let cgroups = path.split('/').map(move |name| {
        end += name.len() + 1;
        (name, &path[..end - 1])
    });
    // CRI-O puts conmon in `crio-conmon-<id>.scope`, which is not part of the container.
    cgroups
        .filter(|(name, _)| !name.contains("conmon"))
        .flat_map(|(name, cgroup)| name.split(['-', ':', '.']).map(move |word| (word, cgroup)))
}

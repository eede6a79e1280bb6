//! Takes the kernel's wait for a cgroup move out of a container's start.
//!
//! Moving a process to a cgroup takes `cgroup_threadgroup_rwsem` for writing. After a quiet spell
//! that waits for an RCU grace period, some 10 ms, but a move soon after another does not. So while
//! a start is near, the shim keeps moving itself to the cgroup that it is already in, and the wait
//! passes while the network and the root file system are set up.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use cri_api::Result;
use cri_server_kit::cgroup::Hierarchy;
use examples_common::lock;

/// Long enough for the next step of a pod's start.
const WINDOW: Duration = Duration::from_millis(50);
/// Shorter than a grace period, after which the lock is slow again.
const INTERVAL: Duration = Duration::from_millis(3);

/// When to stop, for as long as a thread is at work.
static DEADLINE: Mutex<Option<Instant>> = Mutex::new(None);

/// Call it when a container is likely to start soon. It returns at once.
pub fn warm_up() {
    if lock(&DEADLINE).replace(Instant::now() + WINDOW).is_some() {
        return;
    }
    tokio::task::spawn_blocking(|| {
        let hierarchy = Hierarchy::detect();
        while lock(&DEADLINE).take_if(|deadline| *deadline <= Instant::now()).is_none() {
            // If this fails, the start only takes as long as it would have.
            let _ = move_in_place(&hierarchy);
            thread::sleep(INTERVAL);
        }
    });
}

fn move_in_place(hierarchy: &Hierarchy) -> Result<()> {
    let root = if hierarchy.is_unified() { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/memory" };
    let own = hierarchy.of_process(process::id())?;
    let dir = Path::new(root).join(own.path().strip_prefix("/").unwrap_or(own.path()));
    Ok(fs::write(dir.join("cgroup.procs"), process::id().to_string())?)
}

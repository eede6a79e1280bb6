//! What a pod's other containers find through its pause process.

use std::path::PathBuf;

use cri_api::{Error, Result};
use cri_server_kit::backend::Sandbox;
use cri_server_kit::cgroup::{Cgroup, Hierarchy};

use crate::cgroups;
use crate::engine::Engine;

/// The network namespace of a ready sandbox, or `None` if that is the host's.
pub fn netns_of(sandbox: &Sandbox) -> Result<Option<PathBuf>> {
    let pid = pid(sandbox)?;
    Ok((!sandbox.host_network()).then(|| netns_path(pid)))
}

pub fn netns_path(pid: u32) -> PathBuf {
    format!("/proc/{pid}/ns/net").into()
}

/// Where Docker will put a container of this pod: beside the pause container, and named alike.
/// That holds under either cgroup driver, and whatever Docker's default parent is.
pub async fn cgroup_beside(engine: &Engine, sandbox: &Sandbox, docker_id: &str) -> Result<Cgroup> {
    let pause_id = engine.find(sandbox.id()).await?;
    let hierarchy = Hierarchy::detect();
    let pause = cgroups::of_container(&hierarchy, pid(sandbox)?, &pause_id)?;
    hierarchy.cgroup(&pause.path().to_string_lossy().replace(&pause_id, docker_id))
}

fn pid(sandbox: &Sandbox) -> Result<u32> {
    sandbox.pid().ok_or_else(|| Error::failed_precondition("the sandbox has stopped"))
}

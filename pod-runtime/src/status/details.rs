//! The `resources`, `user` and `volumeMounts` of a container's status.

use k8s_openapi::api::core::v1::{
    ContainerUser, LinuxContainerUser, ResourceRequirements, VolumeMountStatus,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;

use crate::cgroup::{MAX_SHARES, shares};
use crate::observe::Instance;
use crate::spec::{PodContainer, Quantity, list, text};

/// The kubelet's `MinMilliCPULimit`: the kernel enforces no smaller limit.
const MIN_CPU_LIMIT_MILLIS: i64 = 10;

/// The container's allocated resources. A request that the spec leaves out equals its limit.
pub(super) fn allocated(container: &PodContainer<'_>) -> ResourceRequirements {
    let mut resources = container.spec.resources.clone().unwrap_or_default();
    for (name, limit) in resources.limits.iter().flatten() {
        resources.requests.get_or_insert_default().entry(name.clone()).or_insert(limit.clone());
    }
    resources
}

/// The allocated resources, except where the runtime reports that the container still runs with
/// other values, as in the middle of a resize.
pub(super) fn resources(container: &PodContainer<'_>, run: &Instance) -> ResourceRequirements {
    let mut resources = allocated(container);
    let Some(actual) = run.enforced.filter(|_| run.is_running()) else { return resources };
    let cpu = |millis: i64| Text(Quantity::from_millis(millis.unsigned_abs()).to_string());
    let asked = container.resources;

    let cpu_limit =
        actual.cpu_quota.saturating_mul(1000).checked_div(actual.cpu_period).unwrap_or(0);
    if cpu_limit > 0 && cpu_limit != asked.limits.cpu_millis().max(MIN_CPU_LIMIT_MILLIS) {
        resources.limits.as_mut().map(|limits| limits.insert("cpu".into(), cpu(cpu_limit)));
    }
    if actual.memory_limit > 0 && actual.memory_limit != asked.limits.memory() {
        let bytes = Text(Quantity::from_units(actual.memory_limit.unsigned_abs()).to_string());
        resources.limits.as_mut().map(|limits| limits.insert("memory".into(), bytes));
    }

    if actual.cpu_shares > 0 && actual.cpu_shares != shares(asked.requests.cpu_millis()) {
        let millis = (actual.cpu_shares.min(MAX_SHARES) * 1000 + 1023) / 1024;
        resources.requests.as_mut().map(|requests| requests.insert("cpu".into(), cpu(millis)));
    }
    resources
}

pub(super) fn user(run: &Instance) -> Option<ContainerUser> {
    let user = run.user.as_ref()?;
    let groups = Some(user.supplemental_groups.clone()).filter(|groups| !groups.is_empty());
    let linux = LinuxContainerUser { uid: user.uid, gid: user.gid, supplemental_groups: groups };
    Some(ContainerUser { linux: Some(linux) })
}

pub(super) fn volume_mounts(
    container: &PodContainer<'_>,
    run: Option<&Instance>,
) -> Vec<VolumeMountStatus> {
    let mounts = list(&container.spec.volume_mounts).iter().map(|mount| {
        let read_only = mount.read_only.filter(|read_only| *read_only);
        let is_recursive = match text(&mount.recursive_read_only) {
            "IfPossible" => run.is_some_and(|run| run.has_recursive_read_only),
            mode => mode == "Enabled",
        };
        let mode = if is_recursive { "Enabled" } else { "Disabled" };
        #[allow(clippy::needless_update, reason = "later versions of the API have more fields")]
        VolumeMountStatus {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            read_only,
            recursive_read_only: read_only.map(|_| mode.into()),
            ..VolumeMountStatus::default()
        }
    });
    mounts.collect()
}

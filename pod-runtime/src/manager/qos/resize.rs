//! Which running containers must change, how, and in what order. Nothing here does I/O.

use cri_api::v1::LinuxContainerResources;

use crate::cgroup::NO_LIMIT;
use crate::spec::{PodContainer, list};

/// What a resize can change in a container. A limit of zero is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size {
    cpu_shares: i64,
    cpu_quota: i64,
    pub memory: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// Updates that shrink go first, so that the pod never holds more than before or after.
    Shrink,
    Grow,
    Restart,
}

impl Size {
    pub(super) fn of(resources: &LinuxContainerResources) -> Self {
        Self {
            cpu_shares: resources.cpu_shares,
            cpu_quota: resources.cpu_quota.max(0),
            memory: resources.memory_limit_in_bytes.max(0),
        }
    }

    /// As the runtime reports it. Some do not.
    pub(super) fn reported(container: &pleg::Container) -> Option<Self> {
        Some(Self::of(container.status.resources().linux())).filter(|size| size.cpu_shares > 0)
    }

    /// A container whose size is unknown is updated, which does no harm, and never restarted.
    pub(super) fn change_from(self, current: Option<Self>, container: &PodContainer<'_>) -> Change {
        let Some(current) = current else { return Change::Grow };
        let restarts_for = |resource: &str| {
            let mut policies = list(&container.spec.resize_policy).iter();
            policies
                .any(|it| it.resource_name == resource && it.restart_policy == "RestartContainer")
        };
        let cpu_differs =
            (self.cpu_shares, self.cpu_quota) != (current.cpu_shares, current.cpu_quota);
        let memory_differs = self.memory != current.memory;
        if (cpu_differs && restarts_for("cpu")) || (memory_differs && restarts_for("memory")) {
            Change::Restart
        } else if self.memory > 0 && (current.memory == 0 || self.memory < current.memory) {
            Change::Shrink
        } else if cpu_differs || memory_differs {
            Change::Grow
        } else {
            Change::None
        }
    }
}

/// The part of a container's resources to send in an update, where zero means "as it is".
pub(super) fn update(wanted: &LinuxContainerResources) -> LinuxContainerResources {
    LinuxContainerResources::new()
        .with_cpu_shares(wanted.cpu_shares)
        .with_cpu_period(wanted.cpu_period)
        .with_cpu_quota(if wanted.cpu_quota == 0 { NO_LIMIT } else { wanted.cpu_quota })
        .with_memory_limit_in_bytes(wanted.memory_limit_in_bytes)
        .with_memory_swap_limit_in_bytes(wanted.memory_swap_limit_in_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn the_resize_policy_decides_on_a_restart() {
        let pod = test_pod(
            "containers: [{name: a},
                {name: b, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]",
        );
        let size = |(cpu_quota, memory)| Size { cpu_shares: 2, cpu_quota, memory };
        for (container, current, wanted, expected) in [
            (0, Some((1, 5)), (1, 5), Change::None),
            (0, Some((1, 5)), (1, 6), Change::Grow),
            (0, Some((1, 5)), (2, 4), Change::Shrink),
            (0, Some((1, 0)), (1, 9), Change::Shrink),
            (1, Some((1, 5)), (2, 5), Change::Grow),
            (1, Some((1, 5)), (1, 6), Change::Restart),
            (1, None, (1, 6), Change::Grow),
        ] {
            let change = size(wanted).change_from(current.map(size), &pod.containers()[container]);
            assert_eq!(change, expected, "{container}: {current:?} to {wanted:?}");
        }
    }
}

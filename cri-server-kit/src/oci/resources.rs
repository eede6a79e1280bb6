//! Resource limits, for a new container and for an update.

use cri_api::v1::{HugepageLimit, LinuxContainerResources};
use cri_api::{Error, Result};
use oci_spec::runtime::{LinuxCpu, LinuxHugepageLimit, LinuxMemory, LinuxResources};

use super::host::Host;

/// The OCI form of `limits`, in which zero means unspecified. It has no device rules.
///
/// `unified` is passed on as it is. That is how the kubelet sets `memory.oom.group`, and leaving
/// it out is how it keeps that off for `singleProcessOOMKill`.
///
/// # Errors
///
/// `InvalidArgument` for a negative share or period, and `FailedPrecondition` for a limit that the
/// node's cgroups cannot apply.
pub fn resources(host: &Host, limits: &LinuxContainerResources) -> Result<LinuxResources> {
    if limits.cpu_shares < 0 || limits.cpu_period < 0 {
        return Err(Error::invalid_argument("CPU shares and period cannot be negative"));
    }
    if !limits.unified.is_empty() && !host.cgroup_v2 {
        return Err(Error::failed_precondition("unified resources need cgroup v2"));
    }
    // The kubelet sends a limit of zero for every page size, with or without a controller.
    if !host.hugetlb && limits.hugepage_limits.iter().any(|pages| pages.limit > 0) {
        return Err(Error::failed_precondition(
            "huge page limits need the hugetlb cgroup controller",
        ));
    }
    let set = |number: i64| (number != 0).then_some(number);
    let list = |text: &String| (!text.is_empty()).then(|| text.clone());

    let mut cpu = LinuxCpu::default();
    cpu.set_shares(set(limits.cpu_shares).map(i64::cast_unsigned))
        .set_quota(set(limits.cpu_quota))
        .set_period(set(limits.cpu_period).map(i64::cast_unsigned))
        .set_cpus(list(&limits.cpuset_cpus))
        .set_mems(list(&limits.cpuset_mems));

    // OCI's `swap` limits memory and swap together, and without it swap is unlimited. So it
    // defaults to the memory limit, which allows no swap.
    let swap = set(limits.memory_swap_limit_in_bytes).or(set(limits.memory_limit_in_bytes));
    let mut memory = LinuxMemory::default();
    memory
        .set_limit(set(limits.memory_limit_in_bytes))
        .set_swap(swap.filter(|_| host.swap_accounting));

    let pages = limits.hugepage_limits.iter().map(hugepage_limit);
    let mut resources = LinuxResources::default();
    resources
        .set_cpu(Some(cpu))
        .set_memory(Some(memory))
        .set_hugepage_limits(host.hugetlb.then(|| pages.collect()))
        .set_unified(host.cgroup_v2.then(|| limits.unified.clone().into_iter().collect()));
    Ok(resources)
}

fn hugepage_limit(pages: &HugepageLimit) -> LinuxHugepageLimit {
    let mut limit = LinuxHugepageLimit::default();
    limit.set_page_size(pages.page_size.clone());
    limit.set_limit(pages.limit.try_into().unwrap_or(i64::MAX));
    limit
}

//! Resource limits, for a new container and for an update.

use cri_api::v1::LinuxContainerResources;
use cri_api::{Error, Result};
use serde_json::{Value, json};

use crate::host::Host;

/// The OCI form of `limits`, in which zero means unspecified.
pub fn resources(limits: &LinuxContainerResources, host: &Host) -> Result<Value> {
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
    let pages = limits
        .hugepage_limits
        .iter()
        .map(|pages| json!({"pageSize": pages.page_size, "limit": pages.limit}));
    // "Swap" is memory and swap together. Left out, it would allow unlimited swap.
    let swap = set(limits.memory_swap_limit_in_bytes).or(set(limits.memory_limit_in_bytes));
    let mut resources = json!({
        "cpu": {
            "shares": set(limits.cpu_shares),
            "quota": set(limits.cpu_quota),
            "period": set(limits.cpu_period),
            "cpus": list(&limits.cpuset_cpus),
            "mems": list(&limits.cpuset_mems),
        },
        "memory": {
            "limit": set(limits.memory_limit_in_bytes),
            "swap": swap.filter(|_| host.swap_accounting),
        },
        "hugepageLimits": host.hugetlb.then(|| pages.collect::<Vec<_>>()),
        "unified": (!limits.unified.is_empty()).then_some(&limits.unified),
    });
    super::drop_nulls(&mut resources);
    Ok(resources)
}

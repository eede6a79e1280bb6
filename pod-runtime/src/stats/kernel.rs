//! What the CRI does not tell: the node's own use, pod cgroups, throttling and networks.
//! Everything here blocks.

use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use procfs::net::DeviceStatus;
use procfs::process::Process;
use procfs::{Current, LoadAverage, Meminfo};

use super::convert::{self, now};
use super::summary::{InterfaceStats, NetworkStats, NodeStats, RlimitStats, SwapStats};
use crate::host::Host;

/// The kubelet's `defaultNetworkInterfaceName`.
const DEFAULT_INTERFACE: &str = "eth0";

pub(super) fn node(host: &Host) -> NodeStats {
    let root = Hierarchy::detect().cgroup("/").ok();
    let mut memory = root.as_ref().and_then(|it| it.memory().ok()).map(|it| convert::memory(&it));
    if let Some(memory) = &mut memory {
        let capacity = host.capacity.memory.unsigned_abs();
        memory.available_bytes = memory.working_set_bytes.map(|used| capacity.saturating_sub(used));
    }
    let booted = procfs::boot_time_secs().ok().and_then(|seconds| seconds.try_into().ok());
    NodeStats {
        node_name: host.name.clone(),
        start_time: booted.and_then(|seconds| Timestamp::from_second(seconds).ok()).map(Time),
        cpu: root.and_then(|root| root.cpu().ok()).map(|cpu| convert::cpu(&cpu)),
        memory,
        swap: Meminfo::current().ok().map(|info| SwapStats {
            time: now(),
            swap_available_bytes: Some(info.swap_free),
            swap_usage_bytes: Some(info.swap_total.saturating_sub(info.swap_free)),
        }),
        network: procfs::net::dev_status().ok().map(|it| network(it.into_values())),
        rlimit: Some(RlimitStats {
            time: now(),
            maxpid: procfs::sys::kernel::pid_max().ok().and_then(|max| max.try_into().ok()),
            curproc: LoadAverage::current().ok().map(|load| load.max.into()),
        }),
        ..NodeStats::default()
    }
}

/// The container's cgroup, if `pid` is really in it. It is not if the runtime runs containers in a
/// virtual machine, or if the agent has a PID namespace of its own.
pub(super) fn container_cgroup(pid: u32, container_id: &str) -> Option<Cgroup> {
    enclosing(Hierarchy::detect().of_process(pid).ok()?, container_id)
}

/// The pod's own cgroup, if it has one.
pub(super) fn pod_cgroup(container: &Cgroup, uid: &str) -> Option<Cgroup> {
    // A slice's name has underscores for the UID's dashes.
    let parent = container.parent()?;
    let named = |uid: &str| enclosing(parent.clone(), &format!("pod{uid}"));
    named(uid).or_else(|| named(&uid.replace('-', "_")))
}

fn enclosing(cgroup: Cgroup, name_part: &str) -> Option<Cgroup> {
    std::iter::successors(Some(cgroup), Cgroup::parent).find(|cgroup| {
        cgroup.path().file_name().is_some_and(|name| name.to_string_lossy().contains(name_part))
    })
}

pub(super) fn network_of(pid: u32) -> Option<NetworkStats> {
    let devices = Process::new(pid.try_into().ok()?).ok()?.dev_status().ok()?;
    Some(network(devices.into_values()))
}

fn network(devices: impl Iterator<Item = DeviceStatus>) -> NetworkStats {
    // cAdvisor's `ignoredDevicePrefixes`.
    let is_reported = |device: &DeviceStatus| {
        !["lo", "veth", "docker", "nerdctl"].iter().any(|prefix| device.name.starts_with(prefix))
    };
    let interfaces = devices.filter(is_reported).map(|device| InterfaceStats {
        name: device.name,
        rx_bytes: device.recv_bytes,
        rx_errors: device.recv_errs,
        rx_packets: device.recv_packets,
        rx_dropped: device.recv_drop,
        tx_bytes: device.sent_bytes,
        tx_errors: device.sent_errs,
        tx_packets: device.sent_packets,
        tx_dropped: device.sent_drop,
    });
    let mut interfaces: Vec<_> = interfaces.collect();
    interfaces.sort_by(|a, b| a.name.cmp(&b.name));
    let default_interface = interfaces.iter().find(|it| it.name == DEFAULT_INTERFACE).cloned();
    NetworkStats { interfaces, time: now(), default_interface }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_cgroup_is_found_under_both_drivers_and_a_shared_parent_is_not_taken_for_it() {
        let pod_of = |path: &str| {
            let container = enclosing(Hierarchy::at("/absent").cgroup(path).unwrap(), "c1")?;
            Some(pod_cgroup(&container, "a-b")?.path().file_name()?.to_str()?.to_owned())
        };
        assert_eq!(pod_of("/kubepods/poda-b/c1/init.scope").unwrap(), "poda-b");
        assert_eq!(pod_of("kubepods-poda_b.slice:shim:c1").unwrap(), "kubepods-poda_b.slice");
        assert_eq!(pod_of("/k8s.io/c1"), None);
        assert_eq!(pod_of("/kubepods/poda-b/other"), None);
    }
}

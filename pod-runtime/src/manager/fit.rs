//! Repeats two of the scheduler's checks, as the kubelet's `predicateAdmitHandler` does: requests
//! and host ports.

use std::collections::BTreeMap;
use std::sync::Arc;

use cri_api::async_trait;

use super::resource_manager::{Candidate, ResourceManager, Verdict};
use crate::error::BoxError;
use crate::node_status::NodeStatus;
use crate::pods::Startup;
use crate::reason::{Failure, Reason};
use crate::spec::{PodExt, Quantity};
use crate::util::unblock;

pub(crate) struct Fit;

#[async_trait]
impl ResourceManager for Fit {
    fn name(&self) -> &str {
        "fit"
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let host = startup.pods().host();
        let root = host.root.clone();
        let disk = unblock(move || rustix::fs::statvfs(root)).await?;
        let mut status = NodeStatus::default();
        status.capacity.set("cpu", Quantity::from_millis(host.capacity.cpu_millis.unsigned_abs()));
        status.capacity.set("memory", Quantity::from_units(host.capacity.memory.unsigned_abs()));
        status.capacity.set("pods", Quantity::from_units(host.capacity.pods as u64));
        let storage = disk.f_blocks.saturating_mul(disk.f_frsize);
        status.capacity.set("ephemeral-storage", Quantity::from_units(storage));
        startup.pods().report_node_status(self.name(), status);
        Ok(())
    }

    fn admit(&self, candidate: &Candidate<'_>) -> Verdict {
        let shortage = || shortage(candidate).map(Verdict::Insufficient);
        port_conflict(candidate).map(Verdict::Reject).or_else(shortage).unwrap_or(Verdict::Admit)
    }
}

fn shortage(Candidate { pod, others, allocatable, .. }: &Candidate<'_>) -> Option<Failure> {
    let limit = allocatable.get("pods");
    if Quantity::from_units(others.len() as u64) >= limit {
        let message = format!("the node is at its limit of {limit} pods");
        return Some(Failure::new(Reason::OutOf("pods".into()), message));
    }
    // The kubelet's `removeMissingExtendedResources`. An extended resource that no manager offers
    // may have been patched into the Node, and then the scheduler has counted it. A static pod has
    // passed no scheduler, so it is not exempt.
    let is_counted_elsewhere = |name: &str| {
        let is_extended = name.contains('/') && !name.contains("kubernetes.io/");
        is_extended && !pod.is_static() && allocatable.iter().all(|(known, _)| known != name)
    };
    pod.requests().iter().filter(|(name, _)| !is_counted_elsewhere(name)).find_map(
        |(name, wanted)| {
            let taken = others.iter().map(|other| other.requests().get(name));
            let free = taken.fold(allocatable.get(name), Quantity::saturating_sub);
            (wanted > free).then(|| {
                let message = format!("the pod requests {wanted} of {name}; {free} are free");
                Failure::new(Reason::OutOf(name.into()), message)
            })
        },
    )
}

fn port_conflict(Candidate { pod, others, .. }: &Candidate<'_>) -> Option<Failure> {
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for port in pod.port_mappings().into_iter().filter(|port| port.host_port != 0) {
        wanted.entry(port.host_port).or_default().push(port);
    }
    if wanted.is_empty() {
        return None;
    }
    let everywhere = |ip: &str| matches!(ip, "" | "0.0.0.0");
    others.iter().find_map(|other| {
        let held = other.port_mappings().into_iter().find(|held| {
            wanted.get(&held.host_port).into_iter().flatten().any(|port| {
                port.protocol == held.protocol
                    && (port.host_ip == held.host_ip
                        || everywhere(&port.host_ip)
                        || everywhere(&held.host_ip))
            })
        })?;
        let message = format!("host port {} is taken by {}", held.host_port, other.full_name());
        Some(Failure::new(Reason::NodePorts, message))
    })
}

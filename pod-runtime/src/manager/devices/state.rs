//! Which devices there are, and which container holds which. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::node_status::NodeStatus;
use crate::spec::Quantity;

pub(super) type Ids = BTreeSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct DeviceState {
    /// By resource name, then by device id.
    pub resources: BTreeMap<String, BTreeMap<String, Device>>,
    #[serde(rename = "grants")]
    pub allocations: Vec<Allocation>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Device {
    pub healthy: bool,
    pub numa_nodes: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Allocation {
    #[serde(flatten)]
    pub owner: Owner,
    pub ids: Ids,
}

/// One container's use of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(super) struct Owner {
    pub pod: String,
    pub container: String,
    pub resource: String,
    /// Whether it is an init container. It ends before the next container starts, which can then
    /// have its devices.
    #[serde(rename = "runs_alone")]
    pub is_init: bool,
}

/// The healthy devices that a container could be given.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Candidates {
    /// Held by the pod's init containers. These must be used first, because admission has counted
    /// them only once.
    pub reusable: Ids,
    pub free: Ids,
}

impl DeviceState {
    /// The owner's devices, unless the plugin has stopped listing some of them, as after a reboot.
    pub fn held(&self, owner: &Owner) -> Option<&Ids> {
        let devices = self.resources.get(&owner.resource)?;
        let allocation = self.allocations.iter().find(|allocation| allocation.owner == *owner)?;
        allocation.ids.iter().all(|id| devices.contains_key(id)).then_some(&allocation.ids)
    }

    pub fn candidates(&self, owner: &Owner) -> Candidates {
        let others = self.allocations.iter().filter(|allocation| allocation.owner != *owner);
        let (passed_on, kept): (Vec<_>, Vec<_>) = others
            .filter(|allocation| allocation.owner.resource == owner.resource)
            .partition(|allocation| allocation.owner.pod == owner.pod && allocation.owner.is_init);
        let among = |allocations: &[&Allocation], id| {
            allocations.iter().any(|allocation| allocation.ids.contains(id))
        };
        let mut candidates = Candidates::default();
        for (id, device) in self.resources.get(&owner.resource).into_iter().flatten() {
            if !device.healthy || among(&kept, id) {
                continue;
            }
            match among(&passed_on, id) {
                true => candidates.reusable.insert(id.clone()),
                false => candidates.free.insert(id.clone()),
            };
        }
        candidates
    }

    /// Allocates `count` devices, like the kubelet's `devicesToAllocate`: first the reusable ones,
    /// then those that the plugin prefers, then any that are free.
    pub fn allocate(&mut self, owner: &Owner, count: usize, preferred: &[String]) -> Option<Ids> {
        let Candidates { reusable, free } = self.candidates(owner);
        let preferred = preferred.iter().filter(|id| free.contains(*id));
        let mut ids = Ids::new();
        for id in reusable.iter().chain(preferred).chain(&free) {
            if ids.len() < count {
                ids.insert(id.clone());
            }
        }
        if ids.len() < count {
            return None;
        }
        self.allocations.retain(|allocation| allocation.owner != *owner);
        self.allocations.push(Allocation { owner: owner.clone(), ids: ids.clone() });
        Some(ids)
    }

    pub fn release(&mut self, pod: &str) {
        self.allocations.retain(|allocation| allocation.owner.pod != pod);
    }

    pub fn mark_unhealthy(&mut self, resource: &str) {
        let devices = self.resources.get_mut(resource).into_iter().flatten();
        devices.for_each(|(_, device)| device.healthy = false);
    }

    pub fn node_status(&self) -> NodeStatus {
        let mut status = NodeStatus::default();
        for (name, devices) in &self.resources {
            let unhealthy = devices.values().filter(|device| !device.healthy).count();
            status.capacity.set(name, Quantity::from_units(devices.len() as u64));
            status.reserved.set(name, Quantity::from_units(unhealthy as u64));
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: &str = "example.com/gpu";

    /// A capital letter is an unhealthy device.
    fn state(ids: &str) -> DeviceState {
        let device = |id: char| Device { healthy: id.is_lowercase(), numa_nodes: Vec::new() };
        let devices = ids.chars().map(|id| (id.to_string(), device(id))).collect();
        DeviceState { resources: [(GPU.into(), devices)].into(), allocations: Vec::new() }
    }

    fn owner(pod: &str, container: &str) -> Owner {
        let is_init = container.starts_with("init");
        Owner { pod: pod.into(), container: container.into(), resource: GPU.into(), is_init }
    }

    #[test]
    fn allocation_follows_reuse_then_preference_and_skips_unhealthy_devices() {
        let mut state = state("abcdeX");
        for (pod, container, count, preferred, expected) in [
            ("p", "init-1", 2, "dX?e", Some("de")),
            ("q", "app", 1, "d", Some("a")),
            ("p", "sidecar", 1, "b", Some("d")),
            ("p", "init-2", 2, "cc", Some("ce")),
            ("q", "other", 2, "", None),
            ("p", "app", 3, "", Some("bce")),
        ] {
            let preferred: Vec<_> = preferred.chars().map(String::from).collect();
            let ids = state.allocate(&owner(pod, container), count, &preferred);
            assert_eq!(ids.map(String::from_iter).as_deref(), expected, "{pod}/{container}");
        }
        assert_eq!(state.node_status().allocatable().get(GPU), Quantity::from_units(5));
    }

    #[test]
    fn no_device_is_ever_held_by_two_containers_that_can_run_at_once() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut state = state("abcdefX");
            for _ in 0..60 {
                let pod = random.choice(["p", "q", "r"]).unwrap();
                let container = random.choice(["init-1", "init-2", "app", "other"]).unwrap();
                match random.u8(..5) {
                    0 => state.release(pod),
                    _ => {
                        let preferred = [random.char('a'..='h').to_string()];
                        state.allocate(&owner(pod, container), random.usize(1..4), &preferred);
                    }
                }
                for (index, a) in state.allocations.iter().enumerate() {
                    for b in &state.allocations[..index] {
                        let in_turn =
                            a.owner.pod == b.owner.pod && (a.owner.is_init || b.owner.is_init);
                        assert!(in_turn || a.ids.is_disjoint(&b.ids), "seed {seed}: {a:?} {b:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn version_1_of_the_state_file_opens() {
        let stored = r#"{"version":1,"resources":{"example.com/gpu":{"a":{"healthy":true,"numa_nodes":[]}}},
            "grants":[{"pod":"p","container":"app","resource":"example.com/gpu","runs_alone":false,"ids":["a"]}]}"#;
        let mut expected = state("a");
        expected.allocate(&owner("p", "app"), 1, &[]);
        assert_eq!(serde_json::from_str::<DeviceState>(stored).unwrap(), expected);
    }
}

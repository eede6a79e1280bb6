//! Which devices there are, and which container holds which. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::node_status::NodeStatus;
use crate::spec::Quantity;

pub(super) type Ids = BTreeSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Books {
    /// By resource name, then by device id.
    pub resources: BTreeMap<String, BTreeMap<String, Device>>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Device {
    pub healthy: bool,
    pub numa_nodes: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Grant {
    #[serde(flatten)]
    pub holder: Holder,
    pub ids: Ids,
}

/// One container's use of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(super) struct Holder {
    pub pod: String,
    pub container: String,
    pub resource: String,
    /// An init container that ends before the next one starts, which can then have its devices.
    pub runs_alone: bool,
}

/// The healthy devices that a container could be given.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Candidates {
    /// Held by the pod's init containers. Admission counts on these being used first.
    pub reusable: Ids,
    pub free: Ids,
}

impl Books {
    /// What the holder has, unless the plugin has stopped listing some of it, as after a reboot.
    pub fn held(&self, holder: &Holder) -> Option<&Ids> {
        let devices = self.resources.get(&holder.resource)?;
        let grant = self.grants.iter().find(|grant| grant.holder == *holder)?;
        grant.ids.iter().all(|id| devices.contains_key(id)).then_some(&grant.ids)
    }

    pub fn candidates(&self, holder: &Holder) -> Candidates {
        let others = self.grants.iter().filter(|grant| grant.holder != *holder);
        let (passed_on, kept): (Vec<_>, Vec<_>) = others
            .filter(|grant| grant.holder.resource == holder.resource)
            .partition(|grant| grant.holder.pod == holder.pod && grant.holder.runs_alone);
        let among = |grants: &[&Grant], id| grants.iter().any(|grant| grant.ids.contains(id));
        let mut candidates = Candidates::default();
        for (id, device) in self.resources.get(&holder.resource).into_iter().flatten() {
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

    /// Grants `count` devices, following the plugin's preference as far as it names candidates.
    pub fn grant(&mut self, holder: &Holder, count: usize, preferred: &[String]) -> Option<Ids> {
        let Candidates { reusable, free } = self.candidates(holder);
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
        self.grants.retain(|grant| grant.holder != *holder);
        self.grants.push(Grant { holder: holder.clone(), ids: ids.clone() });
        Some(ids)
    }

    pub fn release(&mut self, pod: &str) {
        self.grants.retain(|grant| grant.holder.pod != pod);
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
    fn books(ids: &str) -> Books {
        let device = |id: char| Device { healthy: id.is_lowercase(), numa_nodes: Vec::new() };
        let devices = ids.chars().map(|id| (id.to_string(), device(id))).collect();
        Books { resources: [(GPU.into(), devices)].into(), grants: Vec::new() }
    }

    fn holder(pod: &str, container: &str) -> Holder {
        let runs_alone = container.starts_with("init");
        Holder { pod: pod.into(), container: container.into(), resource: GPU.into(), runs_alone }
    }

    #[test]
    fn grants_follow_reuse_then_preference_and_skip_unhealthy_devices() {
        let mut books = books("abcdeX");
        for (pod, container, count, preferred, expected) in [
            ("p", "init-1", 2, "dX?e", Some("de")),
            ("q", "app", 1, "d", Some("a")),
            ("p", "sidecar", 1, "b", Some("d")),
            ("p", "init-2", 2, "cc", Some("ce")),
            ("q", "other", 2, "", None),
            ("p", "app", 3, "", Some("bce")),
        ] {
            let preferred: Vec<_> = preferred.chars().map(String::from).collect();
            let ids = books.grant(&holder(pod, container), count, &preferred);
            assert_eq!(ids.map(String::from_iter).as_deref(), expected, "{pod}/{container}");
        }
        assert_eq!(books.node_status().allocatable().get(GPU), Quantity::from_units(5));
    }

    #[test]
    fn no_device_is_ever_held_by_two_containers_that_can_run_at_once() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut books = books("abcdefX");
            for _ in 0..60 {
                let pod = random.choice(["p", "q", "r"]).unwrap();
                let container = random.choice(["init-1", "init-2", "app", "other"]).unwrap();
                match random.u8(..5) {
                    0 => books.release(pod),
                    _ => {
                        let preferred = [random.char('a'..='h').to_string()];
                        books.grant(&holder(pod, container), random.usize(1..4), &preferred);
                    }
                }
                for (index, a) in books.grants.iter().enumerate() {
                    for b in &books.grants[..index] {
                        let in_turn = a.holder.pod == b.holder.pod
                            && (a.holder.runs_alone || b.holder.runs_alone);
                        assert!(in_turn || a.ids.is_disjoint(&b.ids), "seed {seed}: {a:?} {b:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn version_1_of_the_stored_books_opens() {
        let stored = r#"{"version":1,"resources":{"example.com/gpu":{"a":{"healthy":true,"numa_nodes":[]}}},
            "grants":[{"pod":"p","container":"app","resource":"example.com/gpu","runs_alone":false,"ids":["a"]}]}"#;
        let mut expected = books("a");
        expected.grant(&holder("p", "app"), 1, &[]);
        assert_eq!(serde_json::from_str::<Books>(stored).unwrap(), expected);
    }
}

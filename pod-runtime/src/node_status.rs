//! What managers and volume plugins add to the Node's status.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::api::storage::v1::CSINodeDriver;

use crate::spec::Resources;

/// One contributor's part of the node's status, or the sum of all parts.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// What the node has, such as `cpu` or `example.com/gpu`.
    pub capacity: Resources,
    /// The part of the capacity that pods cannot have: system reservations, unhealthy devices.
    pub reserved: Resources,
    /// Conditions such as `MemoryPressure`. One of type `Ready` gives a reason why the node is not.
    pub conditions: Vec<NodeCondition>,
    /// The attached volumes that must not be detached.
    pub volumes_in_use: Vec<String>,
    /// The entries of the node's CSINode.
    pub csi_drivers: Vec<CSINodeDriver>,
    /// Labels that the Node should have, such as a CSI driver's topology.
    pub labels: BTreeMap<String, String>,
}

impl NodeStatus {
    /// What pods may request in all.
    pub fn allocatable(&self) -> Resources {
        let mut allocatable = self.capacity.clone();
        allocatable.subtract(&self.reserved);
        allocatable
    }

    pub(crate) fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        parts.fold(Self::default(), Self::merge)
    }

    fn merge(mut self, part: &Self) -> Self {
        self.capacity.add(&part.capacity);
        self.reserved.add(&part.reserved);
        self.conditions.extend_from_slice(&part.conditions);
        self.volumes_in_use.extend_from_slice(&part.volumes_in_use);
        self.csi_drivers.extend_from_slice(&part.csi_drivers);
        self.labels.extend(part.labels.clone());
        self
    }
}

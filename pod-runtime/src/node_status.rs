//! What managers and volume plugins add to the Node's status.

use std::collections::BTreeMap;

use futures::Stream;
use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::api::storage::v1::CSINodeDriver;
use tokio::sync::watch;

use crate::spec::Resources;
use crate::util::changes;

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

/// Each contributor's part of the node's status, by its name. Clones share the parts.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeStatusParts(watch::Sender<BTreeMap<String, NodeStatus>>);

impl NodeStatusParts {
    pub(crate) fn set(&self, contributor: &str, part: NodeStatus) {
        self.0
            .send_if_modified(|parts| parts.insert(contributor.into(), part.clone()) != Some(part));
    }

    pub(crate) fn sum(&self) -> NodeStatus {
        self.0.borrow().values().fold(NodeStatus::default(), NodeStatus::merge)
    }

    pub(crate) fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        changes(self.0.subscribe())
    }
}

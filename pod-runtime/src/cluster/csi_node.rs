//! Publishes what the storage controllers need to know of this node: its CSINode, and the Node's
//! topology labels and annotations. This is the kubelet's `nodeInfoManager`.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::{CSINode, CSINodeDriver};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use super::api::call;
use crate::node_status::NodeStatus;
use crate::util::lock;
use crate::volume::PersistentVolumes;

/// `ControllerManagedAttachAnnotation`. Without it, the controller attaches no volume to the node.
const CONTROLLER_ATTACHES: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
/// `annotationKeyNodeID`, from which older attachers read each driver's id for the node.
const NODE_IDS: &str = "csi.volume.kubernetes.io/nodeid";
/// `MigratedPluginsAnnotationKey`.
const MIGRATED: &str = "storage.alpha.kubernetes.io/migrated-plugins";
/// After a restart of the agent, a driver's entry stays in the CSINode for this long, which gives
/// the driver time to register again.
const REGISTRATION_GRACE: Duration = Duration::from_secs(30);

pub(super) struct CsiNode {
    client: Client,
    started: Instant,
    published: Mutex<Option<Published>>,
}

/// What the CSINode was last made from. While that stays the same, no request is needed.
#[derive(PartialEq)]
struct Published {
    node_uid: String,
    drivers: Vec<CSINodeDriver>,
    is_starting: bool,
}

impl CsiNode {
    pub fn new(client: Client) -> Self {
        Self { client, started: Instant::now(), published: Mutex::default() }
    }

    pub async fn publish(&self, node: &Node, status: &NodeStatus) -> Result<()> {
        let wanted = Published {
            node_uid: node.uid().unwrap_or_default(),
            drivers: status.csi_drivers.clone(),
            is_starting: self.started.elapsed() < REGISTRATION_GRACE,
        };
        // The Node is patched first, because a provisioner reads the labels that the CSINode names.
        let patched = self.patch_node(node, status, wanted.is_starting).await;
        if lock(&self.published).as_ref() != Some(&wanted) {
            self.update_csi_node(&node.name_any(), &wanted).await?;
            *lock(&self.published) = Some(wanted);
        }
        patched
    }

    async fn patch_node(&self, node: &Node, status: &NodeStatus, is_starting: bool) -> Result<()> {
        let stored = node.annotations().get(NODE_IDS);
        let kept = stored.filter(|_| is_starting).and_then(|json| serde_json::from_str(json).ok());
        let mut ids: BTreeMap<String, String> = kept.unwrap_or_default();
        ids.extend(status.csi_drivers.iter().map(|it| (it.name.clone(), it.node_id.clone())));
        let ids = (!ids.is_empty()).then(|| json!(ids).to_string());

        let mut missing = status.labels.clone();
        missing.retain(|key, _| !node.labels().contains_key(key));
        let is_current =
            stored == ids.as_ref() && node.annotations().contains_key(CONTROLLER_ATTACHES);
        if !is_current || !missing.is_empty() {
            let annotations = json!({CONTROLLER_ATTACHES: "true", NODE_IDS: ids});
            let patch =
                Patch::Merge(json!({"metadata": {"annotations": annotations, "labels": missing}}));
            let api = Api::<Node>::all(self.client.clone());
            let params = PatchParams::default();
            call("mark the node for storage", api.patch(&node.name_any(), &params, &patch)).await?;
        }
        // A label that differs is not overwritten, because volumes have been placed by its present
        // value. The kubelet's `updateTopologyLabels` fails in the same way.
        for (key, value) in &status.labels {
            let agrees = node.labels().get(key).is_none_or(|stored| stored == value);
            ensure!(
                agrees,
                "a CSI driver says that {key} is {value}, but the node's label differs"
            );
        }
        Ok(())
    }

    async fn update_csi_node(&self, name: &str, wanted: &Published) -> Result<()> {
        let api = Api::<CSINode>::all(self.client.clone());
        let params = PostParams::default();
        // With the Node as its owner, the CSINode is deleted when the Node is.
        let owners = Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: name.into(),
            uid: wanted.node_uid.clone(),
            ..OwnerReference::default()
        }]);
        let describe = |metadata: &mut ObjectMeta| {
            metadata.owner_references.clone_from(&owners);
            let annotations = metadata.annotations.get_or_insert_default();
            annotations.insert(MIGRATED.into(), PersistentVolumes::MIGRATED_PLUGINS.into());
        };
        let Some(mut stored) = call("get the CSINode", api.get_opt(name)).await? else {
            let mut new = CSINode::default();
            new.metadata.name = Some(name.into());
            describe(&mut new.metadata);
            new.spec.drivers.clone_from(&wanted.drivers);
            return call("create the CSINode", api.create(&params, &new)).await.map(drop);
        };
        for drivers in update_steps(&stored.spec.drivers, wanted) {
            let mut next = stored.clone();
            next.spec.drivers = drivers;
            describe(&mut next.metadata);
            if next != stored {
                stored = call("update the CSINode", api.replace(name, &params, &next)).await?;
            }
        }
        Ok(())
    }
}

/// The two lists of drivers to store, one after the other. An entry is immutable, so a changed one
/// is removed in the first update and added again in the second.
fn update_steps(stored: &[CSINodeDriver], wanted: &Published) -> [Vec<CSINodeDriver>; 2] {
    let mut kept = stored.to_vec();
    kept.retain(|old| match wanted.drivers.iter().find(|new| new.name == old.name) {
        Some(new) => new == old,
        None => wanted.is_starting,
    });
    let added = wanted.drivers.iter().filter(|new| !kept.contains(new));
    let all = kept.iter().chain(added).cloned().collect();
    [kept, all]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_entry_is_removed_first_and_a_silent_one_outlasts_a_restart() {
        let entries = |list: &[(&str, &str)]| -> Vec<_> {
            let entry = |&(name, id): &(&str, &str)| CSINodeDriver {
                name: name.into(),
                node_id: id.into(),
                ..Default::default()
            };
            list.iter().map(entry).collect()
        };
        let stored = entries(&[("changed", "1"), ("silent", "1")]);
        let drivers = entries(&[("changed", "2")]);
        let wanted =
            Published { node_uid: String::new(), drivers: drivers.clone(), is_starting: true };
        let expected = [entries(&[("silent", "1")]), entries(&[("silent", "1"), ("changed", "2")])];
        assert_eq!(update_steps(&stored, &wanted), expected);
        assert_eq!(
            update_steps(&stored, &Published { is_starting: false, ..wanted }),
            [vec![], drivers]
        );
    }
}

//! The devices that a kubelet has given out.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::state::{Allocation, Device, DeviceState, Owner};
use crate::host::Host;
use crate::kubelet;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint {
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    pod_device_entries: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod: String,
    container_name: String,
    resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    ids: BTreeMap<String, Vec<String>>,
}

/// Adds the allocations in the kubelet's checkpoint, for pods that are still on the node. This
/// blocks.
pub(super) fn inherit(
    mut state: DeviceState,
    host: &Host,
    plugin_dir: &Path,
) -> Result<DeviceState> {
    let path = plugin_dir.join("kubelet_internal_checkpoint");
    let checkpoint = kubelet::checkpoint::<Checkpoint>(&path)?;
    for entry in checkpoint.and_then(|it| it.data.pod_device_entries).into_iter().flatten() {
        let Entry { pod, container_name: container, resource_name: resource, ids } = entry;
        let owner = Owner { pod, container, resource, is_init: false };
        if !host.pod_dir(&owner.pod).exists()
            || state.allocations.iter().any(|it| it.owner == owner)
        {
            continue;
        }
        let allocation = Allocation { owner, ids: ids.into_values().flatten().collect() };
        let devices = state.resources.entry(allocation.owner.resource.clone()).or_default();
        // The devices count as healthy until their plugin has had time to register again. Otherwise
        // admission would find no capacity for their pods.
        for id in &allocation.ids {
            devices.entry(id.clone()).or_insert(Device { healthy: true, numa_nodes: Vec::new() });
        }
        state.allocations.push(allocation);
    }
    Ok(state)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_pods_that_are_still_here_keep_their_devices() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::for_tests(root.path());
        fs::create_dir_all(host.pod_dir("here")).unwrap();
        let entry = |pod, id| {
            serde_json::json!({"PodUID": pod, "ContainerName": "app", "AllocResp": "",
                "ResourceName": "example.com/gpu", "DeviceIDs": {"-1": [id]}})
        };
        let data =
            serde_json::json!({"PodDeviceEntries": [entry("here", "a"), entry("gone", "b")]});
        let path = root.path().join("kubelet_internal_checkpoint");
        fs::write(path, format!(r#"{{"Data": {data}, "Checksum": 1}}"#)).unwrap();
        let start = |state| inherit(state, &host, root.path()).unwrap();
        let state = start(start(DeviceState::default()));
        let [allocation] = &state.allocations[..] else { panic!("{state:?}") };
        assert_eq!(state.node_status().allocatable().get("example.com/gpu").units(), 1);
        assert_eq!(state.held(&allocation.owner), Some(&["a".to_owned()].into()));
    }
}

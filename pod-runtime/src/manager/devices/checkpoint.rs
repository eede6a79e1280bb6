//! The devices that a kubelet has given out.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::books::{Books, Device, Grant, Holder};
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

/// Adds the kubelet's grants to pods that are still on the node. This blocks.
pub(super) fn inherit(mut books: Books, host: &Host, plugin_dir: &Path) -> Result<Books> {
    let path = plugin_dir.join("kubelet_internal_checkpoint");
    let checkpoint = kubelet::checkpoint::<Checkpoint>(&path)?;
    for entry in checkpoint.and_then(|it| it.data.pod_device_entries).into_iter().flatten() {
        let Entry { pod, container_name: container, resource_name: resource, ids } = entry;
        let holder = Holder { pod, container, resource, runs_alone: false };
        if !host.pod_dir(&holder.pod).exists() || books.grants.iter().any(|it| it.holder == holder)
        {
            continue;
        }
        let grant = Grant { holder, ids: ids.into_values().flatten().collect() };
        let devices = books.resources.entry(grant.holder.resource.clone()).or_default();
        // Healthy until their plugin fails to register again, or admission would stop their pods.
        for id in &grant.ids {
            devices.entry(id.clone()).or_insert(Device { healthy: true, numa_nodes: Vec::new() });
        }
        books.grants.push(grant);
    }
    Ok(books)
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
        let start = |books| inherit(books, &host, root.path()).unwrap();
        let books = start(start(Books::default()));
        let [grant] = &books.grants[..] else { panic!("{books:?}") };
        assert_eq!(books.node_status().allocatable().get("example.com/gpu").units(), 1);
        assert_eq!(books.held(&grant.holder), Some(&["a".to_owned()].into()));
    }
}

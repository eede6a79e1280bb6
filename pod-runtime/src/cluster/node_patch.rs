//! The Node's status apart from its Ready condition, as a strategic merge patch.

use std::cmp::Reverse;

use cri_client::Client;
use serde_json::{Value, json};

use super::config::ClusterConfig;
use super::node_cache::{architecture, operating_system};
use crate::pods::Pods;
use crate::spec::Resources;
use crate::util::unblock;

/// The kubelet's `MaxNamesPerImageInNodeStatus`.
const MAX_IMAGE_NAMES: usize = 5;

/// While the runtime is down, the fields that come from it are left out of the patch, so the Node
/// keeps their last values.
pub(super) async fn status_fields(
    pods: &Pods,
    runtime: &Client,
    port: u16,
    config: &ClusterConfig,
) -> Value {
    let host = pods.host();
    let internal = |ip| json!({"type": "InternalIP", "address": ip});
    let mut addresses = Vec::from_iter(host.ips().into_iter().map(internal));
    addresses.push(json!({"type": "Hostname", "address": host.name}));
    addresses.push(json!({"$patch": "replace"}));
    let mut status = pods.node_status();
    status.conditions.retain(|condition| condition.type_ != "Ready");
    let listed = |resources: &Resources| {
        Value::from_iter(resources.iter().map(|(name, amount)| (name, amount.to_string())))
    };
    let kubelet_version = config.kubelet_version();
    let mut fields = json!({
        "capacity": listed(&status.capacity),
        "allocatable": listed(&status.allocatable()),
        "conditions": status.conditions,
        "volumesInUse": status.volumes_in_use,
        "addresses": addresses,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "nodeInfo": unblock(move || node_info(&kubelet_version)).await,
    });
    if let Ok(version) = runtime.version().await {
        fields["nodeInfo"]["containerRuntimeVersion"] =
            format!("{}://{}", version.runtime_name, version.runtime_version).into();
    }
    if let Ok(mut status) = runtime.status().await {
        status.handlers.sort_by(|a, b| a.name.cmp(&b.name));
        let handlers = status.handlers.iter().map(|handler| {
            let features = json!({
                "recursiveReadOnlyMounts": handler.features().recursive_read_only_mounts,
                "userNamespaces": handler.features().user_namespaces,
            });
            json!({"name": handler.name, "features": features})
        });
        fields["runtimeHandlers"] = handlers.collect();
        fields["features"] =
            json!({"supplementalGroupsPolicy": status.features.supplemental_groups_policy});
    }
    if let Ok(mut images) = runtime.images().await {
        images.sort_by_key(|image| (Reverse(image.size), image.id.clone()));
        let describe = |mut image: cri_client::Image| {
            image.repo_digests.sort();
            image.repo_tags.sort();
            let names = image.repo_digests.iter().chain(&image.repo_tags).take(MAX_IMAGE_NAMES);
            json!({"names": Vec::from_iter(names), "sizeBytes": image.size})
        };
        fields["images"] =
            images.into_iter().take(config.node_status_max_images).map(describe).collect();
    }
    fields
}

fn node_info(kubelet_version: &str) -> Value {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    let release = read("/etc/os-release");
    let image = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    json!({
        "kubeletVersion": kubelet_version,
        "operatingSystem": operating_system(),
        "architecture": architecture(),
        "kernelVersion": rustix::system::uname().release().to_string_lossy(),
        "osImage": image.unwrap_or_default().trim_matches('"'),
        "machineID": read("/etc/machine-id"),
        "systemUUID": read("/sys/class/dmi/id/product_uuid"),
        "bootID": read("/proc/sys/kernel/random/boot_id"),
    })
}

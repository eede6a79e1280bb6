//! The Node's status apart from its Ready condition, as a strategic merge patch.

use std::cmp::Reverse;

use cri_client::Client;
use pod_runtime::Pods;
use pod_runtime::spec::Resources;
use serde_json::{Value, json};

use super::node_view::{architecture, operating_system};
use crate::util::unblock;

/// Tools read it as a Kubernetes version, so it names the release whose API the agent speaks.
pub const VERSION: &str = concat!("v1.34.0+node-agent.", env!("CARGO_PKG_VERSION"));
/// The kubelet's `MaxNamesPerImageInNodeStatus`.
const MAX_IMAGE_NAMES: usize = 5;

/// While the runtime is down, what was reported of it is left out, and so stays.
pub(super) async fn gather(pods: &Pods, runtime: &Client, port: u16, max_images: usize) -> Value {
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
    let mut facts = json!({
        "capacity": listed(&status.capacity),
        "allocatable": listed(&status.allocatable()),
        "conditions": status.conditions,
        "volumesInUse": status.volumes_in_use,
        "addresses": addresses,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "nodeInfo": unblock(node_info).await,
    });
    if let Ok(version) = runtime.version().await {
        facts["nodeInfo"]["containerRuntimeVersion"] =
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
        facts["runtimeHandlers"] = handlers.collect();
        facts["features"] =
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
        facts["images"] = images.into_iter().take(max_images).map(describe).collect();
    }
    facts
}

fn node_info() -> Value {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    let release = read("/etc/os-release");
    let image = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    json!({
        "kubeletVersion": VERSION,
        "operatingSystem": operating_system(),
        "architecture": architecture(),
        "kernelVersion": rustix::system::uname().release().to_string_lossy(),
        "osImage": image.unwrap_or_default().trim_matches('"'),
        "machineID": read("/etc/machine-id"),
        "systemUUID": read("/sys/class/dmi/id/product_uuid"),
        "bootID": read("/proc/sys/kernel/random/boot_id"),
    })
}

//! Applying a plugin's answer to a container's config.

use cri_api::v1::{CdiDevice, ContainerConfig, Device, KeyValue, Mount};

use super::plugin::Edits;

/// As with the kubelet, nothing that the config already has is overwritten: the pod's own variables
/// and mounts win, and so do those of an earlier plugin.
pub(super) fn apply(edits: &Edits, config: &mut ContainerConfig) {
    for (name, value) in &edits.envs {
        if config.envs.iter().all(|variable| variable.key != *name) {
            config.envs.push(KeyValue::new().with_key(name).with_value(value.as_str()));
        }
    }
    for mount in &edits.mounts {
        if config.mounts.iter().all(|other| other.container_path != mount.container_path) {
            let added = Mount::new().with_container_path(&mount.container_path);
            config
                .mounts
                .push(added.with_host_path(&mount.host_path).with_readonly(mount.read_only));
        }
    }
    for device in &edits.devices {
        if config.devices.iter().all(|other| other.container_path != device.container_path) {
            let added = Device::new().with_container_path(&device.container_path);
            let added = added.with_host_path(&device.host_path);
            config.devices.push(added.with_permissions(&device.permissions));
        }
    }
    for device in &edits.cdi_devices {
        if config.cdi_devices.iter().all(|other| other.name != device.name) {
            config.cdi_devices.push(CdiDevice::new().with_name(&device.name));
        }
    }
    for (key, value) in &edits.annotations {
        config.annotations.entry(key.clone()).or_insert_with(|| value.clone());
    }
}

//! The node's devices that a container may see and use.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cri_api::v1::ContainerConfig;
use cri_api::{Error, Result};
use oci_spec::runtime::{LinuxDevice, LinuxDeviceCgroup, LinuxDeviceType};
use rustix::fs::{major, minor};

/// Paths that are left out when the node's devices are copied, because each container has its own.
const NOT_SHARED: [&str; 5] = ["/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"];
const FULL_ACCESS: &str = "rwm";

pub(super) struct Devices {
    pub nodes: Vec<LinuxDevice>,
    /// For the device cgroup. The runtime adds `/dev/null` and the other harmless ones.
    pub rules: Vec<LinuxDeviceCgroup>,
}

impl Devices {
    pub fn new(config: &ContainerConfig) -> Result<Self> {
        let privileged = config.linux().security_context().privileged;
        let mut every_device = LinuxDeviceCgroup::default();
        every_device.set_allow(privileged).set_access(Some(FULL_ACCESS.into()));
        let mut rules = vec![every_device];
        let mut nodes = Vec::new();
        for device in &config.devices {
            let bad = |why: &str| {
                Error::invalid_argument(format!("device {:?}: {why}", device.host_path))
            };
            let file = fs::metadata(&device.host_path).map_err(|error| bad(&error.to_string()))?;
            let destination = Path::new("/").join(&device.container_path);
            let found = find(device.host_path.as_str().into(), file, destination);
            if found.is_empty() {
                return Err(bad("it is neither a device nor a directory with devices"));
            }
            for node in found {
                rules.push(allow(&node, &device.permissions).map_err(bad)?);
                nodes.push(node);
            }
        }
        if privileged {
            let mut all = find("/dev".into(), fs::metadata("/dev")?, "/dev".into());
            all.retain(|node| nodes.iter().all(|asked| asked.path() != node.path()));
            nodes.extend(all);
            rules.truncate(1);
        }
        Ok(Self { nodes, rules })
    }
}

/// The rule that lets a container use `node`. No permissions mean all.
pub(super) fn allow(
    node: &LinuxDevice,
    permissions: &str,
) -> Result<LinuxDeviceCgroup, &'static str> {
    if !permissions.chars().all(|letter| FULL_ACCESS.contains(letter)) {
        return Err("permissions are made of r, w and m");
    }
    let mut rule = LinuxDeviceCgroup::from(node);
    if !permissions.is_empty() {
        rule.set_access(Some(permissions.into()));
    }
    Ok(rule)
}

/// A copy of `file` at `path`, if it is a device.
pub(super) fn node(file: &Metadata, path: &Path) -> Option<LinuxDevice> {
    let kind = match file.file_type() {
        kind if kind.is_char_device() => LinuxDeviceType::C,
        kind if kind.is_block_device() => LinuxDeviceType::B,
        _ => return None,
    };
    let mut node = LinuxDevice::default();
    node.set_path(path.to_str()?.into())
        .set_typ(kind)
        .set_major(major(file.rdev()).into())
        .set_minor(minor(file.rdev()).into())
        .set_file_mode(Some(file.mode() & 0o777))
        .set_uid(Some(file.uid()))
        .set_gid(Some(file.gid()));
    Some(node)
}

/// The device at `source`, or all those below it, as they are to appear at `destination`.
fn find(source: PathBuf, file: Metadata, destination: PathBuf) -> Vec<LinuxDevice> {
    let mut found = Vec::new();
    // An explicit stack, because a container can nest directories to any depth in a place such as
    // `/dev/hugepages`, and recursion could overflow.
    let mut pending = vec![(source, file, destination)];
    while let Some((source, file, destination)) = pending.pop() {
        if !file.is_dir() {
            found.extend(node(&file, &destination));
            continue;
        }
        for entry in fs::read_dir(source).into_iter().flatten().flatten() {
            let path = entry.path();
            if let Ok(file) = entry.metadata()
                && !NOT_SHARED.iter().any(|own| path == Path::new(own))
            {
                pending.push((path, file, destination.join(entry.file_name())));
            }
        }
    }
    found
}

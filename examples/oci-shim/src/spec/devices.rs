//! The node's devices that a container may see and use.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use cri_api::v1::ContainerConfig;
use cri_api::{Error, Result};
use rustix::fs::{major, minor};
use serde_json::{Value, json};

/// Each container has its own of these.
const NOT_SHARED: [&str; 5] = ["/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"];

pub struct Devices {
    pub nodes: Vec<Value>,
    /// For the device cgroup. The runtime adds `/dev/null` and the other harmless ones.
    pub rules: Vec<Value>,
}

impl Devices {
    pub fn new(config: &ContainerConfig) -> Result<Self> {
        let privileged = config.linux().security_context().privileged;
        let (mut nodes, mut rules) =
            (Vec::new(), vec![json!({"allow": privileged, "access": "rwm"})]);
        for device in &config.devices {
            let bad = |why: &str| {
                Error::invalid_argument(format!("device {:?}: {why}", device.host_path))
            };
            let access = if device.permissions.is_empty() { "rwm" } else { &device.permissions };
            if !access.chars().all(|letter| "rwm".contains(letter)) {
                return Err(bad("permissions are made of r, w and m"));
            }
            let file = fs::metadata(&device.host_path).map_err(|error| bad(&error.to_string()))?;
            let found = find(
                device.host_path.as_ref(),
                &file,
                &Path::new("/").join(&device.container_path),
            );
            if found.is_empty() {
                return Err(bad("it is neither a device nor a folder with devices"));
            }
            for node in found {
                rules.push(json!({
                    "allow": true,
                    "type": node["type"],
                    "major": node["major"],
                    "minor": node["minor"],
                    "access": access,
                }));
                nodes.push(node);
            }
        }
        if privileged {
            let mut all = find("/dev".as_ref(), &fs::metadata("/dev")?, "/dev".as_ref());
            all.retain(|node| nodes.iter().all(|asked| asked["path"] != node["path"]));
            nodes.extend(all);
            rules.truncate(1);
        }
        Ok(Self { nodes, rules })
    }
}

/// The device at `source`, or all those below it, as they are to appear at `destination`.
fn find(source: &Path, file: &Metadata, destination: &Path) -> Vec<Value> {
    let kind = match file.file_type() {
        kind if kind.is_char_device() => "c",
        kind if kind.is_block_device() => "b",
        kind if kind.is_dir() => {
            let entries = fs::read_dir(source).into_iter().flatten().flatten();
            return entries
                .filter(|entry| !NOT_SHARED.iter().any(|path| entry.path() == Path::new(path)))
                .filter_map(|entry| {
                    Some(find(
                        &entry.path(),
                        &entry.metadata().ok()?,
                        &destination.join(entry.file_name()),
                    ))
                })
                .flatten()
                .collect();
        }
        _ => return Vec::new(),
    };
    vec![json!({
        "path": destination.to_string_lossy(),
        "type": kind,
        "major": major(file.rdev()),
        "minor": minor(file.rdev()),
        "fileMode": file.mode() & 0o777,
        "uid": file.uid(),
        "gid": file.gid(),
    })]
}

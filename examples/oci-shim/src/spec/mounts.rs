//! The container's mounts: the kernel's file systems, and bind mounts from the node.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cri_api::v1::{IdMapping, Mount, MountPropagation, NamespaceMode};
use cri_api::{Error, Result};
use serde_json::{Value, json};

use super::Plan;
use crate::error::{Cannot, if_present};
use crate::sandbox::Sharing;

/// Returns the mounts in the order to make them, and the propagation that the root needs for them.
pub fn mounts(plan: &Plan<'_>, pod: &Sharing) -> Result<(Vec<Value>, Option<&'static str>)> {
    let security = plan.config.linux().security_context();
    let entry = |destination: &str, kind: &str, options: &str| {
        let options: Vec<_> = options.split(',').collect();
        json!({"destination": destination, "type": kind, "source": kind, "options": options})
    };
    let shared_shm = |source: &Path| {
        let mut shm = entry("/dev/shm", "bind", "rbind,rprivate");
        shm["source"] = json!(source);
        shm
    };
    let shm = match security.namespace_options().ipc {
        NamespaceMode::Pod if pod.ipc => shared_shm(&plan.pod.shm()),
        NamespaceMode::Container => {
            entry("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k")
        }
        _ => shared_shm("/dev/shm".as_ref()),
    };
    let system =
        if security.privileged { "nosuid,noexec,nodev,rw" } else { "nosuid,noexec,nodev,ro" };
    let mut all = vec![
        entry("/proc", "proc", "nosuid,noexec,nodev"),
        entry("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        entry("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        entry("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        shm,
        entry("/sys", "sysfs", system),
        entry("/sys/fs/cgroup", "cgroup", system),
    ];
    let destination = |mount: &Mount| Path::new("/").join(&mount.container_path);
    let replaced =
        |path: &str| plan.mounts.iter().any(|mount| destination(mount) == Path::new(path));
    all.retain(|mount| {
        let path = mount["destination"].as_str().unwrap_or_default();
        !(replaced(path) || path.starts_with("/dev/") && replaced("/dev"))
    });

    // A parent must not be mounted over its child.
    let mut binds: Vec<_> = plan.mounts.iter().collect();
    binds.sort_by_key(|mount| destination(mount).components().count());
    for mount in binds {
        let bind = bind(plan, mount, destination(mount));
        all.push(
            bind.map_err(|error| error.context(format!("mounting {:?}", mount.container_path)))?,
        );
    }
    let any = |wanted| plan.mounts.iter().any(|mount| mount.propagation == wanted);
    let root = any(MountPropagation::Bidirectional).then_some("rshared");
    Ok((all, root.or(any(MountPropagation::HostToContainer).then_some("rslave"))))
}

fn bind(plan: &Plan<'_>, mount: &Mount, destination: PathBuf) -> Result<Value> {
    let refuse = |why: &str| Err(Error::invalid_argument(why));
    if mount.container_path.is_empty() || !mount.host_path.starts_with('/') {
        return refuse("a mount needs a container path and an absolute host path");
    }
    let access = match (mount.readonly, mount.recursive_read_only) {
        (false, false) => "rw",
        (true, false) => "ro",
        (false, true) => return refuse("a recursively read-only mount must be read-only"),
        _ if mount.propagation != MountPropagation::Private => {
            return refuse("a recursively read-only mount must have private propagation");
        }
        _ if !plan.features.recursive_read_only_mounts => {
            return Err(Error::failed_precondition(
                "this OCI runtime or kernel has no recursively read-only mounts",
            ));
        }
        _ => "rro",
    };
    let source = Path::new(&mount.host_path);
    // The kubelet leaves it to the runtime to create a hostPath volume that has no type.
    if if_present(source.symlink_metadata()).cannot_at("look up", source)?.is_none() {
        fs::create_dir_all(source).cannot_at("create", source)?;
    }
    let source = source.canonicalize().cannot_at("resolve", source)?;
    let (propagation, needs): (_, &[&str]) = match mount.propagation {
        MountPropagation::Private => ("rprivate", &[]),
        MountPropagation::HostToContainer => ("rslave", &["shared:", "master:"]),
        MountPropagation::Bidirectional => ("rshared", &["shared:"]),
        _ => return refuse("unknown mount propagation"),
    };
    if !needs.is_empty() && !is_tagged(&fs::read("/proc/self/mountinfo")?, &source, needs) {
        return Err(Error::failed_precondition(format!(
            "{} is not on a shared mount",
            source.display()
        )));
    }
    let mappings = |all: &[IdMapping]| {
        let one = |it: &IdMapping| json!({"containerID": it.container_id, "hostID": it.host_id, "size": it.length});
        (!all.is_empty()).then(|| all.iter().map(one).collect::<Vec<_>>())
    };
    let source = source
        .to_str()
        .ok_or_else(|| Error::invalid_argument(format!("{source:?} is not UTF-8")))?;
    Ok(json!({
        "destination": destination,
        "type": "bind",
        "source": source,
        "options": ["rbind", propagation, access],
        "uidMappings": mappings(&mount.uid_mappings),
        "gidMappings": mappings(&mount.gid_mappings),
    }))
}

/// Whether the mount that holds `path` has one of the propagation `tags` in `mountinfo`.
fn is_tagged(mountinfo: &[u8], path: &Path, tags: &[&str]) -> bool {
    let mut escaped = Vec::new();
    for byte in path.as_os_str().as_bytes() {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => escaped.extend(format!("\\{byte:03o}").bytes()),
            _ => escaped.push(*byte),
        }
    }
    let (escaped, table) = (String::from_utf8_lossy(&escaped), String::from_utf8_lossy(mountinfo));
    let rows = table
        .lines()
        .map(|line| line.split(' ').skip(4).take_while(|field| *field != "-").collect::<Vec<_>>());
    let holding =
        rows.filter(|row| row.first().is_some_and(|point| Path::new(&*escaped).starts_with(point)));
    // Of several mounts on one point the last is on top, and `max_by_key` picks the last.
    let innermost = holding.max_by_key(|row| row[0].len());
    innermost
        .is_some_and(|row| row.iter().any(|field| tags.iter().any(|tag| field.starts_with(tag))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn propagation_is_that_of_the_innermost_and_topmost_mount() {
        let table = b"1 0 8:1 / / rw shared:1 - ext4 /dev/a rw\n\
            2 1 8:1 / /my\\040disk rw shared:2 - ext4 /dev/a rw\n\
            3 2 8:1 / /my\\040disk rw - ext4 shared:x rw\n\
            4 1 8:1 / /mnt rw master:1 - ext4 /dev/a rw\n";
        let shared = |path: &str| is_tagged(table, path.as_ref(), &["shared:"]);
        assert!(shared("/var/lib") && shared("/mnt2"));
        assert!(!shared("/my disk/data") && !shared("/mnt"));
        assert!(is_tagged(table, "/mnt/a".as_ref(), &["shared:", "master:"]));
    }
}

//! The container's mounts: the kernel's file systems, and bind mounts from the node.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cri_api::v1::{
    IdMapping, LinuxContainerSecurityContext, Mount, MountPropagation, NamespaceMode,
    RuntimeHandlerFeatures,
};
use cri_api::{Error, Result};
use oci_spec::runtime as oci;

use super::error::cannot;
use super::host::Host;
use super::namespaces::{PodNamespaces, id_mapping};

/// `/proc`, `/dev` and `/sys`, less what one of the `binds` replaces.
pub(super) fn kernel_mounts(
    host: &Host,
    security: &LinuxContainerSecurityContext,
    pod: &PodNamespaces,
    pod_shm: Option<&Path>,
    binds: &[Mount],
) -> Result<Vec<oci::Mount>> {
    let kernel = |destination: &str, kind: &str, options: &str| {
        mount(destination.as_ref(), kind, kind.as_ref(), options)
    };
    let shared_shm = |source: &Path| mount("/dev/shm".as_ref(), "bind", source, "rbind,rprivate");
    let shm = match security.namespace_options().ipc {
        NamespaceMode::Pod if pod.ipc => shared_shm(
            pod_shm.ok_or_else(|| Error::unimplemented("this runtime gives a pod no /dev/shm"))?,
        ),
        NamespaceMode::Container => {
            kernel("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k")
        }
        _ => shared_shm("/dev/shm".as_ref()),
    };
    let system =
        if security.privileged { "nosuid,noexec,nodev,rw" } else { "nosuid,noexec,nodev,ro" };
    // A privileged container has no cgroup namespace, so its cgroup mount sets the options of the
    // node's own. Repeating them keeps them unchanged.
    let mut cgroup = vec![system];
    cgroup.extend(host.cgroup_mount_options.iter().filter(|_| security.privileged));
    let mut all = vec![
        kernel("/proc", "proc", "nosuid,noexec,nodev"),
        kernel("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        kernel("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        kernel("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        shm,
        kernel("/sys", "sysfs", system),
        kernel("/sys/fs/cgroup", "cgroup", &cgroup.join(",")),
    ];
    let replaced = |path: &Path| binds.iter().any(|bind| destination(bind) == path);
    let dev = Path::new("/dev");
    all.retain(|mount| {
        !(replaced(mount.destination()) || mount.destination().starts_with(dev) && replaced(dev))
    });
    Ok(all)
}

/// The propagation that the container's root needs for that of `binds` to work.
pub(super) fn root_propagation(binds: &[Mount]) -> Option<&'static str> {
    let any = |wanted| binds.iter().any(|bind| bind.propagation == wanted);
    let shared = any(MountPropagation::Bidirectional).then_some("rshared");
    shared.or(any(MountPropagation::HostToContainer).then_some("rslave"))
}

pub(super) fn destination(mount: &Mount) -> PathBuf {
    Path::new("/").join(&mount.container_path)
}

pub(super) fn bind(asked: &Mount, features: &RuntimeHandlerFeatures) -> Result<oci::Mount> {
    let bind = || {
        if asked.container_path.is_empty() || !asked.host_path.starts_with('/') {
            return refuse("a mount needs a container path and an absolute host path");
        }
        let access = access(asked, features)?;
        let source = source(asked.host_path.as_ref())?;
        let propagation = propagation(asked, &source)?;
        let mappings = |all: &[IdMapping]| {
            (!all.is_empty()).then(|| all.iter().map(id_mapping).collect()).transpose()
        };
        let mut options = format!("rbind,{propagation},{access}");
        for option in &asked.mount_options {
            if !["noexec", "nodev", "nosuid"].contains(&option.as_str()) {
                return refuse(&format!(
                    "the mount option {option:?} is not noexec, nodev or nosuid"
                ));
            }
            options.extend([",", option]);
        }
        let mut bind = mount(&destination(asked), "bind", &source, &options);
        bind.set_uid_mappings(mappings(&asked.uid_mappings)?);
        bind.set_gid_mappings(mappings(&asked.gid_mappings)?);
        Ok(bind)
    };
    bind().map_err(|error| error.context(format!("mounting {:?}", asked.container_path)))
}

fn mount(destination: &Path, kind: &str, source: &Path, options: &str) -> oci::Mount {
    let mut mount = oci::Mount::default();
    mount
        .set_destination(destination.into())
        .set_typ(Some(kind.into()))
        .set_source(Some(source.into()))
        .set_options(Some(options.split(',').map(Into::into).collect()));
    mount
}

fn access(mount: &Mount, features: &RuntimeHandlerFeatures) -> Result<&'static str> {
    match (mount.readonly, mount.recursive_read_only) {
        (false, false) => Ok("rw"),
        (true, false) => Ok("ro"),
        (false, true) => refuse("a recursively read-only mount must be read-only"),
        _ if mount.propagation != MountPropagation::Private => {
            refuse("a recursively read-only mount must have private propagation")
        }
        _ if !features.recursive_read_only_mounts => Err(Error::failed_precondition(
            "this OCI runtime or kernel has no recursively read-only mounts",
        )),
        _ => Ok("rro"),
    }
}

/// The real path of `host_path`.
fn source(host_path: &Path) -> Result<PathBuf> {
    // The kubelet leaves it to the runtime to create a hostPath volume that has no type.
    if host_path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        fs::create_dir_all(host_path).map_err(cannot("create", host_path))?;
    }
    let source = host_path.canonicalize().map_err(cannot("resolve", host_path))?;
    if source.to_str().is_none() {
        return refuse(&format!("{source:?} is not UTF-8"));
    }
    Ok(source)
}

fn propagation(mount: &Mount, source: &Path) -> Result<&'static str> {
    let (option, needs): (_, &[&str]) = match mount.propagation {
        MountPropagation::Private => return Ok("rprivate"),
        MountPropagation::HostToContainer => ("rslave", &["shared:", "master:"]),
        MountPropagation::Bidirectional => ("rshared", &["shared:"]),
        _ => return refuse("unknown mount propagation"),
    };
    if !is_tagged(&fs::read("/proc/self/mountinfo")?, source, needs) {
        let problem = format!("{} is not on a shared mount", source.display());
        return Err(Error::failed_precondition(problem));
    }
    Ok(option)
}

fn refuse<T>(why: &str) -> Result<T> {
    Err(Error::invalid_argument(why))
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
    let escaped = String::from_utf8_lossy(&escaped);
    let table = String::from_utf8_lossy(mountinfo);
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

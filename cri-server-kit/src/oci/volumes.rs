//! The directories that an image declares as `VOLUME`.
//!
//! Each becomes a directory on the node's disk. There it is writable under a read-only root,
//! `fsync` works, and a nested container engine can mount overlays.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Component, Path, PathBuf};

use cri_api::Result;
use cri_api::v1::Mount;

use super::error::cannot;
use super::namespaces::UserMapping;
use super::rootfs::resolve_in;

/// No volume is made at or below these. Images that run systemd declare `/sys/fs/cgroup`, and an
/// empty volume would hide the real mount.
const KERNEL_DIRS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Makes the volumes in `dir` and returns their mounts, each parent before its children.
pub(super) fn create(
    rootfs: &Path,
    declared: &[String],
    dir: &Path,
    others: &[Mount],
    user: Option<UserMapping>,
) -> Result<Vec<Mount>> {
    if declared.is_empty() {
        return Ok(Vec::new());
    }
    let rootfs = rootfs.canonicalize().map_err(cannot("resolve", rootfs))?;
    let taken = others.iter().map(|mount| real_path(&rootfs, &mount.container_path));
    let taken: Vec<_> = taken.chain(KERNEL_DIRS.map(PathBuf::from)).collect();
    // A path at or below another mount gets no volume, which would hide part of that mount.
    // containerd skips only exact matches.
    let is_free = |path: &PathBuf| !taken.iter().any(|mount| path.starts_with(mount));
    let paths: BTreeSet<_> = declared.iter().map(|path| real_path(&rootfs, path)).collect();

    let mut mounts = Vec::new();
    for path in paths.into_iter().filter(is_free) {
        let path = path.to_string_lossy();
        let content = match resolve_in(&rootfs, &path) {
            Ok(found) if found == rootfs || !found.is_dir() => continue,
            Ok(found) => Some(found),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(cannot("find the image's", Path::new(&*path))(error)),
        };
        let volume = dir.join(mounts.len().to_string());
        fs::create_dir_all(dir)
            .and_then(|()| fill(&volume, content.as_deref(), user))
            .map_err(cannot("make the image's volume", Path::new(&*path)))?;
        let mount = Mount::new().with_container_path(path).with_selinux_relabel(true);
        mounts.push(mount.with_host_path(volume.to_string_lossy()));
    }
    Ok(mounts)
}

fn fill(volume: &Path, content: Option<&Path>, user: Option<UserMapping>) -> io::Result<()> {
    if let Some(content) = content {
        return cri_fs::copy_tree(content, volume);
    }
    fs::create_dir(volume)?;
    fs::set_permissions(volume, Permissions::from_mode(0o755))?;
    chown(volume, user.map(|user| user.uids.root), user.map(|user| user.gids.root))
}

/// Where `path` leads in the container, following the image's links as far as the path exists.
fn real_path(rootfs: &Path, path: &str) -> PathBuf {
    let mut real = PathBuf::from("/");
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => real.push(name),
            Component::ParentDir => drop(real.pop()),
            _ => continue,
        }
        if let Ok(on_node) = resolve_in(rootfs, &real.to_string_lossy())
            && let Ok(inside) = on_node.strip_prefix(rootfs)
        {
            real = Path::new("/").join(inside);
        }
    }
    real
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_volume_is_a_copy_and_hides_no_other_mount() {
        let dir = tempfile::tempdir().unwrap();
        let rootfs = dir.path().join("rootfs");
        for directory in ["run", "var/lib/db", "srv/www"] {
            fs::create_dir_all(rootfs.join(directory)).unwrap();
        }
        fs::write(rootfs.join("srv/www/index"), "hello").unwrap();
        symlink("/run", rootfs.join("var/run")).unwrap();
        symlink("/var/lib/db", rootfs.join("db")).unwrap();
        let declared = [
            "srv/www/",
            "/srv",
            "/absent",
            "/var/run/app",
            "/run/app",
            "/db",
            "/var/lib/db/logs",
            "/",
            "/..",
            "/srv/www/index",
            "/sys/fs/cgroup",
        ];
        let declared = declared.map(String::from);
        let claim = [Mount::new().with_container_path("/var/lib")];

        let mounts = create(&rootfs, &declared, &dir.path().join("v"), &claim, None).unwrap();
        let paths: Vec<_> = mounts.iter().map(|mount| mount.container_path.as_str()).collect();
        assert_eq!(paths, ["/absent", "/run/app", "/srv", "/srv/www"]);
        assert_eq!(fs::read_dir(&mounts[0].host_path).unwrap().count(), 0);
        assert_eq!(fs::read(format!("{}/index", mounts[3].host_path)).unwrap(), b"hello");
    }
}

//! The shim's directories, and who may enter them.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::{Error, Result};
use cri_server_kit::oci::UserMapping;
use examples_common::{if_present, unblock};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::error::Cannot;

pub const PODS: &str = "pods";
pub const BUNDLES: &str = "bundles";
/// The version of the layout of the root directory and of the volatile one.
const FORMAT: &str = "1";
/// A shim that was just killed may hold the lock a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the root directory and returns its real path.
pub fn create_root(root: &Path) -> Result<PathBuf> {
    let marker = root.join("format");
    let found = if_present(fs::read_to_string(&marker)).cannot_at("read", &marker)?;
    // A power cut can leave it empty.
    let found = found.as_deref().unwrap_or_default().trim_matches(['\n', '\0']);
    if !found.is_empty() && found != FORMAT {
        return Err(Error::failed_precondition(format!(
            "{} has format version {found}, and this shim reads only {FORMAT}",
            root.display()
        )));
    }
    // The root of a pod's user namespace has to pass through these to reach its own directory.
    for dir in [root.join(PODS), root.join(BUNDLES)] {
        DirBuilder::new().recursive(true).mode(0o711).create(&dir).cannot_at("create", &dir)?;
    }
    if found.is_empty() {
        fs::write(&marker, format!("{FORMAT}\n")).cannot_at("write", &marker)?;
    }
    root.canonicalize().cannot_at("resolve", root)
}

/// Keeps other shims out of `root` until the file is dropped. The kit's own lock is taken too late:
/// by then the image store has opened, and deleted the layers of unfinished pulls.
pub async fn lock(root: &Path) -> Result<File> {
    let dir = File::open(root).cannot_at("open", root)?;
    let root = root.to_owned();
    unblock(move || match cri_fs::try_lock_for(&dir, LOCK_TIMEOUT) {
        Err(TryLockError::WouldBlock) => {
            Err(Error::failed_precondition(format!("another shim is using {}", root.display())))
        }
        locked => locked.map(|()| dir).cannot_at("lock", &root),
    })
    .await
}

/// Makes the directory under `/run` for state that a reboot must clear, or that must be writable
/// when the disk is full.
pub fn create_volatile(root: &Path) -> Result<PathBuf> {
    let identity = root.metadata().cannot_at("look up", root)?;
    let dir = PathBuf::from(format!("/run/oci-shim/{}-{}", identity.dev(), identity.ino()));
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).cannot_at("create", &dir)?;
    Ok(dir)
}

/// Makes a directory that only root can enter, and the root of `users` if there is one.
pub fn create_for(dir: &Path, users: Option<UserMapping>) -> Result<()> {
    DirBuilder::new().mode(0o700).create(dir).cannot_at("create", dir)?;
    if let Some(users) = users {
        chown(dir, None, Some(users.gids.root)).cannot_at("hand over", dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o710)).cannot_at("hand over", dir)?;
    }
    Ok(())
}

/// Removes every mount at `path`, and all below them. There need be none.
pub fn unmount(path: &Path) -> Result<()> {
    loop {
        match rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error).cannot_at("unmount", path),
        }
    }
}

pub fn remove(dir: &Path) -> Result<()> {
    cri_fs::remove_all(dir).cannot_at("remove", dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_marked_as_version_one() {
        let dir = tempfile::tempdir().unwrap();
        let root = create_root(&dir.path().join("root")).unwrap();
        assert_eq!(fs::read(root.join("format")).unwrap(), b"1\n");
        assert_eq!(create_root(&root).unwrap(), root);
    }

    #[test]
    fn a_newer_root_is_refused_untouched() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("format"), "2\n").unwrap();
        assert!(create_root(root.path()).unwrap_err().message().contains("version 2"));
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
        assert_eq!(fs::read(root.path().join("format")).unwrap(), b"2\n");
    }
}

//! Root file systems that the store mounts itself.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::manifest::ImageConfig;
use crate::overlay::Overlay;

/// An image that is mounted with a writable layer, until its owner is
/// [released](crate::ImageStore::release).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RootFs {
    /// The mount point, for an OCI config's `root.path`.
    pub path: PathBuf,
    /// Where changes go. Its size is what the container has written.
    pub writable_layer: PathBuf,
    /// What the image says about running it.
    pub config: ImageConfig,
}

/// Fills the empty directory `dir`.
pub fn mount(dir: &Path, lower_dirs: &[PathBuf], config: ImageConfig) -> io::Result<RootFs> {
    let [path, upper, work] = ["rootfs", "upper", "work"].map(|name| dir.join(name));
    [&path, &upper, &work].into_iter().try_for_each(fs::create_dir)?;
    Overlay::new(lower_dirs).writable(&upper, &work).mount(&path)?;
    Ok(RootFs { path, writable_layer: upper, config })
}

/// Copes with a directory that is missing, half made, or no longer mounted after a reboot.
pub fn remove(dir: &Path) -> io::Result<()> {
    match unmount(dir.join("rootfs"), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        // `EPERM` means that we lack the privilege to have mounted anything. If something is
        // mounted all the same, `remove_all` reports it.
        Ok(()) | Err(Errno::NOENT | Errno::INVAL | Errno::PERM) => cri_fs::remove_all(dir),
        Err(error) => Err(error.into()),
    }
}

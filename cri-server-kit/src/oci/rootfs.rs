//! Paths inside a root file system that an image controls.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// Resolves `path` as a process whose root is `root` would, so that no link in an image can lead
/// out of it. The result is a path on the node. Blocks, and needs Linux 5.6.
///
/// # Errors
///
/// If there is no such file in `root`.
pub fn resolve_in(root: &Path, path: &str) -> io::Result<PathBuf> {
    let root = File::open(root)?;
    let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let handle = loop {
        match openat2(&root, format!("./{path}"), flags, Mode::empty(), how) {
            // `openat2` returns `EAGAIN` if a rename or mount anywhere on the node raced with
            // resolving a `..`.
            Err(Errno::AGAIN) => {}
            opened => break opened?,
        }
    };
    fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_stay_inside_the_image() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("root");
        fs::create_dir_all(root.join("etc")).unwrap();
        std::os::unix::fs::symlink("/etc", root.join("absolute")).unwrap();
        std::os::unix::fs::symlink("../../etc", root.join("relative")).unwrap();
        for path in ["absolute", "/relative", "../../etc"] {
            assert_eq!(resolve_in(&root, path).unwrap(), root.join("etc"), "{path}");
        }
        assert_eq!(resolve_in(&root, "").unwrap(), root);
    }
}

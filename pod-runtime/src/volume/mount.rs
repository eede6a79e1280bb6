//! The mounts that the agent makes itself: tmpfs volumes and pinned sub-paths. All need root.

#[cfg(not(target_os = "linux"))]
pub(super) use elsewhere::*;
#[cfg(target_os = "linux")]
pub(super) use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::{CString, OsString};
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStringExt;
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};

    use rustix::mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change,
        unmount,
    };

    use crate::volume::sub_path::open_beneath;

    /// Whether a file system such as a tmpfs is mounted on a directory.
    pub(crate) fn is_mount_point(dir: &Path) -> io::Result<bool> {
        Ok(fs::metadata(dir)?.dev() != fs::metadata(dir.join(".."))?.dev())
    }

    /// Mounts a tmpfs of `size` bytes on a directory.
    pub(crate) fn tmpfs(dir: &Path, size: i64) -> io::Result<()> {
        let options = CString::new(format!("size={size}"))?;
        Ok(mount("tmpfs", dir, "tmpfs", MountFlags::NODEV, options.as_c_str())?)
    }

    /// Binds a path inside a volume to `pin`, making it as a directory if it is missing.
    ///
    /// Containers can write to the volume. If the runtime were handed the path itself, one of
    /// them could turn it into a link to anywhere on the node.
    pub(crate) fn pin_sub_path(volume: &Path, sub_path: &Path, pin: &Path) -> io::Result<()> {
        let source = open_beneath(volume, sub_path)?;
        fs::create_dir_all(pin.parent().unwrap_or(pin))?;
        while detach(pin).is_ok() {}
        // A mount point must be of the source's type, so remove whatever an earlier run left. If
        // that fails, the next step reports it.
        let _ = fs::remove_file(pin).or_else(|_| fs::remove_dir(pin));
        if source.metadata()?.is_dir() {
            fs::create_dir(pin)?;
        } else {
            File::create(pin)?;
        }
        Ok(mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), pin)?)
    }

    /// Unmounts everything below a directory, so that removing it cannot reach the node's files.
    pub(crate) fn unmount_below(dir: &Path) -> io::Result<()> {
        if !dir.exists() {
            return Ok(());
        }
        let mut points = points_below(dir)?;
        points.sort();
        for point in &points {
            // A mount that was detached with its parent gives an error here. The check below
            // catches real failures.
            let _ = detach(point);
        }
        match if points.is_empty() { None } else { points_below(dir)?.pop() } {
            Some(point) => Err(io::Error::other(format!("cannot unmount {}", point.display()))),
            None => Ok(()),
        }
    }

    /// The mount points at or below `dir`, even bind mounts and shares whose server is down.
    pub(crate) fn points_below(dir: &Path) -> io::Result<Vec<PathBuf>> {
        // Not through procfs, which leaves spaces escaped and fails on a name that is not UTF-8.
        let table = fs::read("/proc/self/mounts")?;
        let lines = table.split(|byte| *byte == b'\n');
        let points = lines.filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
        Ok(points.map(unescape).filter(|point| point.starts_with(dir)).collect())
    }

    /// Detaches a mount with those inside it. They are made private first, or else the unmount
    /// would propagate to the originals of a recursive bind.
    fn detach(point: &Path) -> rustix::io::Result<()> {
        mount_change(point, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
    }

    /// The kernel writes awkward bytes as `\ooo`.
    fn unescape(field: &[u8]) -> PathBuf {
        let mut parts = field.split(|byte| *byte == b'\\');
        let mut bytes = parts.next().unwrap_or_default().to_vec();
        for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
            bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
            bytes.extend(rest);
        }
        OsString::from_vec(bytes).into()
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn mount_points_are_unescaped() {
            assert_eq!(unescape(br"/my\040pods/a\134b"), Path::new(r"/my pods/a\b"));
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::io;
    use std::path::{Path, PathBuf};

    pub(crate) fn is_mount_point(_: &Path) -> io::Result<bool> {
        Ok(false)
    }

    pub(crate) fn points_below(_: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    pub(crate) fn tmpfs(_: &Path, _: i64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn pin_sub_path(_: &Path, _: &Path, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn unmount_below(_: &Path) -> io::Result<()> {
        Ok(())
    }
}

//! Owners, modes, times and extended attributes.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

const OPAQUE_XATTR: &str = "trusted.overlay.opaque";
/// Linux's `XATTR_SIZE_MAX` and `XATTR_LIST_MAX`.
const MAX_XATTR_SIZE: usize = 64 << 10;

/// The mtime that marks a directory for which the archive has no entry, until it inherits its
/// attributes from the layers below. No real entry has it, since times before 1970 are read as
/// zero.
pub const IMPLIED: Timespec = Timespec { tv_sec: -1, tv_nsec: 0 };

#[derive(Clone)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: Timespec,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Attributes {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let stat = fs::fstat(&file)?;
        let mut buffer = vec![0u8; MAX_XATTR_SIZE];
        let length = match fs::flistxattr(&file, &mut buffer[..]) {
            Err(Errno::NOTSUP) => 0,
            outcome => outcome?,
        };
        let keys = buffer[..length].to_vec();
        let mut xattrs = Vec::new();
        for key in keys.split(|&byte| byte == 0).filter(|key| !key.is_empty()) {
            let length = fs::fgetxattr(&file, key, &mut buffer[..])?;
            xattrs.push((key.to_vec(), buffer[..length].to_vec()));
        }
        let mode = stat.st_mode & 0o7777;
        Ok(Self { mode, uid: stat.st_uid, gid: stat.st_gid, mtime: mtime(&stat), xattrs })
    }

    /// Applies the attributes to an open file or directory.
    ///
    /// Most files are created with the right owner and mode, and `fstat` is much cheaper than
    /// setting them, so it checks first. The owner is set before the rest, because changing it
    /// clears set-uid bits and capabilities.
    pub fn set(&self, file: impl AsFd) -> io::Result<()> {
        let stat = fs::fstat(&file)?;
        let changes_owner = (stat.st_uid, stat.st_gid) != (self.uid, self.gid);
        if changes_owner {
            fs::fchown(&file, Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid)))?;
        }
        self.set_xattrs(|key, value| fs::fsetxattr(&file, key, value, XattrFlags::empty()))?;
        let may_have_changed = !self.xattrs.is_empty() || (changes_owner && self.mode > 0o777);
        if may_have_changed || stat.st_mode & 0o7777 != self.mode {
            fs::fchmod(&file, Mode::from(self.mode))?;
        }
        set_mtime(&file, self.mtime)
    }

    /// For links, devices and FIFOs, which cannot be opened.
    pub fn set_at(&self, parent: impl AsFd, name: &OsStr) -> io::Result<()> {
        let uid = Some(Uid::from_raw(self.uid));
        let gid = Some(Gid::from_raw(self.gid));
        fs::chownat(&parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        self.set_xattrs(|key, value| {
            fs::lsetxattr(by_descriptor(&parent, name), key, value, XattrFlags::empty())
        })?;
        // `chmod` would follow a symbolic link.
        if file_type(&fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?) != FileType::Symlink {
            fs::chmodat(&parent, name, Mode::from(self.mode), AtFlags::empty())?;
        }
        Ok(fs::utimensat(&parent, name, &both(self.mtime), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn set_xattrs(&self, set: impl Fn(&OsStr, &[u8]) -> Result<(), Errno>) -> io::Result<()> {
        for (key, value) in self.xattrs.iter().filter(|(key, _)| is_for_images(key)) {
            let key = OsStr::from_bytes(key);
            match set(key, value) {
                // Only files and directories can have `user.` attributes.
                Err(Errno::PERM) if key.as_bytes().starts_with(b"user.") => {}
                Err(Errno::NOTSUP) => tracing::debug!(?key, "the filesystem lacks this attribute"),
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

/// False for the attributes with which an image could instruct overlayfs or choose its own SELinux
/// label.
fn is_for_images(xattr: &[u8]) -> bool {
    ![&b"trusted."[..], b"user.overlay.", b"security.selinux"].iter().any(|p| xattr.starts_with(p))
}

#[allow(clippy::useless_conversion, reason = "the fields' types differ between architectures")]
pub fn mtime(stat: &Stat) -> Timespec {
    Timespec { tv_sec: stat.st_mtime.into(), tv_nsec: stat.st_mtime_nsec.try_into().unwrap_or(0) }
}

pub fn set_mtime(file: impl AsFd, time: Timespec) -> io::Result<()> {
    Ok(fs::futimens(file, &both(time))?)
}

fn both(time: Timespec) -> Timestamps {
    Timestamps { last_access: time, last_modification: time }
}

pub fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// overlayfs takes the character device 0:0 to mean that a name was deleted.
pub fn is_whiteout(stat: &Stat) -> bool {
    file_type(stat) == FileType::CharacterDevice && stat.st_rdev == 0
}

/// Hides all that lower layers have in this directory.
pub fn make_opaque(directory: impl AsFd) -> io::Result<()> {
    Ok(fs::fsetxattr(directory, OPAQUE_XATTR, b"y", XattrFlags::empty())?)
}

pub fn is_opaque(directory: impl AsFd) -> bool {
    fs::fgetxattr(directory, OPAQUE_XATTR, &mut [0u8; 1][..]).is_ok()
}

/// A path to `name` through `/proc/self/fd`, for the calls that have no `*at` form.
pub fn by_descriptor(parent: impl AsFd, name: &OsStr) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", parent.as_fd().as_raw_fd())).join(name)
}

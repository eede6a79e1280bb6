//! Copying a tree with all its attributes.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lgetxattr, llistxattr,
    lsetxattr, mknodat, utimensat,
};
use rustix::io::Errno;

use crate::remove::remove_all;
use crate::traverse::{Visitor, open_directory, traverse};

/// Linux's `XATTR_LIST_MAX` and `XATTR_SIZE_MAX`.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// Copies the directory `from` to the new directory `to`, with owners, modes, times, hard links,
/// special files, and extended attributes other than SELinux labels. Neither tree may change
/// meanwhile. While it runs it also uses the name `to` with `.links` added.
///
/// # Errors
///
/// If `to` exists, or at the first entry that cannot be copied. What was copied is left.
pub fn copy_tree(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    let from = from.as_ref();
    let to = to.as_ref();
    let source = File::open(from)?;
    fs::create_dir(to)?;
    let mut copier = Copier {
        directory: File::open(to)?,
        depth: 0,
        links: to.with_added_extension("links"),
        buffer: vec![0; MAX_XATTR_BYTES],
    };
    let copied = traverse(from, &mut copier);
    remove_all(&copier.links).and(copied)?;
    copier.copy_attributes(from, &source.metadata()?, to)
}

struct Copier {
    /// The copy of the directory that is being visited.
    directory: File,
    depth: usize,
    /// A directory with a hard link to each copied file that has several names. Later names are
    /// linked from here, because the path of the first copy may be too long to use.
    links: PathBuf,
    buffer: Vec<u8>,
}

impl Visitor for Copier {
    fn file(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
        if self.depth == 0 {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let from = short_path(parent, name);
        let to = short_path(self.directory.as_fd(), name);
        let metadata = from.symlink_metadata()?;
        let link = self.links.join(format!("{}-{}", metadata.dev(), metadata.ino()));
        if metadata.nlink() > 1 && link.symlink_metadata().is_ok() {
            return fs::hard_link(link, to);
        }
        match FileType::from_raw_mode(metadata.mode()) {
            FileType::RegularFile => drop(fs::copy(&from, &to)?),
            FileType::Symlink => symlink(fs::read_link(&from)?, &to)?,
            special => mknodat(CWD, &to, special, Mode::empty(), metadata.rdev())?,
        }
        self.copy_attributes(&from, &metadata, &to)?;
        if metadata.nlink() > 1 {
            fs::create_dir_all(&self.links)?;
            fs::hard_link(to, link)?;
        }
        Ok(())
    }

    fn enter(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
        let Some(source) = open_directory(parent, name)? else { return Ok(None) };
        if self.depth > 0 {
            let to = short_path(self.directory.as_fd(), name);
            fs::create_dir(&to)?;
            self.directory = File::open(to)?;
        }
        self.depth += 1;
        Ok(Some(source))
    }

    /// A directory gets its attributes after its contents. Its mode may forbid writing, and adding
    /// entries changes its times.
    fn leave(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
        self.depth -= 1;
        if self.depth == 0 {
            return Ok(());
        }
        self.directory = File::open(short_path(self.directory.as_fd(), c".."))?;
        let from = short_path(parent, name);
        let to = short_path(self.directory.as_fd(), name);
        self.copy_attributes(&from, &from.symlink_metadata()?, &to)
    }
}

impl Copier {
    /// The owner comes first, because changing it clears set-id bits and file capabilities.
    fn copy_attributes(&mut self, from: &Path, metadata: &Metadata, to: &Path) -> io::Result<()> {
        lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
        match self.copy_xattrs(from, to) {
            Err(Errno::NOTSUP) => {}
            copied => copied?,
        }
        if !metadata.is_symlink() {
            fs::set_permissions(to, metadata.permissions())?;
        }
        let times = Timestamps {
            last_access: Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() as _ },
            last_modification: Timespec {
                tv_sec: metadata.mtime(),
                tv_nsec: metadata.mtime_nsec() as _,
            },
        };
        Ok(utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn copy_xattrs(&mut self, from: &Path, to: &Path) -> Result<(), Errno> {
        let length = llistxattr(from, &mut self.buffer[..])?;
        let names = self.buffer[..length].to_vec();
        for name in names.split(|byte| *byte == 0) {
            if !name.is_empty() && name != b"security.selinux" {
                let length = lgetxattr(from, name, &mut self.buffer[..])?;
                lsetxattr(to, name, &self.buffer[..length], XattrFlags::empty())?;
            }
        }
        Ok(())
    }
}

fn short_path(directory: BorrowedFd<'_>, name: &CStr) -> PathBuf {
    let directory = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    directory.join(OsStr::from_bytes(name.to_bytes()))
}

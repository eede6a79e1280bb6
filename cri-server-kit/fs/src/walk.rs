//! Visiting each entry of a tree through a handle that the workload cannot redirect.

use std::ffi::CStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};

use crate::traverse::{Visitor, open_directory, traverse};

/// A file, directory or link that [`walk`] has reached.
#[derive(Debug)]
pub struct Entry {
    handle: File,
    metadata: Metadata,
}

impl Entry {
    /// Its metadata. For a symbolic link, that of the link itself.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// A short path under `/proc/self/fd` that names exactly this entry during the visit, even if
    /// the workload renames or replaces it.
    ///
    /// Use it with the calls that follow links: `chown`, `chmod` and `setxattr`, not `lchown` or
    /// `lsetxattr`. If the entry is a symbolic link they change the link, never its target.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

/// Calls `visit` for `path` and everything below it, each directory before its contents. What
/// vanishes meanwhile is passed over, as is a missing `path`.
///
/// # Errors
///
/// The first error from `visit` or from reading a directory, other than `NotFound`.
pub fn walk(path: impl AsRef<Path>, visit: impl FnMut(&Entry) -> io::Result<()>) -> io::Result<()> {
    traverse(path.as_ref(), &mut Walker(visit))
}

struct Walker<F>(F);

impl<F: FnMut(&Entry) -> io::Result<()>> Walker<F> {
    fn visit(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Entry> {
        // `O_PATH` gives a handle without opening the file, so a device is not activated and a FIFO
        // does not block.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = File::from(openat(parent, name, flags, Mode::empty())?);
        let entry = Entry { metadata: handle.metadata()?, handle };
        (self.0)(&entry)?;
        Ok(entry)
    }
}

impl<F: FnMut(&Entry) -> io::Result<()>> Visitor for Walker<F> {
    fn file(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
        self.visit(parent, name).map(drop)
    }

    fn enter(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
        open_directory(self.visit(parent, name)?.handle.as_fd(), c".")
    }
}

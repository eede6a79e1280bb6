//! Deleting a tree.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, chmodat, fchmod, fstat, unlinkat};
use rustix::io::Errno;

use crate::traverse::{Visitor, open_directory, traverse};

/// Deletes `path` and everything below it. It may be a file or a link, or be missing already.
///
/// # Errors
///
/// Stops at the first entry that cannot be deleted. For a mount point, which may hold a user's
/// volume and is never entered, the kind is [`ResourceBusy`](io::ErrorKind::ResourceBusy).
pub fn remove_all(path: impl AsRef<Path>) -> io::Result<()> {
    traverse(path.as_ref(), &mut Remover)
}

struct Remover;

impl Visitor for Remover {
    fn file(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
        unlinkat(parent, name, AtFlags::empty()).map_err(|error| explain(error, name))
    }

    fn enter(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
        // `rmdir` is tried first to detect mount points, even bind mounts of the same file system.
        // It fails with `EBUSY` on those, and with `ENOTEMPTY` on an ordinary directory with
        // entries.
        match unlinkat(parent, name, AtFlags::REMOVEDIR) {
            Ok(()) => Ok(None),
            Err(Errno::NOTEMPTY | Errno::EXIST) => open_writable(parent, name),
            Err(error) => Err(explain(error, name)),
        }
    }

    fn leave(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
        unlinkat(parent, name, AtFlags::REMOVEDIR).map_err(|error| explain(error, name))
    }
}

/// Opens a directory and gives its owner full access. A container may leave read-only directories
/// behind, which only root could empty otherwise.
fn open_writable(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
    let directory = match open_directory(parent, name) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
            open_directory(parent, name)?
        }
        outcome => outcome?,
    };
    if let Some(directory) = &directory
        && !Mode::from_raw_mode(fstat(directory)?.st_mode).contains(Mode::RWXU)
    {
        // This fails on another user's directory, which may still be writable. If it is not, the
        // unlink reports that.
        let _ = fchmod(directory, Mode::RWXU);
    }
    Ok(directory)
}

fn explain(error: Errno, name: &CStr) -> io::Error {
    match error {
        Errno::BUSY => {
            io::Error::new(io::ErrorKind::ResourceBusy, format!("{name:?} is still mounted"))
        }
        error => error.into(),
    }
}

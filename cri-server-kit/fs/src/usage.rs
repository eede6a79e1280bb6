//! Measuring a tree.

use std::collections::HashSet;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, statat};

use crate::traverse::{Visitor, open_directory, traverse};

/// The unit of `st_blocks`, whatever the file system's block size.
const BLOCK_BYTES: u64 = 512;

/// What a tree takes of its file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes in allocated blocks, so a sparse file counts for less than its length.
    pub bytes: u64,
    /// Files, directories and links, the root included.
    pub inodes: u64,
}

/// Measures `path` and everything below it on the same file system. A file with several names
/// counts once, and a missing path as nothing.
///
/// # Errors
///
/// If a directory cannot be read.
pub fn usage(path: impl AsRef<Path>) -> io::Result<Usage> {
    let mut meter = Meter::default();
    traverse(path.as_ref(), &mut meter)?;
    Ok(meter.usage)
}

#[derive(Default)]
struct Meter {
    usage: Usage,
    root_device: Option<u64>,
    hard_linked: HashSet<u64>,
}

impl Meter {
    fn add(&mut self, blocks: u64) {
        self.usage.bytes = self.usage.bytes.saturating_add(blocks.saturating_mul(BLOCK_BYTES));
        self.usage.inodes += 1;
    }
}

impl Visitor for Meter {
    fn file(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
        let stat = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if stat.st_nlink <= 1 || self.hard_linked.insert(stat.st_ino) {
            self.add(u64::try_from(stat.st_blocks).unwrap_or_default());
        }
        Ok(())
    }

    fn enter(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
        let Some(directory) = open_directory(parent, name)? else { return Ok(None) };
        let metadata = directory.metadata()?;
        if *self.root_device.get_or_insert(metadata.dev()) != metadata.dev() {
            return Ok(None);
        }
        self.add(metadata.blocks());
        Ok(Some(directory))
    }
}

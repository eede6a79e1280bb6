//! Starts crun from a read-only mount.
//!
//! A container must not be able to overwrite its runtime through `/proc/PID/exe` (CVE-2019-5736).
//! So at every call crun makes a read-only mount of itself and executes itself again, which is a
//! quarter of an exec's CPU time. It skips that if it already runs from such a mount.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use examples_common::lock;
use rustix::fs::{CWD, Mode, OFlags, fstat, open, stat};
use rustix::mount::{OpenTreeFlags, open_tree};

use super::channel::path_of;
use crate::sys;

#[derive(Default)]
pub struct ReadOnlyPrograms(Mutex<HashMap<PathBuf, Arc<OwnedFd>>>);

impl ReadOnlyPrograms {
    /// A handle on the file that is at `program` now, so that an upgrade takes effect at once.
    /// Fails before Linux 5.12.
    pub fn open(&self, program: &Path) -> io::Result<Arc<OwnedFd>> {
        let file = stat(program)?;
        let mut handles = lock(&self.0);
        if let Some(handle) = handles.get(program)
            && fstat(handle).is_ok_and(|it| (it.st_dev, it.st_ino) == (file.st_dev, file.st_ino))
        {
            return Ok(handle.clone());
        }
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let mount = open_tree(CWD, program, flags)?;
        sys::make_read_only(mount.as_fd())?;
        // Closing `mount` unmounts it, after which nobody can make it writable again. The second
        // handle keeps the file.
        let handle =
            Arc::new(open(path_of(&mount), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        handles.insert(program.to_owned(), handle.clone());
        Ok(handle)
    }
}

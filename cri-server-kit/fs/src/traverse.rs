//! A depth-first traversal that keeps one directory open, and climbs back up through `..`.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, statat};
use rustix::io::Errno;

/// What a traversal does at each entry, which is `name` in the directory `parent`.
pub(crate) trait Visitor {
    /// Called for everything but directories.
    fn file(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()>;

    /// Called before a directory's contents. Returns the directory if they are to be visited.
    fn enter(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>>;

    /// Called after the contents of a directory that was entered.
    fn leave(&mut self, _parent: BorrowedFd<'_>, _name: &CStr) -> io::Result<()> {
        Ok(())
    }
}

/// One directory on the way from the root to the open one.
struct Level {
    name: CString,
    identity: (u64, u64),
    unvisited_subdirectories: Vec<CString>,
}

impl Level {
    /// Visits the files in `directory`, and notes its subdirectories for later.
    fn read(directory: &File, name: CString, visitor: &mut impl Visitor) -> io::Result<Self> {
        let mut unvisited_subdirectories = Vec::new();
        for entry in Dir::new(directory.try_clone()?)? {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let file_type = match entry.file_type() {
                FileType::Unknown => file_type(directory.as_fd(), name)?,
                known => Some(known),
            };
            if file_type == Some(FileType::Directory) {
                unvisited_subdirectories.push(name.to_owned());
            } else {
                unless_gone(visitor.file(directory.as_fd(), name))?;
            }
        }
        Ok(Self { name, identity: identity(directory)?, unvisited_subdirectories })
    }

    /// Opens `name` in `parent`, if that is still this level's directory.
    fn reopen(&self, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
        let Some(directory) = open_directory(parent, name)? else { return Ok(None) };
        Ok((identity(&directory)? == self.identity).then_some(directory))
    }
}

/// Visits `root` and all below it. What vanishes or moves meanwhile is passed over.
pub(crate) fn traverse(root: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    // Drops a trailing slash, which would make the kernel follow a link at the root.
    let root: PathBuf = root.components().collect();
    let root = CString::new(root.as_os_str().as_bytes())?;
    if file_type(CWD, &root)? != Some(FileType::Directory) {
        return unless_gone(visitor.file(CWD, &root)).map(drop);
    }
    let Some(mut current) = unless_gone(visitor.enter(CWD, &root))?.flatten() else {
        return Ok(());
    };
    let mut levels = vec![Level::read(&current, root, visitor)?];

    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.unvisited_subdirectories.pop() {
            levels.push(level);
            if let Some(child) = unless_gone(visitor.enter(current.as_fd(), &name))?.flatten() {
                current = child;
                levels.push(Level::read(&current, name, visitor)?);
            }
        } else if let Some(above) = levels.last() {
            if let Some(parent) = above.reopen(current.as_fd(), c"..")? {
                current = parent;
                unless_gone(visitor.leave(current.as_fd(), &level.name))?;
            } else if let Some(ancestor) = descend_again(&mut levels)? {
                current = ancestor;
            }
        } else {
            unless_gone(visitor.leave(CWD, &level.name))?;
        }
    }
    Ok(())
}

/// The workload has moved the open directory, so its `..` could lead out of the tree. Goes down
/// from the root instead, as far as the directories are where they were, and forgets the levels
/// beyond.
fn descend_again(levels: &mut Vec<Level>) -> io::Result<Option<File>> {
    let mut deepest: Option<File> = None;
    let mut depth = 0;
    for level in &*levels {
        let parent = deepest.as_ref().map_or(CWD, AsFd::as_fd);
        let Some(directory) = level.reopen(parent, &level.name)? else { break };
        deepest = Some(directory);
        depth += 1;
    }
    levels.truncate(depth);
    Ok(deepest)
}

/// `None` if `name` is gone, or has been replaced by a file or a link.
pub(crate) fn open_directory(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match openat(parent, name, flags, Mode::empty()) {
        Ok(directory) => Ok(Some(directory.into())),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn file_type(parent: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<FileType>> {
    let stat = unless_gone(statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into))?;
    Ok(stat.map(|stat| FileType::from_raw_mode(stat.st_mode)))
}

fn identity(directory: &File) -> io::Result<(u64, u64)> {
    directory.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

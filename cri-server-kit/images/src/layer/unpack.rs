//! Writes a layer's archive into a directory, in overlayfs's format.
//!
//! Entries are applied in order, and nothing is remembered about them, so memory does not grow with
//! the archive. Where the OCI image spec is silent, the result is containerd's.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Advice, AtFlags, FileType, Mode, Stat, Timespec};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::archive::{Archive, Entry};
use super::attributes::{
    IMPLIED, by_descriptor, file_type, is_whiteout, make_opaque, mtime, set_mtime,
};
use super::inherit::Needs;
use super::tree::{
    MAX_PATH_LEN, Tree, at, clean, create_file, invalid, open_child, split, stat_child, too_long,
};

/// In the OCI image spec, an entry `.wh.NAME` deletes `NAME` from the lower layers.
const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// The opaque whiteout `.wh..wh..opq`, without `WHITEOUT_PREFIX`. It hides everything that lower
/// layers have in its directory.
const OPAQUE: &[u8] = b".wh..opq";
const BLOCK_SIZE: u64 = 4096;
/// How much of a file is written before the disk is asked to start on it.
const WRITEBACK_SIZE: u64 = 1 << 20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Unpacked {
    pub usage: Usage,
    /// Whether its root is opaque.
    pub hides_lower_layers: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, inodes: self.inodes + other.inodes }
    }
}

/// Creates `root` and fills it, calling `on_entry` after each. After an error the caller deletes
/// it.
pub fn unpack(
    stream: impl BufRead,
    root: &Path,
    mut on_entry: impl FnMut(),
) -> io::Result<(Unpacked, Needs)> {
    std::fs::create_dir(root)?;
    fs::chmod(root, Mode::from(0o755))?;
    let tree = Tree::open(root)?;
    let mut layer = Unpacker { tree, unpacked: Unpacked::default(), needs: Needs::default() };
    let mut archive = Archive::new(stream);
    let mut parent = layer.enter(Path::new(""))?;
    while let Some(entry) = archive.next_entry()? {
        let path = clean(&entry.path)?;
        let Some((directory, name)) = split(&path) else {
            // An entry for `./` is ignored. `tar -C "$(mktemp -d)" -c .` gives it mode 0700, which
            // is not meant for the container's `/`.
            if entry.kind.is_dir() {
                continue;
            }
            return Err(invalid("the root must be a directory"));
        };
        if parent.archive_path.as_deref().map(Path::as_os_str) != Some(directory.as_os_str()) {
            parent.restore_mtime()?;
            parent = layer.enter(directory).map_err(at(&path))?;
        }
        layer.add(&mut parent, name, entry, &mut archive).map_err(at(&path))?;
        on_entry();
    }
    parent.restore_mtime()?;
    Ok((layer.unpacked, layer.needs))
}

struct Unpacker {
    tree: Tree,
    unpacked: Unpacked,
    needs: Needs,
}

/// The directory that entries are being added to. It stays open for as long as they follow.
struct Parent {
    handle: OwnedFd,
    /// Its path with no links.
    path: PathBuf,
    /// Its path as the archive gave it, to tell whether the next entry is in the same directory. It
    /// is cleared when an entry is replaced, since that may have been a link on this path.
    archive_path: Option<PathBuf>,
    mtime: Timespec,
}

impl Parent {
    /// Adding an entry changes a directory's time.
    fn restore_mtime(&self) -> io::Result<()> {
        set_mtime(&self.handle, self.mtime)
    }
}

impl Unpacker {
    fn enter(&mut self, archive_path: &Path) -> io::Result<Parent> {
        let (handle, path) = match self.tree.directory(archive_path) {
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => {
                let path = self.tree.resolve(archive_path)?;
                (self.imply_directories(&path)?, path)
            }
            opened => (opened?, archive_path.to_owned()),
        };
        let mtime = mtime(&fs::fstat(&handle)?);
        Ok(Parent { handle, path, archive_path: Some(archive_path.to_owned()), mtime })
    }

    /// Opens a directory, first making any part of its path that the archive left out.
    fn imply_directories(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let mut parent = self.tree.directory(Path::new(""))?;
        for name in path {
            parent = match stat_child(&parent, name)? {
                Some(stat) if file_type(&stat).is_dir() => open_child(&parent, name)?,
                Some(stat) if !is_whiteout(&stat) => {
                    return Err(invalid(&format!("{name:?} is not a directory")));
                }
                existing => {
                    let parent_mtime = mtime(&fs::fstat(&parent)?);
                    let directory = self.make_directory(&parent, name, existing)?;
                    fs::fchmod(&directory, Mode::from(0o755))?;
                    set_mtime(&directory, IMPLIED)?;
                    set_mtime(&parent, parent_mtime)?;
                    self.needs.implied_directories += 1;
                    directory
                }
            };
        }
        Ok(parent)
    }

    /// `existing` is what has the name now, and is not a directory.
    fn make_directory(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        existing: Option<Stat>,
    ) -> io::Result<OwnedFd> {
        if existing.is_some() {
            fs::unlinkat(parent, name, AtFlags::empty())?;
        }
        fs::mkdirat(parent, name, Mode::from(0o755))?;
        let directory = open_child(parent, name)?;
        if existing.as_ref().is_some_and(is_whiteout) {
            make_opaque(&directory)?;
        }
        self.count(BLOCK_SIZE);
        Ok(directory)
    }

    fn add(
        &mut self,
        parent: &mut Parent,
        name: &OsStr,
        entry: Entry,
        content: &mut impl BufRead,
    ) -> io::Result<()> {
        if parent.path.as_os_str().len() + name.len() >= MAX_PATH_LEN {
            return Err(too_long());
        }
        match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            Some(OPAQUE) if parent.path.as_os_str().is_empty() => {
                self.unpacked.hides_lower_layers = true;
                Ok(())
            }
            Some(OPAQUE) => make_opaque(&parent.handle),
            Some(b"" | b"." | b"..") => Err(invalid("the whiteout names no entry")),
            Some(hidden) => white_out(&parent.handle, OsStr::from_bytes(hidden)),
            None if entry.kind.is_dir() => self.add_directory(parent, name, &entry),
            None if entry.kind.is_hard_link() => self.add_hard_link(parent, name, entry),
            None => self.add_file(parent, name, &entry, content),
        }
    }

    fn add_directory(
        &mut self,
        parent: &mut Parent,
        name: &OsStr,
        entry: &Entry,
    ) -> io::Result<()> {
        let directory = match stat_child(&parent.handle, name)? {
            Some(stat) if file_type(&stat).is_dir() => {
                self.needs.implied_directories -= u64::from(mtime(&stat) == IMPLIED);
                open_child(&parent.handle, name)?
            }
            existing => {
                parent.archive_path.take_if(|_| existing.is_some());
                self.make_directory(&parent.handle, name, existing)?
            }
        };
        entry.attributes.set(directory)
    }

    fn add_hard_link(&mut self, parent: &mut Parent, name: &OsStr, entry: Entry) -> io::Result<()> {
        let target = clean(&entry.link)?;
        let (directory, target_name) =
            split(&target).ok_or_else(|| invalid("it links to the root"))?;
        let from = match self.tree.follow(directory) {
            Err(Errno::NOENT | Errno::NOTDIR) => None,
            opened => Some(opened?),
        };
        let stat = from.as_ref().map(|from| stat_child(from, target_name)).transpose()?.flatten();
        let Some((from, stat)) = from.zip(stat) else {
            remove(parent, name)?;
            return self.needs.add_link(parent.path.join(name), target, entry.attributes);
        };
        if file_type(&stat).is_dir() || is_whiteout(&stat) {
            return Err(invalid(&format!("its target {target:?} is not a file")));
        }
        // GNU tar links a file to itself if it is named twice.
        if stat_child(&parent.handle, name)?.is_none_or(|own| own.st_ino != stat.st_ino) {
            replacing(parent, name, |to| {
                fs::linkat(&from, target_name, to, name, AtFlags::empty())
            })?;
        }
        entry.attributes.set_at(&parent.handle, name)
    }

    fn add_file(
        &mut self,
        parent: &mut Parent,
        name: &OsStr,
        entry: &Entry,
        content: &mut impl BufRead,
    ) -> io::Result<()> {
        let device = fs::makedev(entry.device.0, entry.device.1);
        let mut node = |kind| {
            replacing(parent, name, |parent| fs::mknodat(parent, name, kind, Mode::RUSR, device))
        };
        match entry.kind {
            EntryType::Regular | EntryType::Continuous => {
                let mode = entry.attributes.mode;
                let file = replacing(parent, name, |parent| create_file(parent, name, mode))?;
                self.count(fill(&file, entry, content)?);
                return entry.attributes.set(file);
            }
            EntryType::Char => node(FileType::CharacterDevice)?,
            EntryType::Block => node(FileType::BlockDevice)?,
            EntryType::Fifo => node(FileType::Fifo)?,
            EntryType::Symlink => {
                let target = OsStr::from_bytes(&entry.link);
                replacing(parent, name, |parent| fs::symlinkat(target, parent, name))?;
            }
            other => return Err(invalid(&format!("entries of type {other:?} are not supported"))),
        }
        self.count(0);
        entry.attributes.set_at(&parent.handle, name)
    }

    fn count(&mut self, size: u64) {
        let inode = Usage { bytes: size.next_multiple_of(BLOCK_SIZE), inodes: 1 };
        self.unpacked.usage = self.unpacked.usage + inode;
    }
}

/// Applies the whiteout `.wh.NAME`. It hides only what lower layers have, never this layer's own
/// entry, whichever of the two comes first in the archive.
fn white_out(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match stat_child(parent, name)? {
        None => Ok(fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)?),
        Some(stat) if file_type(&stat).is_dir() => make_opaque(open_child(parent, name)?),
        // The layer's own entry hides the lower one already.
        Some(_) => Ok(()),
    }
}

/// Runs `create`, and if the name is taken, removes the old entry and runs it again. Archives
/// seldom repeat a name, so this is cheaper than checking first.
fn replacing<T>(
    parent: &mut Parent,
    name: &OsStr,
    create: impl Fn(&OwnedFd) -> Result<T, Errno>,
) -> io::Result<T> {
    match create(&parent.handle) {
        Err(Errno::EXIST) => remove(parent, name)?,
        outcome => return Ok(outcome?),
    }
    Ok(create(&parent.handle)?)
}

fn remove(parent: &mut Parent, name: &OsStr) -> io::Result<()> {
    parent.archive_path = None;
    match fs::unlinkat(&parent.handle, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => cri_fs::remove_all(by_descriptor(&parent.handle, name)),
        outcome => Ok(outcome?),
    }
}

/// Returns the number of bytes written.
fn fill(file: &File, entry: &Entry, content: &mut impl BufRead) -> io::Result<u64> {
    let Some(sparse) = &entry.sparse else { return write(file, 0, content) };
    file.set_len(sparse.size)?;
    for &(offset, length) in &sparse.extents {
        if write(file, offset, &mut content.take(length))? != length {
            return Err(invalid("the sparse file holds less than its map says"));
        }
    }
    Ok(sparse.extents.iter().map(|(_, length)| length).sum())
}

fn write(file: &File, start: u64, content: &mut impl BufRead) -> io::Result<u64> {
    let mut offset = start;
    let mut sent = start;
    loop {
        let chunk = content.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(offset - start);
        }
        file.write_all_at(chunk, offset)?;
        content.consume(length);
        offset += length as u64;
        if offset - sent >= WRITEBACK_SIZE {
            // On dirty pages this advice starts the write and does not wait for it. The disk then
            // works during the download, and the flush that ends the pull has little left to do.
            let _ = fs::fadvise(file, sent, NonZeroU64::new(offset - sent), Advice::DontNeed);
            sent = offset;
        }
    }
}

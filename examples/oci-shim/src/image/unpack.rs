//! Writes a layer's archive into a folder, in overlayfs's format.
//!
//! Nothing can be written outside the folder: the kernel resolves each entry's parent with the
//! folder as its root (`RESOLVE_IN_ROOT`), and the last name is never followed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::archive::{Archive, Attributes, Entry, invalid};

const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// What is left of `.wh..wh..opq`, which hides all that lower layers have in its folder.
const OPAQUE: &[u8] = b".wh..opq";
const BLOCK_SIZE: u64 = 4096;
const MAX_PATH_LEN: usize = 4095;
/// Folders' attributes wait in memory until the end, and compress to almost nothing.
const MAX_FOLDER_XATTRS: usize = 16 << 20;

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

/// Creates `folder` and fills it. After an error the caller deletes it.
pub fn unpack(stream: impl Read, folder: &Path) -> io::Result<Unpacked> {
    std::fs::create_dir(folder)?;
    let mut layer = Unpacker {
        root: File::open(folder)?.into(),
        unpacked: Unpacked::default(),
        whiteouts: BTreeSet::new(),
        folders: BTreeMap::new(),
        folder_xattrs: 0,
    };
    fs::fchmod(&layer.root, Mode::from(0o755))?;
    let mut archive = Archive::new(stream);
    while let Some(entry) = archive.next_entry()? {
        let path = clean(&entry.path)?;
        layer.add(&path, entry, &mut archive).map_err(at(&path))?;
    }
    layer.finish()
}

struct Unpacker {
    root: OwnedFd,
    unpacked: Unpacked,
    /// Applied last, because they hide lower layers only, wherever they stand in the archive.
    whiteouts: BTreeSet<PathBuf>,
    /// Applied after that, because making an entry changes its folder's time.
    folders: BTreeMap<PathBuf, Attributes>,
    /// The bytes of extended attributes that `folders` has been given.
    folder_xattrs: usize,
}

impl Unpacker {
    fn add(&mut self, path: &Path, mut entry: Entry, content: &mut impl Read) -> io::Result<()> {
        let xattrs = &mut entry.attributes.xattrs;
        xattrs.retain(|(key, _)| is_for_images(key));
        if entry.kind.is_dir() {
            self.folder_xattrs += xattrs.iter().map(|(k, v)| k.len() + v.len()).sum::<usize>();
            if self.folder_xattrs > MAX_FOLDER_XATTRS {
                return Err(invalid("the layer's folders have over 16 MiB of attributes"));
            }
        }
        let Some((parent, name)) = split(path) else {
            if !entry.kind.is_dir() {
                return Err(invalid("the root must be a folder"));
            }
            self.folders.insert(PathBuf::new(), entry.attributes);
            return Ok(());
        };
        let folder = self.make_folders(parent)?;
        match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            Some(OPAQUE) if parent.as_os_str().is_empty() => {
                self.unpacked.hides_lower_layers = true
            }
            Some(OPAQUE) => make_opaque(&folder)?,
            Some(b"" | b"." | b"..") => return Err(invalid("the whiteout names no entry")),
            Some(hidden) => drop(self.whiteouts.insert(parent.join(OsStr::from_bytes(hidden)))),
            None => self.create(path, &folder, name, entry, content)?,
        }
        Ok(())
    }

    fn create(
        &mut self,
        path: &Path,
        folder: &OwnedFd,
        name: &OsStr,
        entry: Entry,
        content: &mut impl Read,
    ) -> io::Result<()> {
        let existing = file_type(folder, name)?;
        match existing {
            Some(FileType::Directory) if entry.kind.is_dir() => {}
            Some(FileType::Directory) => {
                std::fs::remove_dir_all(by_descriptor(folder, name))?;
                self.folders.retain(|inside, _| !inside.starts_with(path));
            }
            Some(_) => fs::unlinkat(folder, name, AtFlags::empty())?,
            None => {}
        }
        let private = Mode::from(0o700);
        let device = fs::makedev(entry.device.0, entry.device.1);
        let node = |kind| fs::mknodat(folder, name, kind, private, device);
        let mut size = 0;
        match entry.kind {
            EntryType::Directory => {
                if existing != Some(FileType::Directory) {
                    fs::mkdirat(folder, name, private)?;
                    self.count(BLOCK_SIZE);
                }
                self.folders.insert(path.to_owned(), entry.attributes);
                return Ok(());
            }
            EntryType::Link => return self.hard_link(&entry.link, folder, name),
            EntryType::Regular | EntryType::Continuous => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                size =
                    io::copy(content, &mut File::from(fs::openat(folder, name, flags, private)?))?;
            }
            EntryType::Symlink => fs::symlinkat(OsStr::from_bytes(&entry.link), folder, name)?,
            EntryType::Char => node(FileType::CharacterDevice)?,
            EntryType::Block => node(FileType::BlockDevice)?,
            EntryType::Fifo => node(FileType::Fifo)?,
            other => return Err(invalid(&format!("entries of type {other:?} are not supported"))),
        }
        self.count(size);
        set_attributes(folder, name, &entry.attributes, entry.kind.is_symlink())
    }

    fn hard_link(&self, target: &[u8], folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let target = clean(target)?;
        let (parent, target_name) =
            split(&target).ok_or_else(|| invalid("it links to the root"))?;
        let link = self
            .open_folder(parent)
            .and_then(|from| fs::linkat(from, target_name, folder, name, AtFlags::empty()));
        match link {
            Err(Errno::NOENT) => {
                Err(invalid(&format!("its target {target:?} is not in the layer")))
            }
            outcome => Ok(outcome?),
        }
    }

    fn finish(self) -> io::Result<Unpacked> {
        for path in &self.whiteouts {
            self.white_out(path).map_err(at(path))?;
        }
        for (path, attributes) in self.folders.iter().rev() {
            let set = || set_attributes(&self.open_folder(path)?, ".".as_ref(), attributes, false);
            set().map_err(at(path))?;
        }
        Ok(self.unpacked)
    }

    fn white_out(&self, path: &Path) -> io::Result<()> {
        let Some((parent, name)) = split(path) else { return Ok(()) };
        let folder = self.open_folder(parent)?;
        match file_type(&folder, name)? {
            None => Ok(fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?),
            Some(FileType::Directory) => make_opaque(&self.open_folder(path)?),
            // The layer's own entry hides the lower one already.
            Some(_) => Ok(()),
        }
    }

    fn open_folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
        loop {
            match fs::openat2(&self.root, path, flags, Mode::empty(), within) {
                // A mount or rename anywhere on the node can disturb the walk through a `..`.
                Err(Errno::AGAIN | Errno::INTR) => std::thread::yield_now(),
                outcome => return outcome,
            }
        }
    }

    /// Opens a folder, first making any part of its path that the archive left out.
    fn make_folders(&mut self, path: &Path) -> io::Result<OwnedFd> {
        match self.open_folder(path) {
            Err(Errno::NOENT) => {}
            outcome => return Ok(outcome?),
        }
        let mut walked = PathBuf::new();
        let mut folder = self.open_folder(&walked)?;
        for name in path {
            walked.push(name);
            if file_type(&folder, name)?.is_none() {
                fs::mkdirat(&folder, name, Mode::from(0o755))?;
                fs::chmodat(&folder, name, Mode::from(0o755), AtFlags::empty())?;
                self.count(BLOCK_SIZE);
            }
            folder = self.open_folder(&walked)?;
        }
        Ok(folder)
    }

    fn count(&mut self, size: u64) {
        let inode = Usage { bytes: size.next_multiple_of(BLOCK_SIZE), inodes: 1 };
        self.unpacked.usage = self.unpacked.usage + inode;
    }
}

/// The order matters: a change of owner clears set-uid bits and capabilities.
fn set_attributes(
    folder: &OwnedFd,
    name: &OsStr,
    attributes: &Attributes,
    is_symlink: bool,
) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(attributes.uid), Gid::from_raw(attributes.gid));
    fs::chownat(folder, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    for (key, value) in &attributes.xattrs {
        let key = OsStr::from_bytes(key);
        match fs::lsetxattr(by_descriptor(folder, name), key, value, XattrFlags::empty()) {
            // Only files and folders can have `user.` attributes.
            Err(Errno::PERM) if key.as_bytes().starts_with(b"user.") => {}
            Err(Errno::NOTSUP) => tracing::debug!(?key, "the filesystem lacks this attribute"),
            outcome => outcome?,
        }
    }
    let time = Timespec { tv_sec: attributes.mtime, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    if !is_symlink {
        fs::chmodat(folder, name, Mode::from(attributes.mode), AtFlags::empty())?;
    }
    Ok(())
}

/// An image may not instruct overlayfs or choose its own SELinux label.
fn is_for_images(xattr: &[u8]) -> bool {
    ![&b"trusted."[..], b"user.overlay.", b"security.selinux"].iter().any(|p| xattr.starts_with(p))
}

fn make_opaque(folder: impl AsFd) -> io::Result<()> {
    Ok(fs::fsetxattr(folder, "trusted.overlay.opaque", b"y", XattrFlags::empty())?)
}

fn file_type(folder: &OwnedFd, name: &OsStr) -> io::Result<Option<FileType>> {
    match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        outcome => Ok(Some(FileType::from_raw_mode(outcome?.st_mode))),
    }
}

/// For calls that take no descriptor.
fn by_descriptor(folder: &OwnedFd, name: &OsStr) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)
}

/// A relative path of plain names, empty for the root.
fn clean(raw: &[u8]) -> io::Result<PathBuf> {
    if raw.len() > MAX_PATH_LEN {
        return Err(invalid("an entry's path is too long"));
    }
    let raw = Path::new(OsStr::from_bytes(raw));
    let mut path = PathBuf::new();
    for component in raw.components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if !path.pop() => {
                return Err(invalid(&format!("{raw:?} leads outside the layer")));
            }
            _ => {}
        }
    }
    Ok(path)
}

fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    path.parent().zip(path.file_name())
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

//! Paths inside a layer's directory. None can lead out of it: the kernel resolves each with that
//! directory as its limit (`openat2`).

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

/// Linux's `PATH_MAX`, less the closing zero.
pub const MAX_PATH_LEN: usize = 4095;
/// Linux's `MAXSYMLINKS`.
const MAX_SYMLINKS: usize = 40;
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Tree(OwnedFd);

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self(File::open(root)?.into()))
    }

    /// Opens a directory whose path holds no symbolic link.
    pub fn directory(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.open_with(path, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
    }

    /// Opens a directory, following links as if the layer were the root.
    pub fn follow(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.open_with(path, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)
    }

    fn open_with(&self, path: &Path, how: ResolveFlags) -> Result<OwnedFd, Errno> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        loop {
            match fs::openat2(&self.0, path, DIRECTORY, Mode::empty(), how) {
                // `openat2` returns `EAGAIN` if a rename or mount anywhere on the node raced with
                // resolving a `..`.
                Err(Errno::AGAIN | Errno::INTR) => std::thread::yield_now(),
                outcome => return outcome,
            }
        }
    }

    /// Replaces each link in `path` with its target, which need not exist yet.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let mut resolved = PathBuf::new();
        let mut remaining: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let mut followed = 0;
        while let Some(name) = remaining.pop() {
            match name.as_bytes() {
                b"/" => resolved.clear(),
                b"." => {}
                b".." => drop(resolved.pop()),
                // What is resolved so far holds no link, so the kernel follows none here.
                _ => match fs::readlinkat(&self.0, resolved.join(&name), Vec::new()) {
                    Err(Errno::INVAL | Errno::NOENT | Errno::NOTDIR) => resolved.push(name),
                    Err(Errno::NAMETOOLONG) => return Err(too_long()),
                    Err(error) => return Err(error.into()),
                    Ok(_) if followed == MAX_SYMLINKS => {
                        return Err(invalid("its path has a loop of symbolic links"));
                    }
                    Ok(target) => {
                        followed += 1;
                        let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                        remaining.extend(target.iter().rev().map(OsString::from));
                    }
                },
            }
        }
        Ok(resolved)
    }

    /// Visits every directory, each before those in it, with constant stack and descriptors.
    /// Unlike `cri_fs::walk` it gives paths, which is safe because nothing else writes to a layer.
    pub fn walk(&self, mut visit: impl FnMut(&Path, &OwnedFd) -> io::Result<()>) -> io::Result<()> {
        let mut path = PathBuf::new();
        let mut remaining = vec![(0, OsString::new())];
        while let Some((parent_depth, name)) = remaining.pop() {
            path = path.iter().take(parent_depth).collect();
            path.push(name);
            let directory = self.directory(&path).map_err(|error| at(&path)(error.into()))?;
            visit(&path, &directory).map_err(at(&path))?;
            let depth = path.iter().count();
            for_each_child(&directory, |name, is_directory| {
                remaining.extend(is_directory.then(|| (depth, name.to_owned())));
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Gives `visit` each name in a directory, and whether it is a directory too.
pub fn for_each_child(
    directory: &OwnedFd,
    mut visit: impl FnMut(&OsStr, bool) -> io::Result<()>,
) -> io::Result<()> {
    for entry in Dir::read_from(directory)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            FileType::Unknown => FileType::from_raw_mode(
                fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
            ),
            kind => kind,
        };
        if name != "." && name != ".." {
            visit(name, kind == FileType::Directory)?;
        }
    }
    Ok(())
}

pub fn open_child(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())
}

/// Fails if the name is taken, even by a link.
pub fn create_file(parent: impl AsFd, name: &OsStr, mode: u32) -> Result<File, Errno> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::from(mode & 0o777)).map(File::from)
}

pub fn stat_child(parent: impl AsFd, name: &OsStr) -> io::Result<Option<Stat>> {
    match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// A relative path of plain names, empty for the root.
pub fn clean(raw: &[u8]) -> io::Result<PathBuf> {
    if raw.len() > MAX_PATH_LEN {
        return Err(too_long());
    }
    let raw = Path::new(OsStr::from_bytes(raw));
    let mut path = PathBuf::with_capacity(raw.as_os_str().len());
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

pub fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    path.parent().zip(path.file_name())
}

pub fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

pub fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

pub fn too_long() -> io::Error {
    invalid("an entry's path is too long")
}

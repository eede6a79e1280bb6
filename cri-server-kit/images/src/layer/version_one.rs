//! Layers in format version 1, which took nothing from the layers below.
//!
//! Version 1 gave a directory that the archive left out to root, with mode 0755. Such a directory
//! is recognised by its mtime: it has the nanoseconds of the clock, while all others have whole
//! seconds from the archive.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode};

use super::attributes::{Attributes, is_opaque, make_opaque, mtime};
use super::inherit::{lower_directory, open_all};
use super::tree::{Tree, for_each_child};

fn is_implied(path: &Path, directory: &OwnedFd) -> io::Result<bool> {
    Ok(!path.as_os_str().is_empty() && mtime(&fs::fstat(directory)?).tv_nsec != 0)
}

pub fn has_implied_directories(root: &Path) -> io::Result<bool> {
    let mut found = false;
    Tree::open(root)?.walk(|path, directory| {
        found |= is_implied(path, directory)?;
        Ok(())
    })?;
    Ok(found)
}

/// Resets the owner and mode that version 1 took from a `./` entry. Running containers are not
/// affected, since their `/` comes from the writable layer.
pub fn reset_root(root: &Path) -> io::Result<()> {
    fs::chown(root, Some(rustix::process::geteuid()), Some(rustix::process::getegid()))?;
    Ok(fs::chmod(root, Mode::from(0o755))?)
}

/// Makes in `new` what `old` would be if it were unpacked now, on top of `lower_dirs`. Containers
/// may have `old` mounted, so it stays as it is and the two share their files by hard links.
pub fn relink(old: &Path, new: &Path, lower_dirs: &[PathBuf]) -> io::Result<()> {
    std::fs::create_dir(new)?;
    let old = Tree::open(old)?;
    let new = Tree::open(new)?;
    let lowers = open_all(lower_dirs)?;
    old.walk(|path, from| {
        let to = new.directory(path)?;
        for_each_child(from, |name, is_directory| {
            Ok(match is_directory {
                true => fs::mkdirat(&to, name, Mode::RWXU),
                false => fs::linkat(from, name, &to, name, AtFlags::empty()),
            }?)
        })?;
        if is_opaque(from) {
            make_opaque(&to)?;
        }
        let inherited =
            if is_implied(path, from)? { lower_directory(&lowers, path)? } else { None };
        inherited.map_or_else(|| Attributes::of(from), Ok)?.set(to)
    })
}

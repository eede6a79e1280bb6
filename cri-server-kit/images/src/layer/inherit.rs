//! What a layer takes from the layers below it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec};
use rustix::io::Errno;

use super::attributes::{Attributes, IMPLIED, file_type, is_opaque, is_whiteout, mtime, set_mtime};
use super::tree::{Tree, at, create_file, invalid, open_child, split, stat_child};

const MAX_LINKS_SIZE: usize = 4 << 20;

/// What an unpacked layer still needs from the layers below it.
#[derive(Default)]
pub struct Needs {
    /// Bazel, Nix and `crane append` leave out the entries of parent directories.
    pub(super) implied_directories: u64,
    /// Hard links to files that are not in the layer, each with its target.
    links: BTreeMap<PathBuf, (PathBuf, Attributes)>,
    links_size: usize,
}

impl Needs {
    /// Whether the layer is the same on top of any others.
    pub fn is_empty(&self) -> bool {
        self.implied_directories == 0 && self.links.is_empty()
    }

    pub(super) fn add_link(
        &mut self,
        path: PathBuf,
        target: PathBuf,
        attributes: Attributes,
    ) -> io::Result<()> {
        let target = self.links.get(&target).map_or(target, |(further, _)| further.clone());
        let xattrs = attributes.xattrs.iter();
        self.links_size +=
            xattrs.map(|it| size_of_val(it) + it.0.len() + it.1.len()).sum::<usize>();
        self.links_size +=
            size_of::<Attributes>() + path.as_os_str().len() + target.as_os_str().len();
        if self.links_size > MAX_LINKS_SIZE {
            return Err(invalid("the layer has over 4 MiB of hard links to other layers"));
        }
        self.links.insert(path, (target, attributes));
        Ok(())
    }
}

/// Completes the layer in `root`. `lower_dirs` are complete themselves, and the top one is first.
pub fn inherit(root: &Path, needs: &Needs, lower_dirs: &[PathBuf]) -> io::Result<()> {
    let tree = Tree::open(root)?;
    let lowers = open_all(lower_dirs)?;
    for (path, (target, attributes)) in &needs.links {
        copy_up(&tree, path, target, attributes, &lowers).map_err(at(path))?;
    }
    if needs.implied_directories == 0 {
        return Ok(());
    }
    tree.walk(|path, directory| {
        if mtime(&fs::fstat(directory)?) != IMPLIED {
            return Ok(());
        }
        match lower_directory(&lowers, path)? {
            Some(attributes) => attributes.set(directory),
            None => set_mtime(directory, Timespec::default()),
        }
    })
}

pub(super) fn open_all(dirs: &[PathBuf]) -> io::Result<Vec<Tree>> {
    dirs.iter().map(|dir| Tree::open(dir)).collect()
}

/// The attributes of `path` in the nearest layer that has it, if it is a directory there. This is
/// the rule of containerd's `mkparent`.
pub(super) fn lower_directory(lowers: &[Tree], path: &Path) -> io::Result<Option<Attributes>> {
    for lower in lowers {
        match lower.follow(path) {
            Err(Errno::NOENT) => {}
            Err(Errno::NOTDIR | Errno::LOOP) => break,
            opened => return Attributes::of(opened?).map(Some),
        }
    }
    Ok(None)
}

/// Resolves a hard link to a file in a lower layer by copying that file. A real link would let the
/// entry's attributes change the lower file, which other images share.
fn copy_up(
    tree: &Tree,
    path: &Path,
    target: &Path,
    attributes: &Attributes,
    lowers: &[Tree],
) -> io::Result<()> {
    let Some((directory, name)) = split(path) else { return Ok(()) };
    // A later entry may have replaced the link or its directory.
    let parent = match tree.directory(directory) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
        opened => opened?,
    };
    let parent_mtime = mtime(&fs::fstat(&parent)?);
    match stat_child(&parent, name)? {
        Some(stat) if is_whiteout(&stat) => fs::unlinkat(&parent, name, AtFlags::empty())?,
        Some(_) => return Ok(()),
        None => {}
    }
    let mut source = lower_file(lowers, target)?
        .ok_or_else(|| invalid(&format!("its target {target:?} is not a file in the image")))?;
    let mut copy = create_file(&parent, name, attributes.mode)?;
    if let Err(error) = io::copy(&mut source, &mut copy).and_then(|_| attributes.set(copy)) {
        // The partial copy is removed, or a later pull that shares the layer would take it for
        // complete.
        fs::unlinkat(&parent, name, AtFlags::empty())?;
        return Err(error);
    }
    set_mtime(&parent, parent_mtime)
}

/// Opens the regular file that an overlay of `lowers` would show at `path`.
fn lower_file(lowers: &[Tree], path: &Path) -> io::Result<Option<File>> {
    let Some((directory, name)) = split(path) else { return Ok(None) };
    for lower in lowers {
        let (parent, hides_the_rest) = descend(lower, directory)?;
        if let Some(parent) = parent
            && let Some(stat) = stat_child(&parent, name)?
        {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let open = || fs::openat(&parent, name, flags, Mode::empty()).map(File::from);
            return Ok(file_type(&stat).is_file().then(open).transpose()?);
        }
        if hides_the_rest {
            break;
        }
    }
    Ok(None)
}

/// Opens `path` in one layer if it is there, and tells whether that layer hides it in those below.
fn descend(layer: &Tree, path: &Path) -> io::Result<(Option<OwnedFd>, bool)> {
    let mut directory = layer.directory(Path::new(""))?;
    let mut hides = false;
    for name in path {
        directory = match open_child(&directory, name) {
            Err(Errno::NOENT) => return Ok((None, hides)),
            Err(Errno::NOTDIR | Errno::LOOP) => return Ok((None, true)),
            opened => opened?,
        };
        hides |= is_opaque(&directory);
    }
    Ok((Some(directory), hides))
}

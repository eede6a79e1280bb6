//! Finds a `subPath` in its volume, by the rules of the kubelet's `subpath` package.
//!
//! Links are followed as the node sees them, absolute ones too, and what counts is where they end.
//! Containers can change the volume meanwhile, so the result is then opened with no link followed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags, fchmod, mkdirat, open, openat};
use rustix::io::Errno;

const LOCATE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Opens the path, making what is missing of it as directories with the volume's own mode.
pub(super) fn open_beneath(volume: &Path, sub_path: &Path) -> io::Result<File> {
    let leads_out = || io::Error::other("it leads out of the volume");
    let volume = volume.canonicalize()?;
    let wanted: std::path::PathBuf = volume.join(sub_path).components().collect();
    let mut existing = wanted.as_path();
    let resolved = loop {
        match existing.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                existing = existing.parent().ok_or(error)?;
            }
            resolved => break resolved?,
        }
    };
    let inside = resolved.strip_prefix(&volume).map_err(|_| leads_out())?;
    let missing = wanted.strip_prefix(existing).map_err(|_| leads_out())?;

    let mut reached = File::from(open(&volume, LOCATE, Mode::empty())?);
    let mode = Mode::from_raw_mode(reached.metadata()?.mode());
    for part in inside.components().chain(missing.components()) {
        let Component::Normal(name) = part else { return Err(leads_out()) };
        reached = match openat(&reached, name, LOCATE, Mode::empty()) {
            Err(Errno::NOENT) => make_directory(&reached, Path::new(name), mode)?,
            found => found?.into(),
        };
        if reached.metadata()?.is_symlink() {
            return Err(io::Error::other("it holds a link to nothing"));
        }
    }
    Ok(reached)
}

fn make_directory(parent: &File, name: &Path, mode: Mode) -> io::Result<File> {
    let is_new = match mkdirat(parent, name, mode) {
        // Another pod that shares the volume has just made it.
        Err(Errno::EXIST) => false,
        made => made.map(|()| true)?,
    };
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = openat(parent, name, flags, Mode::empty())?;
    if is_new {
        // `mkdir` applies the umask, and drops the setgid bit.
        fchmod(&directory, mode)?;
    }
    Ok(directory.into())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_may_lead_anywhere_in_the_volume_and_nowhere_else() {
        let dir = tempfile::tempdir().unwrap();
        let volume = dir.path().join("volume");
        fs::create_dir_all(volume.join("data")).unwrap();
        fs::write(volume.join("file"), "").unwrap();
        symlink("volume", dir.path().join("alias")).unwrap();
        for (name, target) in [
            ("absolute", &*volume.join("data")),
            ("out-and-back", Path::new("../volume/data")),
            ("out", dir.path()),
            ("up", Path::new("..")),
            ("dangling", &*dir.path().join("made")),
            ("loop", Path::new("loop")),
        ] {
            symlink(target, volume.join(name)).unwrap();
        }
        let open = |path| open_beneath(&dir.path().join("alias"), Path::new(path));
        for (path, expected) in [
            (".", ""),
            ("./data//", "data"),
            ("file/", "file"),
            ("absolute", "data"),
            ("out-and-back/a/..b", "data/a/..b"),
            ("up/volume/file", "file"),
        ] {
            let found = open(path).unwrap().metadata().unwrap().ino();
            assert_eq!(found, fs::metadata(volume.join(expected)).unwrap().ino(), "{path}");
        }
        for path in ["out", "up/made", "dangling", "dangling/a", "loop", "file/a", "new/../../made"]
        {
            assert!(open(path).is_err(), "{path}");
        }
        assert!(!dir.path().join("made").exists());
    }
}

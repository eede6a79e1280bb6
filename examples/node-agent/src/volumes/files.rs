//! Writes a volume's files so that a reader sees all of one version or all of the next.
//!
//! The layout is the kubelet's, which programs that watch their configuration rely on: each
//! name is a link through `..data`, and `..data` is a link that one rename replaces.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use crate::host::fingerprint;

const CURRENT: &str = "..data";

/// Contents and mode by relative path.
pub(super) type Files = BTreeMap<PathBuf, (Vec<u8>, u32)>;

/// Makes `dir` hold exactly these files, readable by `group` if one is given.
pub(super) fn write(dir: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let digests: String = (files.iter())
        .map(|(path, (data, mode))| format!("{path:?} {mode} {}", fingerprint(data)))
        .collect();
    let version = format!("..{}", fingerprint(digests.as_bytes()));
    if !fs::read_link(dir.join(CURRENT)).is_ok_and(|current| current == Path::new(&version)) {
        fill(&dir.join(&version), files, group)?;
        let next = dir.join("..next");
        remove(&next)?;
        symlink(&version, &next)?;
        fs::rename(&next, dir.join(CURRENT))?;
    }

    let mut missing: BTreeSet<OsString> =
        files.keys().filter_map(|path| Some(path.iter().next()?.into())).collect();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        // Other folders are mount points that the runtime made for nested mounts.
        let ours = entry.file_type()?.is_symlink() || name.as_encoded_bytes().starts_with(b"..");
        if !missing.remove(&name) && ours && name != CURRENT && name != *version {
            remove(&entry.path())?;
        }
    }
    missing.iter().try_for_each(|name| symlink(Path::new(CURRENT).join(name), dir.join(name)))
}

fn fill(version: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let make_folder = |path: &Path| {
        fs::create_dir_all(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))
    };
    remove(version)?;
    make_folder(version)?;
    for (name, (data, mode)) in files {
        name.ancestors().skip(1).try_for_each(|parent| make_folder(&version.join(parent)))?;
        let path = version.join(name);
        fs::write(&path, data)?;
        chown(&path, None, group)?;
        let mode = if group.is_some() { mode | 0o440 } else { *mode };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Removes a folder or a link, if it is there.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_replaces_everything_and_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let file = |path: &str, data: &str| (PathBuf::from(path), (data.into(), 0o600));
        write(dir.path(), &[file("a", "1"), file("old", "")].into(), None).unwrap();
        write(dir.path(), &[file("a", "2"), file("deep/b", "3")].into(), None).unwrap();
        let read = |path| fs::read_to_string(dir.path().join(path)).unwrap();
        assert_eq!([read("a"), read("deep/b")], ["2", "3"]);
        let mode = fs::metadata(dir.path().join("a")).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        // The two names, `..data` and one version.
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 4);
    }
}

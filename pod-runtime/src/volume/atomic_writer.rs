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

use crate::util::fingerprint;

const CURRENT: &str = "..data";

/// By relative path.
pub(super) type Files = BTreeMap<PathBuf, FileSpec>;

pub(super) struct FileSpec {
    pub data: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// Makes `dir` hold exactly these files, readable by `group` if one is given.
pub(super) fn write(dir: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let digests: String = (files.iter())
        .map(|(path, FileSpec { data, mode, owner })| {
            format!("{path:?} {mode} {owner:?} {}", fingerprint(data))
        })
        .collect();
    let version = format!("..{}", fingerprint(digests.as_bytes()));
    if !fs::read_link(dir.join(CURRENT)).is_ok_and(|current| current == Path::new(&version)) {
        fill(&dir.join(&version), files, group)?;
        let next = dir.join("..next");
        cri_fs::remove_all(&next)?;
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
            cri_fs::remove_all(entry.path())?;
        }
    }
    missing.iter().try_for_each(|name| symlink(Path::new(CURRENT).join(name), dir.join(name)))
}

fn fill(version: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let make_folder = |path: &Path| {
        fs::create_dir_all(path)?;
        chown(path, None, group)?;
        let mode = if group.is_some() { 0o2755 } else { 0o755 };
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    cri_fs::remove_all(version)?;
    make_folder(version)?;
    for (name, FileSpec { data, mode, owner }) in files {
        name.ancestors().skip(1).try_for_each(|parent| make_folder(&version.join(parent)))?;
        let path = version.join(name);
        fs::write(&path, data)?;
        chown(&path, *owner, group)?;
        let mode = if group.is_some() { mode | 0o440 } else { *mode };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_replaces_everything_and_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let file = |path: &str, data: &str| {
            (PathBuf::from(path), FileSpec { data: data.into(), mode: 0o600, owner: None })
        };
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

//! Writes a volume's files so that a reader sees all of one version or all of the next.
//!
//! The layout is that of the kubelet's `AtomicWriter`, which programs that watch their
//! configuration rely on: each name is a link through `..data`, and `..data` is a link that one
//! rename replaces.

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
    let mut version = PathBuf::from(format!("..{}", fingerprint(digests.as_bytes())));
    // The kubelet names a version after the time, with underscores. Such a version is kept if its
    // files are right, because deleting it would empty any `subPath` that is mounted from it.
    let is_kubelets = |name: &Path| name.as_os_str().as_encoded_bytes().contains(&b'_');
    let is_right =
        |it: &PathBuf| *it == version || (is_kubelets(it) && holds(&dir.join(it), files));
    if let Some(current) = fs::read_link(dir.join(CURRENT)).ok().filter(is_right) {
        version = current;
    } else {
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
        // Other directories are mount points that the runtime made for nested mounts.
        let ours = entry.file_type()?.is_symlink() || name.as_encoded_bytes().starts_with(b"..");
        if !missing.remove(&name) && ours && name != CURRENT && name != version.as_os_str() {
            cri_fs::remove_all(entry.path())?;
        }
    }
    missing.iter().try_for_each(|name| symlink(Path::new(CURRENT).join(name), dir.join(name)))
}

/// Whether a version has just these files. Their modes come from the pod's spec, which cannot
/// change.
fn holds(version: &Path, files: &Files) -> bool {
    let is_same = |(name, file): (&PathBuf, &FileSpec)| {
        fs::read(version.join(name)).is_ok_and(|data| data == file.data)
    };
    count_files(version) == files.len() && files.iter().all(is_same)
}

fn count_files(dir: &Path) -> usize {
    let count = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => count_files(&entry.path()),
        _ => 1,
    };
    fs::read_dir(dir).into_iter().flatten().flatten().map(count).sum()
}

fn fill(version: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let make_directory = |path: &Path| {
        fs::create_dir_all(path)?;
        chown(path, None, group)?;
        let mode = if group.is_some() { 0o2755 } else { 0o755 };
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    cri_fs::remove_all(version)?;
    make_directory(version)?;
    for (name, FileSpec { data, mode, owner }) in files {
        name.ancestors().skip(1).try_for_each(|parent| make_directory(&version.join(parent)))?;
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
    fn the_kubelets_version_stays_until_the_files_differ() {
        let dir = tempfile::tempdir().unwrap();
        let kubelets = dir.path().join("..2026_01_02_03_04_05.123");
        fs::create_dir(&kubelets).unwrap();
        fs::write(kubelets.join("a"), "1").unwrap();
        symlink(kubelets.file_name().unwrap(), dir.path().join(CURRENT)).unwrap();
        for (data, stays) in [("1", true), ("2", false)] {
            let file = FileSpec { data: data.into(), mode: 0o644, owner: None };
            write(dir.path(), &[("a".into(), file)].into(), None).unwrap();
            assert_eq!(fs::read_to_string(dir.path().join("a")).unwrap(), data);
            assert_eq!(kubelets.exists(), stays);
        }
    }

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

//! Containers' log files: their names, numbering and removal.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::host::Host;

/// The log's path, if the runtime reports one inside the agent's log folder.
pub(crate) fn own_log(host: &Host, container: &pleg::Container) -> Option<PathBuf> {
    Some(PathBuf::from(&container.status.log_path)).filter(|path| path.starts_with(&host.logs))
}

/// Deletes a log with its rotated files. This blocks.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    rotated(path).iter().try_for_each(fs::remove_file)?;
    if path.exists() { fs::remove_file(path) } else { Ok(()) }
}

/// Deletes the log folder of the pod with this UID. This blocks.
pub(crate) fn remove_pod(logs: &Path, uid: &str) -> io::Result<()> {
    let suffix = format!("_{uid}");
    let mut folders = entries(logs).filter(|(name, _)| name.ends_with(&suffix));
    folders.try_for_each(|(_, path)| cri_fs::remove_all(path))
}

/// One more than the highest `N.log` in a container's folder: the restart count to go on from when
/// the runtime has lost its containers. This blocks.
pub(crate) fn next_attempt(dir: &Path) -> u32 {
    let numbers =
        entries(dir).filter_map(|(name, _)| name.split_once(".log")?.0.parse::<u32>().ok());
    numbers.max().map_or(0, |highest| highest.saturating_add(1))
}

/// Oldest first.
pub(crate) fn rotated(log: &Path) -> Vec<PathBuf> {
    let prefix = format!("{}.", log.file_name().unwrap_or_default().display());
    let siblings = entries(log.parent().unwrap_or(log));
    let mut paths: Vec<_> =
        siblings.filter(|(name, _)| name.starts_with(&prefix)).map(|(_, path)| path).collect();
    paths.sort();
    paths
}

fn entries(dir: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

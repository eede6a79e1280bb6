//! Containers' log files: rotation, numbering and removal.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use cri_api::v1::ContainerState;
use k8s_openapi::jiff::Timestamp;

use crate::node::Node;
use crate::unblock;
use crate::volumes::files;

/// Rotated files kept beside the live one.
const ROTATED_FILES: usize = 4;

/// Rotates the log of every running container that has reached `max_size` bytes.
pub(crate) async fn rotate_all(node: &Node, max_size: u64) -> Result<()> {
    let pods = node.cached_pods();
    let running = pods.iter().flat_map(|pod| &pod.containers);
    let running = running.filter(|container| container.state() == ContainerState::Running);
    let mut logs: Vec<_> =
        running.filter_map(|c| Some((c.id.clone(), own_log(node, c)?))).collect();
    let due = unblock(move || {
        // A missing file is a rotation that the last agent did not finish.
        logs.retain(|(_, path)| fs::metadata(path).map_or(true, |file| file.len() >= max_size));
        logs
    });
    let mut outcome = Ok(());
    for (id, path) in due.await {
        let rotated = rotate(&path, node.client.reopen_container_log(id)).await;
        outcome = outcome.and(rotated.with_context(|| format!("rotating {}", path.display())));
    }
    outcome
}

async fn rotate(path: &Path, reopen: impl Future<Output = cri_api::Result<()>>) -> Result<()> {
    let aside = path.with_added_extension(Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string());
    if tokio::fs::try_exists(&aside).await? {
        return Ok(());
    }
    let moved = tokio::fs::rename(path, &aside).await;
    if let Err(error) = reopen.await {
        // The runtime is still writing to the old file, unless only its reply was lost.
        if moved.is_ok() && !tokio::fs::try_exists(path).await? {
            tokio::fs::rename(&aside, path).await?;
        }
        return Err(error.into());
    }
    let path = path.to_owned();
    let prune =
        move || rotated(&path).iter().rev().skip(ROTATED_FILES).try_for_each(fs::remove_file);
    Ok(unblock(prune).await?)
}

/// The log's path, if the runtime reports one inside the agent's log folder.
pub(crate) fn own_log(node: &Node, container: &pleg::Container) -> Option<PathBuf> {
    Some(PathBuf::from(&container.status.log_path)).filter(|path| path.starts_with(&node.host.logs))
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
    folders.try_for_each(|(_, path)| files::remove(&path))
}

/// One more than the highest `N.log` in a container's folder: the restart count to go on from when
/// the runtime has lost its containers. This blocks.
pub(crate) fn next_attempt(dir: &Path) -> u32 {
    let numbers =
        entries(dir).filter_map(|(name, _)| name.split_once(".log")?.0.parse::<u32>().ok());
    numbers.max().map_or(0, |highest| highest.saturating_add(1))
}

/// Oldest first.
fn rotated(log: &Path) -> Vec<PathBuf> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn keeps_five_files_and_undoes_a_refused_rotation() {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("1.log");
        for name in ["1.log", "1.log.1990", "1.log.1991", "1.log.1992", "1.log.1993", "11.log"] {
            fs::write(dir.path().join(name), name).unwrap();
        }
        let refused = async { Err(cri_api::Error::unavailable("down")) };
        rotate(&log, refused).await.unwrap_err();
        assert_eq!(fs::read_to_string(&log).unwrap(), "1.log");

        rotate(&log, async { Ok(fs::write(&log, "")?) }).await.unwrap();
        let kept = rotated(&log).into_iter().map(|path| fs::read_to_string(path).unwrap());
        assert_eq!(Vec::from_iter(kept), ["1.log.1991", "1.log.1992", "1.log.1993", "1.log"]);

        remove(&log).unwrap();
        assert_eq!((entries(dir.path()).count(), next_attempt(dir.path())), (1, 12));
    }
}

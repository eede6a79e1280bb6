//! Rotates containers' logs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cri_api::v1::ContainerState;
use cri_client::Client;
use k8s_openapi::jiff::Timestamp;

use crate::host::Host;
use crate::logs::{own_log, rotated};
use crate::observe::Inspector;
use crate::util::unblock;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The size of one file, in bytes.
    pub size: u64,
    /// The number of files for one run, counting the one that is being written.
    pub files: usize,
}

/// Rotates the log of every running container that has reached its size.
pub(crate) async fn rotate_all(
    client: &Client,
    inspector: &Inspector,
    host: &Host,
    limits: Limits,
) -> Result<()> {
    let pods = inspector.cached();
    let running = pods.iter().flat_map(|pod| &pod.containers);
    let running = running.filter(|container| container.state() == ContainerState::Running);
    let mut logs: Vec<_> =
        running.filter_map(|c| Some((c.id.clone(), own_log(host, c)?))).collect();
    let due = unblock(move || {
        // A missing file is a rotation that the last agent did not finish.
        logs.retain(|(_, path)| fs::metadata(path).map_or(true, |file| file.len() >= limits.size));
        logs
    });
    let mut outcome = Ok(());
    for (id, path) in due.await {
        let rotated = rotate(&path, limits.files, client.reopen_container_log(id)).await;
        outcome = outcome.and(rotated.with_context(|| format!("rotating {}", path.display())));
    }
    outcome
}

async fn rotate(
    path: &Path,
    files: usize,
    reopen: impl Future<Output = cri_api::Result<()>>,
) -> Result<()> {
    let aside = path.with_added_extension(Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string());
    if tokio::fs::try_exists(&aside).await? {
        return Ok(());
    }
    let moved = tokio::fs::rename(path, &aside).await;
    if let Err(error) = reopen.await {
        // Undo the rename, because the runtime is still writing to that file. If a new file exists,
        // the runtime did reopen the log and only its reply was lost.
        if moved.is_ok() && !tokio::fs::try_exists(path).await? {
            tokio::fs::rename(&aside, path).await?;
        }
        return Err(error.into());
    }
    let path = path.to_owned();
    let prune = move || rotated(&path).iter().rev().skip(files - 1).try_for_each(fs::remove_file);
    Ok(unblock(prune).await?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::{next_attempt, remove};

    #[tokio::test]
    async fn keeps_five_files_and_undoes_a_refused_rotation() {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("1.log");
        for name in ["1.log", "1.log.1990", "1.log.1991", "1.log.1992", "1.log.1993", "11.log"] {
            fs::write(dir.path().join(name), name).unwrap();
        }
        let refused = async { Err(cri_api::Error::unavailable("down")) };
        rotate(&log, 5, refused).await.unwrap_err();
        assert_eq!(fs::read_to_string(&log).unwrap(), "1.log");

        rotate(&log, 5, async { Ok(fs::write(&log, "")?) }).await.unwrap();
        let kept = rotated(&log).into_iter().map(|path| fs::read_to_string(path).unwrap());
        assert_eq!(Vec::from_iter(kept), ["1.log.1991", "1.log.1992", "1.log.1993", "1.log"]);

        remove(&log).unwrap();
        assert_eq!((dir.path().read_dir().unwrap().count(), next_attempt(dir.path())), (1, 12));
    }
}

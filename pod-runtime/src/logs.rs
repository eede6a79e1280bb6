//! Containers' log files: their names, numbering, links and removal.

use std::path::{Path, PathBuf};
use std::{fs, io};

use k8s_openapi::api::core::v1::Pod;

use crate::host::Host;
use crate::spec::PodExt;
use crate::util::unblock;

/// The kubelet's `ext4MaxFileNameLen`, less `.log`.
const MAX_LINK_STEM: usize = 251;

/// Creates the kubelet's `legacyLogSymlink`, from whose name log collectors read the pod and the
/// container's id. A failure is only logged.
pub(crate) async fn link(host: &Host, pod: &Pod, container: &str, id: &str, attempt: u32) {
    let Some(dir) = host.log_link_dir().map(Path::to_owned) else { return };
    let stem = format!("{}_{}_{container}-{id}", pod.name(), pod.namespace()).replace('/', "_");
    let link = dir.join(format!("{}.log", &stem[..stem.floor_char_boundary(MAX_LINK_STEM)]));
    let log = host.log_dir(pod).join(container).join(format!("{attempt}.log"));
    let linked = unblock(move || {
        if !log.exists() || fs::read_link(&link).is_ok_and(|target| target == log) {
            return Ok(());
        }
        fs::create_dir_all(dir)?;
        // A long name is cut before the container's id, so the previous run may have the same link.
        cri_fs::remove_all(&link)?;
        std::os::unix::fs::symlink(log, link)
    });
    if let Err(error) = linked.await {
        tracing::warn!(%error, pod = pod.name(), container, "cannot link to a container's log");
    }
}

/// Removes the links to a log, or to every log in a directory. This blocks.
pub(crate) fn unlink(host: &Host, logs: &Path) -> io::Result<()> {
    let links = host.log_link_dir().into_iter().flat_map(entries).map(|(_, link)| link);
    let mut own = links.filter(|link| fs::read_link(link).is_ok_and(|it| it.starts_with(logs)));
    own.try_for_each(cri_fs::remove_all)
}

/// The log's path, if the runtime reports one inside the agent's log directory.
pub(crate) fn own_log(host: &Host, container: &pleg::Container) -> Option<PathBuf> {
    Some(PathBuf::from(&container.status.log_path)).filter(|path| path.starts_with(&host.logs))
}

/// Deletes a log with its rotated files. This blocks.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    rotated(path).iter().try_for_each(fs::remove_file)?;
    if path.exists() { fs::remove_file(path) } else { Ok(()) }
}

/// Deletes the log directory of the pod with this UID, and the links into it. This blocks.
pub(crate) fn remove_pod(host: &Host, uid: &str) -> io::Result<()> {
    let suffix = format!("_{uid}");
    let mut directories = entries(&host.logs).filter(|(name, _)| name.ends_with(&suffix));
    directories
        .try_for_each(|(_, path)| unlink(host, &path).and_then(|()| cri_fs::remove_all(path)))
}

/// One more than the highest `N.log` in a container's directory. It is the restart count to go on
/// from when the runtime has lost its containers, as in the kubelet's `calcRestartCountByLogDir`.
/// This blocks.
pub(crate) fn next_attempt(dir: &Path) -> u32 {
    let numbers =
        entries(dir).filter_map(|(name, _)| name.split_once(".log")?.0.parse::<u32>().ok());
    numbers.max().map_or(0, |highest| highest.saturating_add(1))
}

/// A log's rotated files, oldest first.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[tokio::test]
    async fn links_come_and_go_with_their_logs() {
        let dir = tempfile::tempdir().unwrap();
        let links = dir.path().join("links");
        let host = Host { log_links: Some(links.clone()), ..Host::for_tests(dir.path()) };
        let pod = test_pod("containers: []");
        let logs = host.log_dir(&pod).join("app");
        fs::create_dir_all(&logs).unwrap();
        for (attempt, id) in [(0, "a".into()), (1, "b".into()), (2, "c".repeat(300))] {
            fs::write(logs.join(format!("{attempt}.log")), &id).unwrap();
            link(&host, &pod, "app", &id, attempt).await;
        }
        std::os::unix::fs::symlink("/another/agents.log", links.join("foreign.log")).unwrap();
        assert_eq!(fs::read_to_string(links.join("web_shop_app-b.log")).unwrap(), "b");
        unlink(&host, &logs.join("0.log")).unwrap();
        assert_eq!(entries(&links).count(), 3);
        remove_pod(&host, "u1").unwrap();
        assert_eq!(Vec::from_iter(entries(&links).map(|(name, _)| name)), ["foreign.log"]);
    }
}

//! The source of pods that reads a manifest file or folder.

mod decode;
mod folder;
mod objects;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_api::PodUid;
use k8s_openapi::api::core::v1::Pod;
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use pod_runtime::{DesiredPod, Pods};
use syncloop_core::{Feed, Manager, Update};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::console::Console;
use crate::util::lock;
use decode::Object;
pub(crate) use decode::Rules;
use folder::{Folder, Scan};
use objects::Objects;

/// File events can be lost, and a link can change where nothing watches.
const POLL_PERIOD: Duration = Duration::from_secs(10);
/// An editor's save is several steps, which must not be taken for several edits.
const SETTLE: Duration = Duration::from_millis(50);
const MAX_SETTLE_ROUNDS: usize = 10;

pub(crate) struct Manifests {
    path: PathBuf,
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    objects: Arc<Objects>,
    console: Arc<Console>,
    once: bool,
    folder: Mutex<Folder>,
    reported: Mutex<BTreeSet<String>>,
}

impl Manifests {
    /// Reads the manifests for the first time. With `--once`, any fault in them is fatal.
    pub(crate) async fn open(
        path: &Path,
        rules: Rules,
        pods: Pods,
        feed: Feed<PodUid, DesiredPod>,
        console: Console,
        once: bool,
    ) -> Result<Arc<Self>> {
        let found = tokio::fs::metadata(path).await;
        let found = found.with_context(|| format!("--manifests {}", path.display()))?;
        ensure!(found.is_file() || found.is_dir(), "{} is no file or folder", path.display());
        let source = Arc::new(Self {
            path: path.into(),
            objects: Arc::default(),
            console: Arc::new(console),
            folder: Mutex::new(Folder::new(path.into(), rules)),
            reported: Mutex::default(),
            pods,
            once,
            feed,
        });
        let scan = source.scan().await?;
        if once {
            if !scan.errors.is_empty() {
                bail!("{}", Vec::from_iter(scan.errors).join("; "));
            }
            let any = lock(&source.folder).objects().any(|object| matches!(object, Object::Pod(_)));
            ensure!(any, "{} holds no Pod (in a .yaml, .yml or .json file)", path.display());
        }
        source.publish(Scan { changed: true, ..scan });
        Ok(source)
    }

    /// The manager that follows changes to the files.
    pub(crate) fn watch(self: Arc<Self>) -> Manager {
        let changes = Arc::new(Notify::new());
        let (mut watcher, watched) = watcher(&self.path, changes.clone());
        let pass = move || {
            // Each time, because the folder may have been replaced. Polling covers a failure.
            if let Some(watcher) = &mut watcher {
                let _ = watcher.watch(&watched, RecursiveMode::NonRecursive);
            }
            self.clone().refresh()
        };
        let wakes = futures::stream::unfold(changes, async |changes| {
            changes.notified().await;
            Some(((), changes))
        });
        Manager::periodic(POLL_PERIOD, pass).wake_on(wakes)
    }

    async fn refresh(self: Arc<Self>) -> Result<()> {
        let mut outcome = Scan::default();
        for _ in 0..MAX_SETTLE_ROUNDS {
            sleep(SETTLE).await;
            let scan = self.scan().await?;
            let settled = !scan.changed;
            outcome = Scan { changed: outcome.changed || scan.changed, ..scan };
            if settled {
                break;
            }
        }
        self.publish(outcome);
        Ok(())
    }

    async fn scan(self: &Arc<Self>) -> Result<Scan> {
        let source = self.clone();
        Ok(tokio::task::spawn_blocking(move || lock(&source.folder).scan()).await?)
    }

    fn publish(&self, scan: Scan) {
        let mut reported = lock(&self.reported);
        for error in scan.errors.difference(&reported) {
            tracing::error!("{error}");
        }
        *reported = scan.errors;
        self.pods.spare_orphans(scan.incomplete);
        if !scan.changed {
            return;
        }
        let folder = lock(&self.folder);
        self.objects.replace(folder.objects());
        let pods = folder.objects().filter_map(|object| {
            let Object::Pod(pod) = object else { return None };
            let pod = if self.once { without_restarts(pod) } else { pod.clone() };
            let desired = DesiredPod::new(pod)
                .with_objects(self.objects.clone())
                .with_sink(self.console.clone());
            Some((desired.uid(), desired))
        });
        self.feed.send(Update::set(pods));
        self.pods.refresh_volumes();
    }
}

fn without_restarts(pod: &Pod) -> Arc<Pod> {
    let mut pod = pod.clone();
    let spec = pod.spec.get_or_insert_default();
    spec.restart_policy = Some("Never".into());
    for container in &mut spec.containers {
        (container.restart_policy, container.restart_policy_rules) = (None, None);
    }
    Arc::new(pod)
}

/// A watcher and the folder to give it. A single file is watched through its folder, because
/// editors replace it.
fn watcher(path: &Path, changes: Arc<Notify>) -> (Option<RecommendedWatcher>, PathBuf) {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let only = path.file_name().filter(|_| path.is_file()).map(ToOwned::to_owned);
    let folder = path.parent().filter(|_| only.is_some()).unwrap_or(&path).into();
    let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let relevant = event.map_or(true, |event| {
            let named = |path: &PathBuf| only.is_none() || path.file_name() == only.as_deref();
            !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(named)
        });
        if relevant {
            changes.notify_one();
        }
    });
    let warn = |error: &_| tracing::warn!(%error, "cannot watch the manifests; polling them");
    (watcher.inspect_err(warn).ok(), folder)
}

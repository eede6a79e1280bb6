//! The source of pods that reads a manifest file or folder.

mod decode;
mod folder;
mod objects;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
mod writers;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_api::PodUid;
use k8s_openapi::api::core::v1::Pod;
use notify::event::{ModifyKind, RenameMode};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use pod_runtime::spec::PodExt;
use pod_runtime::{DesiredPod, Pods, StatusSink};
use syncloop_core::{Feed, Manager, Update};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::util::{lock, wakes};
use decode::Object;
pub(crate) use decode::Rules;
use folder::{Folder, Scan};
use objects::Objects;

/// File events can be lost, and a link can change where nothing watches.
const POLL_PERIOD: Duration = Duration::from_secs(10);
/// An editor's save is several steps, which must not be taken for several edits.
const SETTLE: Duration = Duration::from_millis(50);
const MAX_SETTLE_ROUNDS: usize = 10;
const RENAMED_INTO_PLACE: EventKind = EventKind::Modify(ModifyKind::Name(RenameMode::To));

/// Is told the full names of all pods, or `None` while some file's are not known.
type Census = Box<dyn Fn(Option<BTreeSet<String>>) + Send + Sync>;

/// Who hears of the pods.
pub(crate) struct Audience {
    pub sink: Arc<dyn StatusSink>,
    pub census: Option<Census>,
}

pub(crate) struct Manifests {
    path: PathBuf,
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    objects: Arc<Objects>,
    audience: Audience,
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
        audience: Audience,
        once: bool,
    ) -> Result<Arc<Self>> {
        // kubeadm names the directory on every node, and makes it only on some.
        if rules.static_pods.is_some() && !tokio::fs::try_exists(path).await.unwrap_or(true) {
            tokio::fs::create_dir_all(path).await.context("cannot make staticPodPath")?;
        }
        let found = tokio::fs::metadata(path).await;
        let found = found.with_context(|| format!("--manifests {}", path.display()))?;
        ensure!(found.is_file() || found.is_dir(), "{} is no file or folder", path.display());
        let source = Arc::new(Self {
            path: path.into(),
            objects: Arc::default(),
            audience,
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
        let (mut watcher, watched) = self.clone().watcher(changes.clone());
        let pass = move || {
            // Each time, because the folder may have been replaced. Polling covers a failure.
            if let Some(watcher) = &mut watcher {
                let _ = watcher.watch(&watched, RecursiveMode::NonRecursive);
            }
            self.clone().refresh()
        };
        Manager::periodic(POLL_PERIOD, pass).wake_on(wakes(changes))
    }

    /// A watcher and the directory to give it. A single file is watched through its directory,
    /// because editors replace it.
    fn watcher(self: Arc<Self>, changes: Arc<Notify>) -> (Option<RecommendedWatcher>, PathBuf) {
        let path = std::path::absolute(&self.path).unwrap_or(self.path.clone());
        let only = path.file_name().filter(|_| path.is_file()).map(ToOwned::to_owned);
        let directory = path.parent().filter(|_| only.is_some()).unwrap_or(&path).into();
        // This runs on the watcher's own thread, so it may block.
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let relevant = event.map_or(true, |event| {
                if event.kind == RENAMED_INTO_PLACE && only.is_none() {
                    let names = event.paths.iter().filter_map(|path| path.file_name());
                    names.for_each(|name| self.start_at_once(name));
                }
                let named = |path: &PathBuf| only.is_none() || path.file_name() == only.as_deref();
                !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(named)
            });
            if relevant {
                changes.notify_one();
            }
        });
        let warn = |error: &_| tracing::warn!(%error, "cannot watch the manifests; polling them");
        (watcher.inspect_err(warn).ok(), directory)
    }

    /// Starts the pods of a new file without waiting for the directory to settle, if that is safe.
    fn start_at_once(&self, file_name: &OsStr) {
        // Held while sending, so that a whole set from before this file cannot be sent after it.
        let mut folder = lock(&self.folder);
        for pod in folder.add_renamed(file_name).unwrap_or_default() {
            let desired = self.desired(&pod);
            self.feed.send(Update::put(desired.uid(), desired));
        }
    }

    fn desired(&self, pod: &Arc<Pod>) -> DesiredPod {
        let pod = if self.once { without_restarts(pod) } else { pod.clone() };
        DesiredPod::new(pod)
            .with_objects(self.objects.clone())
            .with_sink(self.audience.sink.clone())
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
        let folder = lock(&self.folder);
        if let Some(census) = &self.audience.census {
            let names = folder.objects().filter_map(|object| match object {
                Object::Pod(pod) => Some(pod.full_name()),
                _ => None,
            });
            census((!scan.incomplete).then(|| names.collect()));
        }
        if !scan.changed {
            return;
        }
        self.objects.replace(folder.objects());
        let pods = folder.objects().filter_map(|object| {
            let Object::Pod(pod) = object else { return None };
            let desired = self.desired(pod);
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

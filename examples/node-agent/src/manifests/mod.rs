//! The source of pods that reads a manifest file or directory.

mod decode;
mod directory;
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
use examples_common::lock;
use futures::channel::mpsc;
use k8s_openapi::api::core::v1::Pod;
use notify::event::{ModifyKind, RenameMode};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use pod_runtime::spec::PodExt;
use pod_runtime::{DesiredPod, Pods, StatusSink};
use syncloop_core::{Feed, Manager, Update};
use tokio::time::sleep;

use self::decode::Object;
pub(crate) use self::decode::Rules;
use self::directory::{Directory, Scan};
use self::objects::Objects;

/// The files are polled as well as watched. inotify can lose events, and does not see a change
/// behind a symbolic link. This is the default of the kubelet's `fileCheckFrequency`.
const POLL_PERIOD: Duration = Duration::from_secs(20);
/// How long the files must be unchanged before they count. An editor saves in several steps, which
/// must not be taken for several edits.
const SETTLE: Duration = Duration::from_millis(50);
const MAX_SETTLE_ROUNDS: usize = 10;
const RENAMED_INTO_PLACE: EventKind = EventKind::Modify(ModifyKind::Name(RenameMode::To));

/// Is told the full names of all pods, or `None` while some file's are not known.
type OnNames = Box<dyn Fn(Option<BTreeSet<String>>) + Send + Sync>;

/// Where the pods' statuses and names are reported.
pub(crate) struct Reporting {
    pub sink: Arc<dyn StatusSink>,
    pub on_names: Option<OnNames>,
}

pub(crate) struct Manifests {
    path: PathBuf,
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    objects: Arc<Objects>,
    reporting: Reporting,
    once: bool,
    directory: Mutex<Directory>,
    reported: Mutex<BTreeSet<String>>,
}

impl Manifests {
    /// Reads the manifests for the first time. With `--once`, any fault in them is fatal.
    pub(crate) async fn open(
        path: &Path,
        rules: Rules,
        pods: Pods,
        feed: Feed<PodUid, DesiredPod>,
        reporting: Reporting,
        once: bool,
    ) -> Result<Arc<Self>> {
        // kubeadm names the directory on every node, and makes it only on some.
        if rules.static_pods.is_some() && !tokio::fs::try_exists(path).await.unwrap_or(true) {
            tokio::fs::create_dir_all(path).await.context("cannot make staticPodPath")?;
        }
        let found = tokio::fs::metadata(path).await;
        let found = found.with_context(|| format!("--manifests {}", path.display()))?;
        ensure!(
            found.is_file() || found.is_dir(),
            "{} is neither a file nor a directory",
            path.display()
        );
        let source = Arc::new(Self {
            path: path.into(),
            objects: Arc::default(),
            reporting,
            directory: Mutex::new(Directory::new(path.into(), rules)),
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
            let any =
                lock(&source.directory).objects().any(|object| matches!(object, Object::Pod(_)));
            ensure!(any, "{} holds no Pod (in a .yaml, .yml or .json file)", path.display());
        }
        source.publish(Scan { changed: true, ..scan });
        Ok(source)
    }

    /// The manager that follows changes to the files.
    pub(crate) fn watch(self: Arc<Self>) -> Manager {
        // With no buffer, the channel holds one wake-up and further ones merge into it.
        let (changed, changes) = mpsc::channel(0);
        let (mut watcher, watched) = self.clone().watcher(changed);
        let pass = move || {
            // The watch is added again on each pass, because the directory may have been replaced.
            // If that fails, polling still works.
            if let Some(watcher) = &mut watcher {
                let _ = watcher.watch(&watched, RecursiveMode::NonRecursive);
            }
            self.clone().refresh()
        };
        Manager::periodic(POLL_PERIOD, pass).wake_on(changes)
    }

    /// A watcher and the directory to give it. A single file is watched through its directory,
    /// because editors replace it.
    fn watcher(
        self: Arc<Self>,
        mut changed: mpsc::Sender<()>,
    ) -> (Option<RecommendedWatcher>, PathBuf) {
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
                _ = changed.try_send(());
            }
        });
        let warn = |error: &_| tracing::warn!(%error, "cannot watch the manifests; polling them");
        (watcher.inspect_err(warn).ok(), directory)
    }

    /// Starts the pods of a new file without waiting for the directory to settle, if that is safe.
    fn start_at_once(&self, file_name: &OsStr) {
        // Held while sending, so that a whole set from before this file cannot be sent after it.
        let mut directory = lock(&self.directory);
        for pod in directory.add_renamed(file_name).unwrap_or_default() {
            let desired = self.desired(&pod);
            self.feed.send(Update::put(desired.uid(), desired));
        }
    }

    fn desired(&self, pod: &Arc<Pod>) -> DesiredPod {
        let pod = if self.once { without_restarts(pod) } else { pod.clone() };
        DesiredPod::new(pod)
            .with_objects(self.objects.clone())
            .with_sink(self.reporting.sink.clone())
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
        Ok(tokio::task::spawn_blocking(move || lock(&source.directory).scan()).await?)
    }

    fn publish(&self, scan: Scan) {
        let mut reported = lock(&self.reported);
        for error in scan.errors.difference(&reported) {
            tracing::error!("{error}");
        }
        *reported = scan.errors;
        self.pods.keep_orphans(scan.incomplete);
        let directory = lock(&self.directory);
        if let Some(on_names) = &self.reporting.on_names {
            let names = directory.objects().filter_map(|object| match object {
                Object::Pod(pod) => Some(pod.full_name()),
                _ => None,
            });
            on_names((!scan.incomplete).then(|| names.collect()));
        }
        if !scan.changed {
            return;
        }
        self.objects.replace(directory.objects());
        let pods = directory.objects().filter_map(|object| {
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
        container.restart_policy = None;
        container.restart_policy_rules = None;
    }
    Arc::new(pod)
}

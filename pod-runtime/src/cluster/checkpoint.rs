//! Local copies of the node's pods and of the objects that they refer to, so that an agent which
//! starts during an outage of the API server can keep them running.
//!
//! Secrets and tokens go to a tmpfs, so they survive a restart of the agent and never reach a disk.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncloop_core::Manager;
use tokio::sync::Notify;
use tokio::time::Instant;
use weak_table::WeakValueHashMap;

use super::ttl_cache::PodRefs;
use crate::spec::{PodExt, list};
use crate::stored;
use crate::util::{fingerprint, lock, unblock, wakes};

const VERSION: u64 = 1;
/// How often files that no pod uses are deleted. The first sweep comes this long after the first
/// list of pods, which gives each pod time to look up its objects.
const SWEEP_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Pod,
    Object,
    Secret,
}

#[derive(Deserialize, Serialize)]
struct Saved<T> {
    value: T,
}

pub(super) struct Checkpoint {
    disk: PathBuf,
    /// `None` if there is no tmpfs for it.
    memory: Option<PathBuf>,
    /// The files that some pod uses, each with the fingerprint of its contents.
    held: Mutex<WeakValueHashMap<PathBuf, Weak<Mutex<String>>>>,
    unwritten: Mutex<HashMap<PathBuf, Value>>,
    changed: Arc<Notify>,
    first_list: OnceLock<Instant>,
}

impl Checkpoint {
    /// Blocks.
    pub fn open(disk: PathBuf, memory: PathBuf) -> Result<Self> {
        let make = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        make(&disk).with_context(|| format!("cannot make {}", disk.display()))?;
        let has_memory = make(&memory).is_ok() && is_tmpfs(&memory);
        if !has_memory {
            tracing::info!(
                "{} is no tmpfs that the agent can write to, so a restart forgets Secrets",
                memory.display()
            );
        }
        Ok(Self {
            disk,
            memory: has_memory.then_some(memory),
            held: Mutex::default(),
            unwritten: Mutex::default(),
            changed: Arc::default(),
            first_list: OnceLock::new(),
        })
    }

    /// Saves and returns what `fetch` gives. If that fails, returns the saved copy.
    pub async fn fetch_or_load<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        kind: Kind,
        key: String,
        refs: &PodRefs,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let error = match fetch.await {
            Ok(value) => {
                self.save(kind, &key, refs, &value);
                return Ok(value);
            }
            Err(error) => error,
        };
        // Copies are only for pods that ran before. A new pod may not be allowed to read the
        // object, and must not get what an earlier pod has left.
        let is_new = self.first_list.get().is_some_and(|listed| refs.since > *listed);
        let Some(path) = self.path(kind, &key).filter(|_| !is_new) else { return Err(error) };
        refs.hold(&self.held, path.clone(), Mutex::default);
        unblock(move || read(&path)).await.ok_or(error)
    }

    /// Saves the pod without its status and resource version, so that a status update causes no
    /// write. The conditions of readiness gates stay, because only the API server has them.
    pub fn save_pod(&self, pod: &Pod, refs: &PodRefs) {
        let mut conditions = pod.status.as_ref().and_then(|it| it.conditions.clone());
        let gates = list(&pod.spec().readiness_gates);
        if let Some(conditions) = &mut conditions {
            conditions.retain(|it| gates.iter().any(|gate| gate.condition_type == it.type_));
        }
        let status = Some(PodStatus { conditions, ..PodStatus::default() });
        let mut pod = Pod { metadata: pod.metadata.clone(), spec: pod.spec.clone(), status };
        pod.metadata.resource_version = None;
        self.save(Kind::Pod, pod.uid(), refs, &pod);
    }

    /// Blocks.
    pub fn pods(&self) -> Vec<Pod> {
        let is_pod = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"pod-"))
        };
        files(&self.disk).filter(is_pod).filter_map(|path| read(&path)).collect()
    }

    /// Records that the API server has listed the node's pods. From now on the copies of pods are
    /// not used, and files that no pod uses can be deleted.
    pub fn mark_listed(&self) {
        self.first_list.get_or_init(Instant::now);
    }

    pub fn has_listed(&self) -> bool {
        self.first_list.get().is_some()
    }

    pub fn manager(self: Arc<Self>) -> Manager {
        let changes = wakes(self.changed.clone());
        Manager::periodic(SWEEP_PERIOD, move || self.clone().flush()).wake_on(changes)
    }

    fn save(&self, kind: Kind, key: &str, refs: &PodRefs, value: &impl Serialize) {
        let Some(path) = self.path(kind, key) else { return };
        let written = refs.hold(&self.held, path.clone(), Mutex::default);
        let Ok(value) = serde_json::to_value(value) else { return };
        let contents = fingerprint(value.to_string().as_bytes());
        if std::mem::replace(&mut *lock(&written), contents.clone()) != contents {
            lock(&self.unwritten).insert(path, value);
            self.changed.notify_one();
        }
    }

    fn path(&self, kind: Kind, key: &str) -> Option<PathBuf> {
        let directory = if kind == Kind::Secret { self.memory.as_ref()? } else { &self.disk };
        let prefix = if kind == Kind::Pod { "pod" } else { "object" };
        Some(directory.join(format!("{prefix}-{}.json", fingerprint(key.as_bytes()))))
    }

    async fn flush(self: Arc<Self>) -> Result<()> {
        let may_sweep = self.first_list.get().is_some_and(|at| at.elapsed() >= SWEEP_PERIOD);
        unblock(move || {
            let is_held = |path: &Path| lock(&self.held).contains_key(path);
            let mut outcome = Ok(());
            let batch = std::mem::take(&mut *lock(&self.unwritten));
            for (path, value) in batch.into_iter().filter(|(path, _)| is_held(path)) {
                if let Err(error) = stored::write(&path, VERSION, &Saved { value: &value }) {
                    lock(&self.unwritten).entry(path).or_insert(value);
                    outcome = Err(error.into());
                }
            }
            let all = self
                .memory
                .iter()
                .chain([&self.disk])
                .filter(|_| may_sweep)
                .flat_map(|it| files(it));
            all.filter(|path| !is_held(path)).try_for_each(cri_fs::remove_all)?;
            outcome
        })
        .await
    }
}

/// A copy that is damaged, or a newer release's, counts as absent.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    stored::read::<Saved<T>>(path, VERSION).ok()?.map(|saved| saved.value)
}

fn files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_tmpfs(path: &Path) -> bool {
    const TMPFS_MAGIC: i128 = 0x0102_1994;
    cfg!(target_os = "linux")
        && rustix::fs::statfs(path).is_ok_and(|it| i128::from(it.f_type) == TMPFS_MAGIC)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    /// With no tmpfs.
    fn open(root: &Path) -> Arc<Checkpoint> {
        Arc::new(Checkpoint::open(root.into(), "/dev/null/none".into()).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_copy_outlasts_the_agent_but_not_its_pod_and_no_secret_reaches_the_disk() {
        let root = tempfile::tempdir().unwrap();
        let refs = PodRefs::new();
        let get = async |from: &Checkpoint, kind, answer: Option<u32>| {
            let fetch = async { answer.ok_or(anyhow!("down")) };
            from.fetch_or_load(kind, format!("{kind:?}"), &refs, fetch).await.ok()
        };
        let first = open(root.path());
        get(&first, Kind::Object, Some(1)).await;
        get(&first, Kind::Secret, Some(2)).await;
        first.flush().await.unwrap();
        let written: Vec<_> =
            files(root.path()).map(|it| fs::read_to_string(it).unwrap()).collect();
        assert_eq!(written, [r#"{"version":1,"value":1}"#]);

        let second = open(root.path());
        second.clone().flush().await.unwrap();
        assert_eq!(get(&second, Kind::Object, None).await, Some(1));
        assert_eq!(get(&second, Kind::Secret, None).await, None);
        second.mark_listed();
        tokio::time::advance(SWEEP_PERIOD).await;
        second.clone().flush().await.unwrap();
        assert_eq!(files(root.path()).count(), 1);
        let forbidden = async { Err::<u32, _>(anyhow!("forbidden")) };
        let new_pod = PodRefs::new();
        assert!(
            second.fetch_or_load(Kind::Object, "Object".into(), &new_pod, forbidden).await.is_err()
        );
        refs.release();
        second.flush().await.unwrap();
        assert_eq!(files(root.path()).count(), 0);
    }
}

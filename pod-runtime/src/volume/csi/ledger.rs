//! Which volumes are staged and published where, in memory and in one file for each volume.
//!
//! A path is written to the file before it is sent to a driver, and stays until the driver has
//! unpublished or unstaged it. So after a crash the file names every mount that may exist, and
//! repeating the idempotent call settles whether it does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::spec::Quantity;
use crate::stored;
use crate::util::{lock, unblock};

const VERSION: u64 = 1;

pub(super) fn sha256(text: &str) -> String {
    Sha256::digest(text.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A volume's name in the node's `volumesInUse`.
pub(super) fn unique_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}

/// How far staging or publishing has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    /// The driver has not been asked, or has undone it.
    #[default]
    Untouched,
    /// The driver has answered every call with a final error.
    Refused,
    Uncertain,
    Done,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub driver: String,
    pub handle: String,
    pub attached: bool,
    pub staging_path: Option<PathBuf>,
    pub targets: Vec<TargetRecord>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct TargetRecord {
    pub path: PathBuf,
    pub pod: String,
    pub ready: bool,
}

impl Record {
    pub(super) fn name(&self) -> String {
        unique_name(&self.driver, &self.handle)
    }

    /// Adds the paths that only `other` has.
    fn merge(&mut self, other: Self) {
        self.staging_path = self.staging_path.take().or(other.staging_path);
        for target in other.targets {
            if self.targets.iter().all(|known| known.path != target.path) {
                self.targets.push(target);
            }
        }
    }
}

pub(super) struct Volume {
    pub driver: String,
    pub handle: String,
    /// Held while the driver stages, unstages or expands it.
    pub calls: tokio::sync::Mutex<()>,
    state: Mutex<VolumeState>,
    file: PathBuf,
    /// What the file holds.
    saved: tokio::sync::Mutex<Option<Record>>,
}

#[derive(Default)]
pub(super) struct VolumeState {
    /// Whether a controller attaches it, and so must be told that it is in use.
    pub attached: bool,
    /// Every persistent volume has one, even if its driver does not stage.
    pub staging_path: Option<PathBuf>,
    pub staged: Progress,
    /// The size that it is known to have on this node.
    pub size: Option<Quantity>,
    pub targets: Vec<Arc<Target>>,
    /// The target paths that an earlier agent or kubelet had published. This agent publishes them
    /// again.
    pub inherited: Vec<PathBuf>,
}

/// One pod's use of a volume.
pub(super) struct Target {
    pub path: PathBuf,
    pub pod: String,
    /// Held while the driver publishes or unpublishes it.
    pub calls: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<TargetState>,
}

#[derive(Default)]
pub(super) struct TargetState {
    /// Whether it belongs in the file.
    pub recorded: bool,
    pub published: Progress,
    /// Whether it was ever handed to the pod, with its `fsGroup` applied.
    pub ready: bool,
    pub unwanted: bool,
    /// Why the last try to unpublish it failed.
    pub last_error: Option<String>,
}

impl Target {
    fn new(path: PathBuf, pod: String, state: TargetState) -> Arc<Self> {
        Arc::new(Self { path, pod, calls: Arc::default(), state: Mutex::new(state) })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, TargetState> {
        lock(&self.state)
    }
}

impl Volume {
    pub(super) fn state(&self) -> MutexGuard<'_, VolumeState> {
        lock(&self.state)
    }

    /// Brings the file up to date, or removes it if there is nothing to undo.
    pub(super) async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let current = self.to_record();
        if current != *saved {
            let file = self.file.clone();
            let content = current.clone();
            let write = move || match content {
                Some(content) => anyhow::Ok(stored::write(&file, VERSION, &content)?),
                None => Ok(stored::remove(&file)?),
            };
            unblock(write).await?;
            *saved = current;
        }
        Ok(())
    }

    fn to_record(&self) -> Option<Record> {
        let state = self.state();
        let targets = state.targets.iter().filter_map(|target| {
            let TargetState { recorded, ready, .. } = *target.state();
            recorded.then(|| TargetRecord {
                path: target.path.clone(),
                pod: target.pod.clone(),
                ready,
            })
        });
        let stored = Record {
            driver: self.driver.clone(),
            handle: self.handle.clone(),
            attached: state.attached,
            staging_path: state.staging_path.clone(),
            targets: targets.collect(),
        };
        (stored.staging_path.is_some() || !stored.targets.is_empty()).then_some(stored)
    }

    fn from_record(file: PathBuf, stored: Record) -> Self {
        let targets = stored.targets.iter().map(|TargetRecord { path, pod, ready }| {
            let published = Progress::Uncertain;
            let state =
                TargetState { recorded: true, published, ready: *ready, ..Default::default() };
            Target::new(path.clone(), pod.clone(), state)
        });
        let state = VolumeState {
            attached: stored.attached,
            staging_path: stored.staging_path.clone(),
            staged: Progress::Uncertain,
            size: None,
            inherited: stored.targets.iter().map(|target| target.path.clone()).collect(),
            targets: targets.collect(),
        };
        Self {
            driver: stored.driver.clone(),
            handle: stored.handle.clone(),
            calls: Default::default(),
            state: Mutex::new(state),
            file,
            saved: Some(stored).into(),
        }
    }
}

/// A pod's request to use a volume.
pub(super) struct VolumeUse<'a> {
    pub driver: &'a str,
    pub handle: &'a str,
    pub pod: &'a str,
    pub path: &'a Path,
    pub attached: bool,
    /// `ReadWriteOncePod`.
    pub exclusive: bool,
}

pub(super) struct Ledger {
    directory: PathBuf,
    /// By unique name. This is locked before a volume's state, and that before a target's.
    volumes: Mutex<BTreeMap<String, Arc<Volume>>>,
}

impl Ledger {
    /// Reads the files, and adds to them what a kubelet has left. Blocks.
    pub(super) fn open(directory: PathBuf, left: Vec<Record>) -> Result<Self> {
        std::fs::create_dir_all(&directory)?;
        let mut saved = BTreeMap::new();
        for entry in std::fs::read_dir(&directory)? {
            let file = entry?.path();
            if file.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            match stored::read::<Record>(&file, VERSION)? {
                Some(record) => _ = saved.insert(record.name(), record),
                None => tracing::warn!(?file, "a CSI volume's record is damaged"),
            }
        }
        let mut records = saved.clone();
        for record in left {
            records.entry(record.name()).or_insert_with(|| record.clone()).merge(record);
        }
        let mut volumes = BTreeMap::new();
        for (name, record) in records {
            let file = file_of(&directory, &name);
            if saved.get(&name) != Some(&record) {
                stored::write(&file, VERSION, &record)?;
            }
            volumes.insert(name, Arc::new(Volume::from_record(file, record)));
        }
        Ok(Self { directory, volumes: Mutex::new(volumes) })
    }

    /// Records a pod's use of a volume, which is then neither unstaged nor detached until the pod
    /// is torn down.
    pub(super) fn hold(&self, volume_use: &VolumeUse<'_>) -> Result<(Arc<Volume>, Arc<Target>)> {
        let name = unique_name(volume_use.driver, volume_use.handle);
        let mut volumes = lock(&self.volumes);
        let is_taken = volumes.iter().any(|(other, volume)| {
            *other != name
                && volume.state().targets.iter().any(|target| target.path == volume_use.path)
        });
        ensure!(!is_taken, "another CSI volume of the pod has the same name");
        let volume = volumes.entry(name).or_insert_with_key(|name| {
            Arc::new(Volume {
                driver: volume_use.driver.into(),
                handle: volume_use.handle.into(),
                calls: Default::default(),
                state: Mutex::default(),
                file: file_of(&self.directory, name),
                saved: Default::default(),
            })
        });
        let mut state = volume.state();
        state.attached = volume_use.attached;
        if let Some(target) = state.targets.iter().find(|target| target.path == volume_use.path) {
            ensure!(!target.state().unwanted, "it is still being unpublished");
            return Ok((volume.clone(), target.clone()));
        }
        let is_shared = state.targets.iter().any(|target| target.pod != volume_use.pod);
        ensure!(
            !(volume_use.exclusive && is_shared),
            "it is ReadWriteOncePod, and another pod uses it"
        );
        let target =
            Target::new(volume_use.path.into(), volume_use.pod.into(), TargetState::default());
        state.targets.push(target.clone());
        Ok((volume.clone(), target))
    }

    pub(super) fn volumes(&self) -> Vec<Arc<Volume>> {
        lock(&self.volumes).values().cloned().collect()
    }

    pub(super) fn targets(
        &self,
        chosen: impl Fn(&Target) -> bool,
    ) -> Vec<(Arc<Volume>, Arc<Target>)> {
        let mut found = Vec::new();
        for volume in self.volumes() {
            let targets = volume.state().targets.clone();
            found
                .extend(targets.into_iter().filter(|it| chosen(it)).map(|it| (volume.clone(), it)));
        }
        found
    }

    /// Drops a volume that has been unstaged, unless a pod has come for it meanwhile.
    pub(super) fn forget(&self, volume: &Arc<Volume>) {
        let mut volumes = lock(&self.volumes);
        volumes
            .retain(|_, other| !(Arc::ptr_eq(other, volume) && other.state().targets.is_empty()));
    }

    /// Calls `report` with the volumes in use. Nothing changes meanwhile, so reports come in order.
    pub(super) fn report_in_use(&self, report: impl FnOnce(Vec<String>)) {
        let volumes = lock(&self.volumes);
        let attached = volumes.iter().filter(|(_, volume)| volume.state().attached);
        report(attached.map(|(name, _)| name.clone()).collect());
    }
}

fn file_of(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("{}.json", sha256(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"driver":"d","handle":"h","attached":true,"stagingPath":"/s","targets":[{"path":"/t","pod":"p","ready":true}]}"#;

    #[test]
    fn version_1_opens_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("volume.json");
        std::fs::write(&file, VERSION_1).unwrap();
        let ledger = Ledger::open(dir.path().into(), Vec::new()).unwrap();
        ledger.report_in_use(|names| assert_eq!(names, ["kubernetes.io/csi/d^h"]));
        let written = stored::encode(VERSION, ledger.volumes()[0].to_record().unwrap()).unwrap();
        assert_eq!(str::from_utf8(&written).unwrap(), VERSION_1);

        std::fs::write(&file, VERSION_1.replace(":1,", ":2,")).unwrap();
        assert!(Ledger::open(dir.path().into(), Vec::new()).is_err());
    }
}

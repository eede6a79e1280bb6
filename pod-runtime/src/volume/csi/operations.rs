//! Staging and publishing a volume, and undoing both.
//!
//! Each of these runs as a task of its own. A driver may carry on with a call that its caller has
//! dropped, so a pod that stops waiting leaves the call running, and the teardown queues behind it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use syncloop_core::Backoff;
use tokio::sync::watch;
use tonic::Code;

use super::api::{Capability, PublishRequest, StageRequest};
use super::driver::{CallError, Driver, text};
use super::drivers::Drivers;
use super::ledger::{Ledger, Progress, Target, Volume};
use super::vol_data::{self, VolData};
use crate::event::PodEvent;
use crate::node_status::NodeStatus;
use crate::pods::Pods;
use crate::util::unblock;
use crate::volume::ownership::Ownership;

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));

/// Everything that is needed to stage and publish a volume for one pod.
pub(super) struct PublishPlan {
    pub driver: Driver,
    pub capabilities: Vec<Capability>,
    pub data: VolData,
    pub pod_dir: PathBuf,
    pub staging_path: Option<PathBuf>,
    /// `None` if the volume is staged already, or need not be.
    pub stage: Option<StageRequest>,
    pub publish: PublishRequest,
    pub ownership: Option<Ownership>,
}

pub(super) struct Operations {
    pub pods: Pods,
    pub drivers: Arc<Drivers>,
    pub ledger: Ledger,
    /// Changes whenever a target has been unpublished.
    pub undone: watch::Sender<()>,
}

impl Operations {
    pub(super) fn report_in_use(&self) {
        self.ledger.report_in_use(|volumes_in_use| {
            let part = NodeStatus { volumes_in_use, ..NodeStatus::default() };
            self.pods.report_node_status("csi-volumes", part);
        });
    }

    /// Unpublishes a target and then, if it was the last one, unstages the volume. It never gives
    /// up.
    pub(super) async fn tear_down_target(&self, volume: &Arc<Volume>, target: &Arc<Target>) {
        let mut failures = 0;
        while let Err(error) = self.unpublish(volume, target).await {
            let last_error = format!("{error:#}");
            if target.state().last_error.replace(last_error.clone()).as_ref() != Some(&last_error) {
                tracing::warn!(pod = target.pod, "cannot unpublish a volume: {last_error}");
                self.pods.event(&target.pod, PodEvent::warning("FailedUnMount".into(), last_error));
            }
            self.pause(&mut failures).await;
        }
        volume.state().targets.retain(|other| !Arc::ptr_eq(other, target));
        self.undone.send_replace(());
        self.unstage_with_retries(volume).await;
    }

    /// Unstages a volume, unless a pod wants it. It never gives up.
    pub(super) async fn unstage_with_retries(&self, volume: &Arc<Volume>) {
        let mut failures = 0;
        while let Err(error) = self.unstage(volume).await {
            if failures % 20 == 0 {
                tracing::warn!(volume = ?volume.handle, "cannot unstage a volume: {error:#}");
            }
            self.pause(&mut failures).await;
        }
        self.report_in_use();
    }

    /// Waits before a retry. A change in the registered drivers ends the wait early.
    async fn pause(&self, failures: &mut u32) {
        *failures = failures.saturating_add(1);
        let mut changes = self.drivers.changes();
        let _ = tokio::time::timeout(RETRY.delay(*failures), changes.changed()).await;
    }

    async fn unpublish(&self, volume: &Volume, target: &Target) -> Result<()> {
        let _calls = target.calls.lock().await;
        let before = target.state().published;
        if before != Progress::Untouched {
            let driver = self.drivers.get(&volume.driver)?;
            is_undone(driver.unpublish(&volume.handle, &target.path).await, before)?;
            target.state().published = Progress::Untouched;
        }
        let path = target.path.clone();
        let pod_dir = self.pods.host().pod_dir(&target.pod);
        unblock(move || vol_data::remove_target(&path, &pod_dir)).await?;
        target.state().recorded = false;
        volume.save().await
    }

    async fn unstage(&self, volume: &Arc<Volume>) -> Result<()> {
        if !volume.state().targets.is_empty() {
            return Ok(());
        }
        let _calls = volume.calls.lock().await;
        let (path, before) = {
            let state = volume.state();
            if !state.targets.is_empty() {
                return Ok(());
            }
            (state.staging_path.clone(), state.staged)
        };
        if let Some(path) = path {
            if before != Progress::Untouched {
                let driver = self.drivers.get(&volume.driver)?;
                // Before any await, because a pod that arrives now must stage the volume again.
                if before == Progress::Done {
                    volume.state().staged = Progress::Uncertain;
                }
                if driver.capabilities().await?.contains(&Capability::StageUnstageVolume) {
                    unstage(&driver, volume, &path, before).await?;
                }
            }
            unblock(move || vol_data::remove_staging(&path)).await?;
        }
        volume.state().staging_path = None;
        volume.state().staged = Progress::Untouched;
        volume.save().await?;
        self.ledger.forget(volume);
        Ok(())
    }
}

/// Stages the volume if that has not been done, and publishes it. The caller holds `target.calls`.
pub(super) async fn publish(
    volume: &Volume,
    target: &Arc<Target>,
    plan: PublishPlan,
) -> Result<()> {
    let before = target.state().published;
    if before != Progress::Done {
        prepare(volume, target, &plan).await?;
    }
    let PublishPlan { driver, capabilities, mut publish, ownership, .. } = plan;
    publish.staging_target_path = staged_at(volume, &capabilities);
    ensure!(!target.state().unwanted, "the pod has gone");
    if before == Progress::Done {
        return Ok(driver.publish(publish).await?);
    }
    // Noted first, in case this task is dropped during the call.
    target.state().published = Progress::Uncertain;
    let published = driver.publish(publish).await;
    target.state().published =
        published.as_ref().map_or_else(|it| failed(before, it), |()| Progress::Uncertain);
    published?;

    // Once only, since the pod may since have set modes of its own.
    let is_ready = target.state().ready;
    if let Some(ownership) = ownership.filter(|_| !is_ready) {
        let target = target.clone();
        let apply = move || ownership.apply(&target.path, || target.state().unwanted);
        unblock(apply).await.context("fsGroup")?;
    }
    ensure!(!target.state().unwanted, "the pod has gone");
    target.state().ready = true;
    volume.save().await?;
    target.state().published = Progress::Done;
    Ok(())
}

/// The staging path as the driver is told it, which is empty for one that does not stage.
pub(super) fn staged_at(volume: &Volume, capabilities: &[Capability]) -> String {
    let stages = capabilities.contains(&Capability::StageUnstageVolume);
    volume.state().staging_path.as_deref().filter(|_| stages).map(text).unwrap_or_default()
}

/// Records the paths, makes their directories, and stages.
async fn prepare(volume: &Volume, target: &Target, plan: &PublishPlan) -> Result<()> {
    let _calls = volume.calls.lock().await;
    ensure!(!target.state().unwanted, "the pod has gone");
    // Two PersistentVolumes may have the same handle. The volume is then staged once, at the first
    // one's path.
    let wanted = plan.staging_path.clone();
    let staging_path = wanted.map(|it| volume.state().staging_path.get_or_insert(it).clone());
    target.state().recorded = true;
    volume.save().await?;

    let data = plan.data.clone();
    let target_path = target.path.clone();
    let pod_dir = plan.pod_dir.clone();
    let make = move || {
        staging_path.iter().try_for_each(|path| data.prepare_staging(path))?;
        data.prepare_target(&target_path, &pod_dir)
    };
    unblock(make).await?;
    let before = volume.state().staged;
    let Some(mut stage) = plan.stage.clone().filter(|_| before != Progress::Done) else {
        return Ok(());
    };
    stage.staging_target_path = staged_at(volume, &plan.capabilities);
    volume.state().staged = Progress::Uncertain;
    let staged = plan.driver.stage(stage).await;
    volume.state().staged =
        staged.as_ref().map_or_else(|it| failed(before, it), |()| Progress::Done);
    Ok(staged?)
}

/// The caller holds `volume.calls`, and the volume has no target.
async fn unstage(driver: &Driver, volume: &Volume, path: &Path, before: Progress) -> Result<()> {
    let answer = is_undone(driver.unstage(&volume.handle, path).await, before);
    // A driver can count a path twice when it is published again after a reboot, as the hostpath
    // driver does. It then refuses to unstage until that path has been unpublished twice.
    if answer.as_ref().is_err_and(CallError::is_final) {
        let inherited = volume.state().inherited.clone();
        for target in inherited {
            let _ = driver.unpublish(&volume.handle, &target).await;
        }
    }
    Ok(answer?)
}

fn failed(before: Progress, error: &CallError) -> Progress {
    match before {
        Progress::Untouched | Progress::Refused if error.is_final() => Progress::Refused,
        _ => Progress::Uncertain,
    }
}

/// Treats two errors as success. `NotFound` means that the driver no longer knows the volume, as
/// after an inline one is unpublished. And a driver that has refused every call to set the volume
/// up has nothing to undo.
fn is_undone(answer: Result<(), CallError>, before: Progress) -> Result<(), CallError> {
    match answer {
        Err(error) if error.code == Some(Code::NotFound) => Ok(()),
        Err(error) if error.is_final() && before == Progress::Refused => Ok(()),
        answer => answer,
    }
}

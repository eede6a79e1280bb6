//! The node's side of the Container Storage Interface.

pub(super) mod api;
mod attachment;
mod driver;
pub(super) mod drivers;
mod expansion;
mod ledger;
mod source;
mod steps;
mod vol_data;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::api::{Capability, StatsRequest, Unit};
use self::driver::{Driver, text};
use self::drivers::Drivers;
use self::ledger::{Ledger, Progress, Target, Volume};
use self::source::Source;
use self::steps::Steps;
use super::claim::Bound;
use super::seam::{Mounted, SetUp};
use crate::event::PodEvent;
use crate::plugin_watcher;
use crate::pods::Startup;
use crate::spec::PodExt;
use crate::util::unblock;
use crate::volume_usage::Space;

/// How long a pod waits for a driver's work before it gets an Event. The work goes on.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a stopped pod waits for what can as well be undone after it has gone.
const COURTESY: Duration = Duration::from_secs(2);
/// For this long after the agent's start, a driver is more likely unnoticed than missing.
const REGISTRATION_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Csi {
    pub drivers: Arc<Drivers>,
    /// Ends the tasks, which otherwise outlive the loop so that the last pods can be removed.
    pub dropped: CancellationToken,
    started: OnceLock<(Instant, Arc<Steps>)>,
}

impl Drop for Csi {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl Csi {
    pub(super) async fn start(&self, startup: &mut Startup) -> Result<()> {
        let pods = startup.pods().clone();
        let root = pods.host().root.clone();
        let registry = root.join("plugins_registry");
        // Drivers' pods mount these, and expect them to exist.
        let directories = [registry.clone(), root.join("plugins")];
        let drivers = self.drivers.clone();
        let ledger = unblock(move || {
            directories.iter().try_for_each(std::fs::create_dir_all)?;
            drivers.note_root(&root);
            Ledger::open(root.join("csi"), vol_data::find_all(&root))
        });
        let ledger = ledger.await?;
        for (_, target) in ledger.targets(|_| true) {
            startup.recovered(target.pod.as_str().into());
        }
        let handlers = pods.signals.plugin_handlers.clone();
        handlers.add("CSIPlugin", &self.drivers);
        startup.spawn("plugin-watcher", plugin_watcher::watch(registry, handlers));

        let drivers = self.drivers.clone();
        let steps = Arc::new(Steps { pods, drivers, ledger, undone: Default::default() });
        // Before the node's first status, or the controller could detach what is still mounted.
        steps.report_in_use();
        self.spawn(follow_drivers(steps.clone()));
        for volume in steps.ledger.volumes() {
            let steps = steps.clone();
            self.spawn(async move { steps.retire(&volume).await });
        }
        self.started.get_or_init(|| (Instant::now(), steps));
        Ok(())
    }

    /// Publishes a volume. Later calls publish it again if its driver asks for that, and expand it.
    pub(super) async fn set_up(
        &self,
        request: SetUp<'_>,
        bound: Option<&Bound>,
    ) -> Result<Mounted> {
        let steps = self.steps()?;
        let source = Source::new(request, bound).await?;
        let (volume, target) = steps.ledger.hold(&source.wish())?;
        steps.report_in_use();
        let republishes = source.asks.requires_republish == Some(true);
        let is_published = target.state().published == Progress::Done;
        if republishes || !is_published {
            self.publish(&source, volume.clone(), target).await?;
        }
        // A volume that cannot grow is still of use.
        let event = match expansion::expand(&source, &volume, &self.drivers).await {
            Ok(false) => None,
            Ok(true) => {
                let message = format!("expanded the volume {:?}", request.volume.name);
                Some(PodEvent::normal("FileSystemResizeSuccessful".into(), message))
            }
            Err(error) => {
                let message = format!("volume {:?}: {error:#}", request.volume.name);
                Some(PodEvent::warning("VolumeResizeFailed".into(), message))
            }
        };
        if let Some(event) = event {
            steps.pods.event(request.context.pod.uid(), event);
        }
        Ok(Mounted {
            read_only: source.is_read_only(),
            relabel: source.is_single_node() && !source.is_read_only(),
            refresh: republishes || bound.is_some_and(|bound| bound.claim.is_some()),
            ..Mounted::at(&source.target_path)
        })
    }

    async fn publish(
        &self,
        source: &Source<'_>,
        volume: Arc<Volume>,
        target: Arc<Target>,
    ) -> Result<()> {
        let driver = self.driver(&source.csi.driver).await?;
        let busy = || format!("the CSI driver {} is still preparing it", source.csi.driver);
        // An earlier try may still be running, and may succeed.
        let was_published = target.state().published == Progress::Done;
        let calls = timeout(PATIENCE, target.calls.clone().lock_owned()).await;
        let calls = calls.ok().with_context(busy)?;
        if !was_published && target.state().published == Progress::Done {
            return Ok(());
        }
        // It stays staged, because this pod holds it.
        let is_staged = volume.state().staged == Progress::Done;
        let order = source.order(driver, is_staged).await?;
        let task = self.spawn(async move {
            let _calls = calls;
            steps::publish(&volume, &target, order).await
        });
        timeout(PATIENCE, task).await.ok().with_context(busy)??.context("the agent is stopping")?
    }

    /// Has the pod's volumes undone, and waits until those that it was ever handed are unpublished.
    ///
    /// The rest goes on after the pod has left. So a pod that a driver has kept from starting can
    /// always be deleted, and one that has written to a volume stays until that is unmounted.
    pub(super) async fn tear_down(&self, uid: &str) -> Result<()> {
        let steps = self.steps()?;
        let mut undone = steps.undone.subscribe();
        let own = || steps.ledger.targets(|target| target.pod == uid);
        let mut tasks = Vec::new();
        for (volume, target) in own() {
            let is_new = !std::mem::replace(&mut target.state().unwanted, true);
            if is_new {
                let steps = steps.clone();
                tasks.push(self.spawn(async move { steps.undo(&volume, &target).await }));
            }
        }
        let _ = timeout(COURTESY, futures::future::join_all(tasks)).await;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let used = own().into_iter().find(|(_, target)| target.state().ready);
            let Some((volume, target)) = used else { return Ok(()) };
            if timeout_at(deadline, undone.changed()).await.is_err() {
                let fault = target.state().fault.clone();
                let silent = || format!("the CSI driver {} has not answered yet", volume.driver);
                bail!(fault.unwrap_or_else(silent));
            }
        }
    }

    /// The bytes and the inodes of the volume that is published at `path`.
    pub(super) async fn measure(&self, path: &Path) -> Option<(Option<Space>, Option<Space>)> {
        let (volume, _) = self.steps().ok()?.ledger.targets(|target| target.path == path).pop()?;
        let driver = self.drivers.get(&volume.driver).ok()?;
        let capabilities = driver.capabilities().await.ok()?;
        if !capabilities.contains(&Capability::GetVolumeStats) {
            return None;
        }
        let request = StatsRequest {
            volume_id: volume.handle.clone(),
            volume_path: text(path),
            staging_target_path: steps::staged_at(&volume, &capabilities),
        };
        let reply =
            driver.stats(request).await.inspect_err(|error| tracing::debug!("{error}")).ok()?;
        let space = |unit: Unit| {
            let usage = reply.usage.iter().find(|usage| usage.unit() == unit)?;
            Some(Space {
                total: usage.total.try_into().ok()?,
                used: usage.used.try_into().ok()?,
                available: usage.available.try_into().ok()?,
            })
        };
        Some((space(Unit::Bytes), space(Unit::Inodes)))
    }

    async fn driver(&self, name: &str) -> Result<Driver> {
        let (since, _) = self.started.get().context("the volume plugin has not started")?;
        let mut changes = self.drivers.changes();
        loop {
            let found = self.drivers.get(name);
            if found.is_ok()
                || timeout_at(*since + REGISTRATION_GRACE, changes.changed()).await.is_err()
            {
                return found;
            }
        }
    }

    fn steps(&self) -> Result<&Arc<Steps>> {
        Ok(&self.started.get().context("the volume plugin has not started")?.1)
    }

    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let dropped = self.dropped.clone();
        tokio::spawn(async move {
            // Biased, so that no task takes another step on a lock that a dropped one has let go.
            tokio::select! {
                biased;
                () = dropped.cancelled() => None,
                output = task => Some(output),
            }
        })
    }
}

/// Reports the drivers, and lets the pods that wait for one try again.
async fn follow_drivers(steps: Arc<Steps>) {
    let mut changes = steps.drivers.changes();
    loop {
        steps.pods.report_node("csi-drivers", steps.drivers.node_status());
        if changes.changed().await.is_err() {
            return;
        }
        steps.pods.workers().trigger_all();
        steps.pods.refresh_volumes();
    }
}

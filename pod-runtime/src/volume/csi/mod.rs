//! The node's side of the Container Storage Interface.

pub(super) mod api;
mod attachment;
mod driver;
pub(super) mod drivers;
mod expansion;
mod ledger;
mod operations;
mod source;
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
use self::operations::Operations;
use self::source::Source;
use super::claim::Bound;
use super::plugin::{Mounted, SetUp};
use crate::event::PodEvent;
use crate::plugin_watcher;
use crate::pods::Startup;
use crate::spec::PodExt;
use crate::util::unblock;
use crate::volume_usage::Space;

/// How long a pod waits for a driver's work before it gets an Event. The work goes on.
const DRIVER_WAIT: Duration = Duration::from_secs(60);
/// How long the teardown of a pod waits for volumes that its containers never got. Their cleanup
/// can go on after the pod is removed.
const UNUSED_TEARDOWN_WAIT: Duration = Duration::from_secs(2);
/// For this long after the agent's start, a pod waits for its driver to register and does not fail.
const REGISTRATION_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Csi {
    pub drivers: Arc<Drivers>,
    /// Cancels the background tasks when the plugin is dropped. They must outlive the sync loop,
    /// because `Stopped::remove_all` needs them.
    pub dropped: CancellationToken,
    started: OnceLock<(Instant, Arc<Operations>)>,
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
            startup.add_recovered_pod(target.pod.as_str().into());
        }
        let handlers = pods.shared.plugin_handlers.clone();
        handlers.add("CSIPlugin", &self.drivers);
        startup.spawn("plugin-watcher", plugin_watcher::watch(registry, handlers));

        let drivers = self.drivers.clone();
        let operations = Arc::new(Operations { pods, drivers, ledger, undone: Default::default() });
        // Before the node's first status, or the controller could detach what is still mounted.
        operations.report_in_use();
        self.spawn(follow_drivers(operations.clone()));
        for volume in operations.ledger.volumes() {
            let operations = operations.clone();
            self.spawn(async move { operations.unstage_with_retries(&volume).await });
        }
        self.started.get_or_init(|| (Instant::now(), operations));
        Ok(())
    }

    /// Publishes a volume. Later calls publish it again if its driver asks for that, and expand it.
    pub(super) async fn set_up(
        &self,
        request: SetUp<'_>,
        bound: Option<&Bound>,
    ) -> Result<Mounted> {
        let operations = self.operations()?;
        let source = Source::new(request, bound).await?;
        let (volume, target) = operations.ledger.hold(&source.volume_use())?;
        operations.report_in_use();
        let republishes = source.driver_spec.requires_republish == Some(true);
        let is_published = target.state().published == Progress::Done;
        if republishes || !is_published {
            self.publish(&source, volume.clone(), target).await?;
        }
        // A failed expansion only raises an event, because the volume still works at its old size.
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
            operations.pods.event(request.context.pod.uid(), event);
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
        let calls = timeout(DRIVER_WAIT, target.calls.clone().lock_owned()).await;
        let calls = calls.ok().with_context(busy)?;
        if !was_published && target.state().published == Progress::Done {
            return Ok(());
        }
        // It stays staged, because this pod holds it.
        let is_staged = volume.state().staged == Progress::Done;
        let plan = source.plan(driver, is_staged).await?;
        let task = self.spawn(async move {
            let _calls = calls;
            operations::publish(&volume, &target, plan).await
        });
        timeout(DRIVER_WAIT, task)
            .await
            .ok()
            .with_context(busy)??
            .context("the agent is stopping")?
    }

    /// Starts to unpublish the pod's volumes, and waits for those that its containers have had.
    ///
    /// The others are cleaned up in the background. So a pod that a hung driver has kept from
    /// starting can always be deleted, and one that may have written to a volume stays until that
    /// is unmounted.
    pub(super) async fn tear_down(&self, uid: &str) -> Result<()> {
        let operations = self.operations()?;
        let mut undone = operations.undone.subscribe();
        let own = || operations.ledger.targets(|target| target.pod == uid);
        let mut tasks = Vec::new();
        for (volume, target) in own() {
            let is_new = !std::mem::replace(&mut target.state().unwanted, true);
            if is_new {
                let operations = operations.clone();
                tasks.push(
                    self.spawn(async move { operations.tear_down_target(&volume, &target).await }),
                );
            }
        }
        let _ = timeout(UNUSED_TEARDOWN_WAIT, futures::future::join_all(tasks)).await;
        let deadline = Instant::now() + DRIVER_WAIT;
        loop {
            let used = own().into_iter().find(|(_, target)| target.state().ready);
            let Some((volume, target)) = used else { return Ok(()) };
            if timeout_at(deadline, undone.changed()).await.is_err() {
                let last_error = target.state().last_error.clone();
                let silent = || format!("the CSI driver {} has not answered yet", volume.driver);
                bail!(last_error.unwrap_or_else(silent));
            }
        }
    }

    /// The bytes and the inodes of the volume that is published at `path`.
    pub(super) async fn measure(&self, path: &Path) -> Option<(Option<Space>, Option<Space>)> {
        let (volume, _) =
            self.operations().ok()?.ledger.targets(|target| target.path == path).pop()?;
        let driver = self.drivers.get(&volume.driver).ok()?;
        let capabilities = driver.capabilities().await.ok()?;
        if !capabilities.contains(&Capability::GetVolumeStats) {
            return None;
        }
        let request = StatsRequest {
            volume_id: volume.handle.clone(),
            volume_path: text(path),
            staging_target_path: operations::staged_at(&volume, &capabilities),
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

    fn operations(&self) -> Result<&Arc<Operations>> {
        Ok(&self.started.get().context("the volume plugin has not started")?.1)
    }

    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let dropped = self.dropped.clone();
        tokio::spawn(async move {
            // Cancellation is checked first. Otherwise a task could take a lock that a cancelled
            // task has just released, and make one more call.
            tokio::select! {
                biased;
                () = dropped.cancelled() => None,
                output = task => Some(output),
            }
        })
    }
}

/// Reports the drivers, and lets the pods that wait for one try again.
async fn follow_drivers(operations: Arc<Operations>) {
    let mut changes = operations.drivers.changes();
    loop {
        operations.pods.report_node_status("csi-drivers", operations.drivers.node_status());
        if changes.changed().await.is_err() {
            return;
        }
        operations.pods.workers().trigger_all();
        operations.pods.refresh_volumes();
    }
}

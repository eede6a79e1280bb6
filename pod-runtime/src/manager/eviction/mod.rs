//! Evicts pods when the node runs short, or when they overrun their disk limits.

mod measure;
mod memory_monitor;
mod notifier;
mod policy;
mod reclaim;
mod settings;
mod threshold;
mod tracker;
mod watcher;

use std::fmt;
use std::sync::{Arc, OnceLock};

use cri_api::async_trait;
use futures::FutureExt;
use syncloop_core::Manager;

pub use self::settings::EvictionSettings;
use self::threshold::Pressure;
pub use self::threshold::{ParseThresholdError, Signal, Threshold, ThresholdValue};
use self::watcher::Watcher;
use super::resource_manager::{Candidate, ResourceManager, Verdict};
use crate::error::BoxError;
use crate::pods::Startup;
use crate::reason::{Failure, Reason};
use crate::spec::FieldError;
use crate::util::until_stopped;

/// The kubelet's eviction manager.
///
/// It raises the node's pressure conditions, takes the hard thresholds off the node's allocatable,
/// and enforces `ephemeral-storage` limits and each `emptyDir`'s `sizeLimit`. It never evicts a
/// [critical](crate::spec::ParsedPod::is_critical) pod.
pub struct EvictionManager {
    settings: EvictionSettings,
    watcher: OnceLock<Arc<Watcher>>,
}

impl EvictionManager {
    /// A manager for [`Builder::manager`](crate::Builder::manager).
    pub fn new(settings: EvictionSettings) -> Self {
        Self { settings, watcher: OnceLock::new() }
    }
}

#[async_trait]
impl ResourceManager for EvictionManager {
    fn name(&self) -> &str {
        watcher::NAME
    }

    /// Memory has a task of its own, so that no walk of a large volume delays it.
    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let watcher = Arc::new(Watcher::new(startup.pods(), self.settings.clone()).await?);
        self.watcher.get_or_init(|| watcher.clone());
        startup.spawn("memory-eviction", task(&watcher, Watcher::watch_memory));
        startup.spawn("disk-eviction", task(&watcher, Watcher::watch_disks_and_pids));
        if self.settings.local_storage_capacity_isolation {
            startup.spawn("storage-limits", task(&watcher, Watcher::watch_storage_limits));
        }
        Ok(())
    }

    fn supports(&self, problem: &FieldError) -> bool {
        let fields = [".resources.limits.ephemeral-storage", ".emptyDir.sizeLimit"];
        fields.iter().any(|field| problem.field.ends_with(field))
    }

    fn admit(&self, candidate: &Candidate<'_>) -> Verdict {
        let pressures = self.watcher.get().map(|it| it.pressures()).unwrap_or_default();
        if candidate.allocated.is_some() || policy::admits(candidate.pod, &pressures) {
            return Verdict::Admit;
        }
        let names = Vec::from_iter(pressures.into_iter().map(Pressure::condition)).join(" and ");
        Verdict::Reject(Failure::new(Reason::Evicted, format!("the node has {names}")))
    }
}

fn task<F>(watcher: &Arc<Watcher>, watch: fn(Arc<Watcher>) -> F) -> Manager
where
    F: Future<Output = ()> + Send + 'static,
{
    let watcher = watcher.clone();
    Manager::continuous(move |stop| until_stopped(stop, watch(watcher.clone()).map(Ok)))
}

impl fmt::Debug for EvictionManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Eviction").field("settings", &self.settings).finish_non_exhaustive()
    }
}

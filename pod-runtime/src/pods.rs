//! The handle through which agents, managers and volume plugins inspect and control the node's
//! pods.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cri_api::PodUid;
use cri_client::Client;
use futures::Stream;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use pleg::Pleg;
use syncloop_core::{Handle, Manager, Stopped};
use tokio::sync::Notify;

use crate::cgroup::Placement;
use crate::desired::DesiredPod;
use crate::error::Error;
use crate::event::PodEvent;
use crate::host::Host;
use crate::images::{self, Images};
use crate::node_status::NodeStatus;
use crate::observe::Inspector;
use crate::reason::Failure;
use crate::record::Records;
use crate::spec::ParsedPod;
use crate::util::lock;
use crate::volume_usage::{VolumeMeter, VolumeUsage};

/// A handle to inspect and control the pods of a [`PodRuntime`](crate::PodRuntime). It is cheap to
/// clone.
#[derive(Clone)]
pub struct Pods {
    pub(crate) host: Arc<Host>,
    pub(crate) client: Client,
    pub(crate) inspector: Inspector,
    pub(crate) workers: Handle<PodUid, DesiredPod>,
    pub(crate) records: Arc<Records>,
    pub(crate) images: Arc<Images>,
    pub(crate) shared: Arc<SharedState>,
}

/// The state that the handle shares with the managers and the background tasks.
#[derive(Default)]
pub(crate) struct SharedState {
    pub volumes_stale: Arc<Notify>,
    /// The pods whose volumes are to be refreshed now, ahead of the periodic refresh.
    pub stale_pods: Mutex<BTreeSet<PodUid>>,
    pub pods_stale: Arc<Notify>,
    pub keep_orphans: AtomicBool,
    pub placement: Placement,
    #[cfg(feature = "csi")]
    pub plugin_handlers: Arc<crate::plugin_watcher::PluginHandlers>,
    /// Weak, because a plugin holds a [`Pods`] of its own, which would make a reference cycle.
    volume_meters: Mutex<Vec<Weak<dyn VolumeMeter>>>,
}

impl SharedState {
    pub(crate) fn refresh_volumes_of(&self, uid: &PodUid) {
        lock(&self.stale_pods).insert(uid.clone());
        self.pods_stale.notify_one();
    }
}

impl Pods {
    /// The node.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The container runtime.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// What the container runtime is doing.
    pub fn pleg(&self) -> &Pleg {
        self.inspector.pleg()
    }

    /// The loop's workers, to trigger a sync or to await the sources.
    pub fn workers(&self) -> &Handle<PodUid, DesiredPod> {
        &self.workers
    }

    /// Every pod that the node holds, with its latest status, in no order.
    pub fn list(&self) -> Vec<(Arc<ParsedPod>, PodStatus)> {
        self.records.all().iter().map(|record| (record.desired().pod, record.status())).collect()
    }

    /// Raises an event about a pod.
    pub fn event(&self, uid: &str, event: PodEvent) {
        self.records.get(uid).inspect(|record| record.event(event));
    }

    /// Adds a condition such as `DisruptionTarget` to a pod's status, or with `None` removes it.
    pub fn set_condition(&self, uid: &str, kind: &str, condition: Option<PodCondition>) {
        if let Some(record) = self.records.get(uid) {
            record.note(|notes| notes.set_condition(kind, condition));
            self.workers.trigger(&record.uid);
        }
    }

    /// Stops a pod for good, within `grace` or else its own grace period. It ends as `Failed`.
    ///
    /// This takes effect at once. The future only waits until the pod's volumes are gone.
    pub fn evict(
        &self,
        uid: &PodUid,
        why: Failure,
        grace: Option<Duration>,
    ) -> impl Future<Output = Result<(), Stopped>> + Send + use<> {
        self.workers.evict(uid, why.into(), grace)
    }

    /// Removes unused images that this agent pulled or took over from a kubelet, longest idle
    /// first, until `bytes` are freed.
    ///
    /// # Errors
    ///
    /// The runtime failed a list or a removal.
    pub async fn reclaim_images(&self, bytes: u64, min_idle: Duration) -> Result<(), Error> {
        let listed = self.client.images().await?;
        let freed = images::gc::free(&self.images, &self.client, &listed, bytes, min_idle).await;
        freed.map_err(Error::step("remove unused images"))
    }

    /// Brings volumes up to date now, because an object in one has changed.
    pub fn refresh_volumes(&self) {
        self.shared.volumes_stale.notify_one();
    }

    /// As [`refresh_volumes`](Self::refresh_volumes), for one pod.
    pub fn refresh_volumes_of(&self, uid: &PodUid) {
        self.shared.refresh_volumes_of(uid);
    }

    /// Measures those volumes of a pod that lie outside its directory.
    pub async fn volume_usage(&self, uid: &str) -> Vec<VolumeUsage> {
        let meters = lock(&self.shared.volume_meters).clone();
        let mut usage = Vec::new();
        for meter in meters {
            if let Some(meter) = meter.upgrade() {
                usage.extend(meter.measure(uid).await);
            }
        }
        usage
    }

    /// While set, pods that an earlier agent left and no source lists keep running. Set it while a
    /// source is partly unreadable.
    pub fn keep_orphans(&self, spare: bool) {
        self.shared.keep_orphans.store(spare, Ordering::Relaxed);
    }

    /// Replaces one contributor's part of the node's status. Admission follows it from now on.
    pub fn report_node_status(&self, contributor: &str, part: NodeStatus) {
        self.host.node_status.set(contributor, part);
    }

    /// The sum of all parts of the node's status.
    pub fn node_status(&self) -> NodeStatus {
        self.host.node_status.sum()
    }

    /// An item whenever [`node_status`](Self::node_status) has changed.
    pub fn node_status_changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        self.host.node_status.changes()
    }
}

impl fmt::Debug for Pods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pods").field("host", &self.host).finish_non_exhaustive()
    }
}

/// What a manager or a volume plugin is handed once, before any pod is synced.
#[derive(Debug)]
pub struct Startup {
    pub(crate) pods: Pods,
    pub(crate) tasks: Vec<(String, Manager)>,
    pub(crate) recovered: Vec<PodUid>,
}

impl Startup {
    /// The handle to the pods, which the plugin may clone and keep.
    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    /// Adds a background task. It is restarted if it fails, and shows in the loop's health.
    pub fn spawn(&mut self, name: &str, task: Manager) {
        self.tasks.push((name.into(), task));
    }

    /// Has [`Pods::volume_usage`], and so the node's reports, ask this meter too.
    pub fn add_volume_meter(&mut self, meter: &Arc<impl VolumeMeter + 'static>) {
        let meter = Arc::downgrade(meter);
        lock(&self.pods.shared.volume_meters).push(meter);
    }

    /// Reports that the plugin has found stored state of this pod. If no source lists the pod, it
    /// is cleaned up as an orphan, which calls the plugin's `release` or `tear_down`.
    pub fn add_recovered_pod(&mut self, uid: PodUid) {
        self.recovered.push(uid);
    }
}

//! The pods bound to this node, each with its spec from the API server and its status from the
//! node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cri_api::PodUid;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use syncloop_core::{Feed, Handle, Update};
use tokio::sync::watch;

use super::events::EventRecorder;
use super::objects::{ObjectCaches, PodObjects};
use crate::desired::DesiredPod;
use crate::event::PodEvent;
use crate::sink::StatusSink;
use crate::spec::{self, ParsedPod, PodExt};
use crate::status::{has_run, is_terminal};
use crate::util::lock;

#[derive(Clone)]
pub(super) struct TrackedPod {
    /// As the watch last showed it.
    pub desired: DesiredPod,
    /// As the pod's worker last reported it.
    pub status: Option<Arc<PodStatus>>,
}

struct Entry {
    tracked: TrackedPod,
    objects: Arc<PodObjects>,
}

pub(super) struct PodStore {
    /// Stays locked while the loops are told of a change, so that they and this map always agree.
    entries: Mutex<HashMap<PodUid, Entry>>,
    pub to_run: Feed<PodUid, DesiredPod>,
    to_publish: Feed<PodUid, ()>,
    pub publishers: Handle<PodUid, ()>,
    /// Whether the pod watch is up. The loops that write to the API server pause while it is not.
    pub connected: watch::Sender<bool>,
    recorder: Arc<EventRecorder>,
    caches: Arc<ObjectCaches>,
}

impl PodStore {
    pub fn new(
        to_run: Feed<PodUid, DesiredPod>,
        to_publish: Feed<PodUid, ()>,
        publishers: Handle<PodUid, ()>,
        connected: watch::Sender<bool>,
        recorder: Arc<EventRecorder>,
        caches: Arc<ObjectCaches>,
    ) -> Self {
        Self {
            entries: Mutex::default(),
            to_run,
            to_publish,
            publishers,
            connected,
            recorder,
            caches,
        }
    }

    pub fn get(&self, uid: &str) -> Option<TrackedPod> {
        lock(&self.entries).get(uid).map(|entry| entry.tracked.clone())
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<TrackedPod> {
        let is_it = |pod: &Pod| pod.namespace() == namespace && pod.name() == name;
        let entries = lock(&self.entries);
        entries.values().map(|entry| &entry.tracked).find(|it| is_it(&it.desired.pod)).cloned()
    }

    pub fn set_status(&self, uid: &str, status: &PodStatus) {
        if let Some(Entry { tracked, objects }) = lock(&self.entries).get_mut(uid) {
            tracked.status = Some(Arc::new(status.clone()));
            if is_terminal(status) {
                objects.refs.release();
            } else if has_run(status) {
                objects.save_pod(&tracked.desired.pod);
            }
            self.publishers.trigger(&uid.into());
        }
    }

    pub fn replace(self: &Arc<Self>, mut pods: Vec<Pod>) {
        // Pods are admitted in this order: those that have run here before, then the oldest.
        pods.sort_by_key(|pod| (is_new(pod), pod.metadata.creation_timestamp.clone()));
        let mut entries = lock(&self.entries);
        let mut before = std::mem::take(&mut *entries);
        let mut desired = Vec::new();
        for pod in pods {
            let uid = PodUid::from(pod.uid());
            let entry = self.track(before.remove(&uid), &pod);
            desired.push((uid.clone(), entry.tracked.desired.clone()));
            entries.insert(uid, entry);
        }
        self.to_run.send(Update::set(desired));
        self.to_publish.send(Update::set(entries.keys().map(|uid| (uid.clone(), ()))));
        self.publishers.trigger_all();
        self.connected.send_replace(true);
    }

    pub fn put(self: &Arc<Self>, pod: Pod) {
        let uid = PodUid::from(pod.uid());
        let mut entries = lock(&self.entries);
        let entry = self.track(entries.remove(&uid), &pod);
        self.to_run.send(Update::put(uid.clone(), entry.tracked.desired.clone()));
        self.to_publish.send(Update::put(uid.clone(), ()));
        self.publishers.trigger(&uid);
        entries.insert(uid, entry);
    }

    /// Runs a pod from the checkpoint. Its copy has no container statuses, so `track` does not see
    /// that it is running, and its objects are prefetched here.
    pub fn resume(self: &Arc<Self>, pod: Pod) {
        let uid = PodUid::from(pod.uid());
        self.put(pod);
        if let Some(Entry { tracked, objects }) = lock(&self.entries).get(&uid) {
            tokio::spawn(objects.clone().prefetch(tracked.desired.pod.pod().clone()));
        }
    }

    pub fn remove(&self, pod: &Pod) {
        let uid = PodUid::from(pod.uid());
        let mut entries = lock(&self.entries);
        entries.remove(&uid);
        self.to_publish.send(Update::remove(uid.clone()));
        self.to_run.send(match pod.metadata.deletion_grace_period_seconds {
            Some(grace) => Update::delete(uid, spec::seconds(grace)),
            None => Update::remove(uid),
        });
    }

    fn track(self: &Arc<Self>, before: Option<Entry>, pod: &Pod) -> Entry {
        // Cloning drops the spare `Vec` capacity that serde leaves, which is several KiB for each
        // pod.
        let pod = Arc::new(pod.clone());
        let is_running = pod.status.as_ref().is_some_and(|it| has_run(it) && !is_terminal(it));
        let entry = match before {
            Some(Entry { tracked: TrackedPod { desired, status }, objects }) => Entry {
                tracked: TrackedPod { desired: desired.with_pod(pod.clone()), status },
                objects,
            },
            None => {
                let objects = self.caches.for_pod(pod.uid());
                if is_running {
                    tokio::spawn(objects.clone().prefetch(pod.clone()));
                }
                let desired = DesiredPod::new(pod.clone())
                    .with_objects(objects.clone())
                    .with_sink(Arc::new(ApiServerSink(Arc::downgrade(self))));
                Entry { tracked: TrackedPod { desired, status: None }, objects }
            }
        };
        if is_running && !entry.tracked.status.as_deref().is_some_and(is_terminal) {
            entry.objects.save_pod(&pod);
        }
        entry
    }
}

/// Whether no agent has taken the pod on yet.
pub(super) fn is_new(pod: &Pod) -> bool {
    pod.status.as_ref().is_none_or(|status| status.start_time.is_none())
}

/// A pod's sink. The reference is weak, because the store owns the pods and they own their sinks.
struct ApiServerSink(Weak<PodStore>);

impl StatusSink for ApiServerSink {
    fn status(&self, pod: &ParsedPod, status: &PodStatus) {
        self.0.upgrade().inspect(|pods| pods.set_status(pod.uid(), status));
    }

    fn event(&self, pod: &ParsedPod, event: &PodEvent) {
        self.0.upgrade().inspect(|pods| pods.recorder.record(pod, event));
    }
}

//! The pods bound to this node: as the API server has them, and as they really are.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cri_api::PodUid;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use pod_runtime::spec::{self, ParsedPod, PodExt};
use pod_runtime::{DesiredPod, PodEvent, StatusSink};
use syncloop_core::{Feed, Handle, Update};
use tokio::sync::watch;

use super::events::Recorder;
use super::objects::Lookups;
use crate::util::lock;

#[derive(Clone)]
pub(super) struct Tracked {
    /// As the watch last showed it.
    pub desired: DesiredPod,
    /// As the lifecycle last reported it.
    pub status: Option<Arc<PodStatus>>,
}

pub(super) struct Pods {
    /// Held while the loops are told of a change, so that they and this map always agree.
    tracked: Mutex<HashMap<PodUid, Tracked>>,
    pub to_run: Feed<PodUid, DesiredPod>,
    to_publish: Feed<PodUid, ()>,
    pub publishers: Handle<PodUid, ()>,
    /// Whether the watch works.
    pub in_touch: watch::Sender<bool>,
    recorder: Arc<Recorder>,
}

impl Pods {
    pub fn new(
        to_run: Feed<PodUid, DesiredPod>,
        to_publish: Feed<PodUid, ()>,
        publishers: Handle<PodUid, ()>,
        in_touch: watch::Sender<bool>,
        recorder: Arc<Recorder>,
    ) -> Self {
        Self { tracked: Mutex::default(), to_run, to_publish, publishers, in_touch, recorder }
    }

    pub fn get(&self, uid: &str) -> Option<Tracked> {
        lock(&self.tracked).get(uid).cloned()
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<Tracked> {
        let is_it = |pod: &Pod| pod.namespace() == namespace && pod.name() == name;
        lock(&self.tracked).values().find(|tracked| is_it(&tracked.desired.pod)).cloned()
    }

    pub fn set_status(&self, uid: &str, status: &PodStatus) {
        if let Some(tracked) = lock(&self.tracked).get_mut(uid) {
            tracked.status = Some(Arc::new(status.clone()));
            self.publishers.trigger(&uid.into());
        }
    }

    pub fn replace(self: &Arc<Self>, mut pods: Vec<Pod>, lookups: &Arc<Lookups>) {
        // Pods that were started before have first claim on the node, then the oldest.
        pods.sort_by_key(|pod| {
            let is_new = pod.status.as_ref().is_none_or(|status| status.start_time.is_none());
            (is_new, pod.metadata.creation_timestamp.clone())
        });
        let mut tracked = lock(&self.tracked);
        let mut before = std::mem::take(&mut *tracked);
        let mut desired = Vec::new();
        for pod in pods {
            let uid = PodUid::from(pod.uid());
            let entry = self.track(before.remove(&uid), pod, lookups);
            desired.push((uid.clone(), entry.desired.clone()));
            tracked.insert(uid, entry);
        }
        self.to_run.send(Update::set(desired));
        self.to_publish.send(Update::set(tracked.keys().map(|uid| (uid.clone(), ()))));
        self.publishers.trigger_all();
        self.in_touch.send_replace(true);
    }

    pub fn put(self: &Arc<Self>, pod: Pod, lookups: &Arc<Lookups>) {
        let uid = PodUid::from(pod.uid());
        let mut tracked = lock(&self.tracked);
        let entry = self.track(tracked.remove(&uid), pod, lookups);
        self.to_run.send(Update::put(uid.clone(), entry.desired.clone()));
        self.to_publish.send(Update::put(uid.clone(), ()));
        self.publishers.trigger(&uid);
        tracked.insert(uid, entry);
    }

    pub fn remove(&self, pod: &Pod) {
        let uid = PodUid::from(pod.uid());
        let mut tracked = lock(&self.tracked);
        tracked.remove(&uid);
        self.to_publish.send(Update::remove(uid.clone()));
        self.to_run.send(match pod.metadata.deletion_grace_period_seconds {
            Some(grace) => Update::delete(uid, spec::seconds(grace)),
            None => Update::remove(uid),
        });
    }

    fn track(
        self: &Arc<Self>,
        before: Option<Tracked>,
        pod: Pod,
        lookups: &Arc<Lookups>,
    ) -> Tracked {
        if let Some(Tracked { desired, status }) = before {
            return Tracked { desired: desired.with_pod(pod), status };
        }
        let desired = DesiredPod::new(pod).with_objects(lookups.for_new_pod());
        Tracked {
            desired: desired.with_sink(Arc::new(Reporter(Arc::downgrade(self)))),
            status: None,
        }
    }
}

/// The API server as a pod's sink. It is weak, because the tracked pods own their sinks.
struct Reporter(Weak<Pods>);

impl StatusSink for Reporter {
    fn status(&self, pod: &ParsedPod, status: &PodStatus) {
        self.0.upgrade().inspect(|pods| pods.set_status(pod.uid(), status));
    }

    fn event(&self, pod: &ParsedPod, event: &PodEvent) {
        self.0.upgrade().inspect(|pods| pods.recorder.record(pod, event));
    }
}

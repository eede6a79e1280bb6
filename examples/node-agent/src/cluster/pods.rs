//! The pods bound to this node: as the API server has them, and as they really are.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use cri_api::PodUid;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use syncloop_core::{Feed, Handle, Manager, SyncLoop, Update};
use tokio::sync::watch;

use super::api;
use super::origin::Lookups;
use super::status::Publisher;
use crate::lock;
use crate::origin::DesiredPod;
use crate::spec::{self, PodExt};

/// Marks a pod that only stands for some kubelet's static pod, and must not be run.
const MIRROR: &str = "kubernetes.io/config.mirror";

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
    to_run: Feed<PodUid, DesiredPod>,
    to_publish: Feed<PodUid, ()>,
    pub publishers: Handle<PodUid, ()>,
    /// Whether the watch works.
    in_touch: watch::Sender<bool>,
}

impl Pods {
    pub fn new(
        to_run: Feed<PodUid, DesiredPod>,
        statuses: &mut SyncLoop<Publisher>,
        in_touch: watch::Sender<bool>,
    ) -> Self {
        let (to_publish, publishers) = (statuses.feed("pods"), statuses.handle());
        Self { tracked: Mutex::default(), to_run, to_publish, publishers, in_touch }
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

    pub fn watch(self: Arc<Self>, client: Client, node: &str, lookups: Arc<Lookups>) -> Manager {
        let config = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
        Manager::continuous(move |stop| {
            let (pods, lookups) = (self.clone(), lookups.clone());
            let events = watcher(Api::all(client.clone()), config.clone()).take_until(stop);
            async move {
                let result = pods.follow(events, &lookups).await;
                result.inspect_err(|error| {
                    pods.in_touch.send_replace(false);
                    pods.to_run.send(Update::failed(error));
                })
            }
        })
    }

    /// Ends at the first failure, so that each recovery begins with a whole list.
    async fn follow(
        &self,
        events: impl futures::Stream<Item = watcher::Result<Event<Pod>>>,
        lookups: &Arc<Lookups>,
    ) -> Result<()> {
        let mut events = pin!(events);
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => listed.extend(runnable(pod)),
                Ok(Event::InitDone) => self.replace(std::mem::take(&mut listed), lookups),
                Ok(Event::Apply(pod)) => {
                    runnable(pod).into_iter().for_each(|pod| self.put(pod, lookups))
                }
                Ok(Event::Delete(pod)) => self.remove(&pod),
                // Its place in the history has expired, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ) => return Err(api::readable(error).context("cannot watch pods")),
                Err(error) => return Err(anyhow!("cannot watch pods: {error}")),
            }
        }
        Ok(())
    }

    fn replace(&self, mut pods: Vec<Pod>, lookups: &Arc<Lookups>) {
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
            let entry = track(before.remove(&uid), pod, lookups);
            desired.push((uid.clone(), entry.desired.clone()));
            tracked.insert(uid, entry);
        }
        self.to_run.send(Update::set(desired));
        self.to_publish.send(Update::set(tracked.keys().map(|uid| (uid.clone(), ()))));
        self.publishers.trigger_all();
        self.in_touch.send_replace(true);
    }

    fn put(&self, pod: Pod, lookups: &Arc<Lookups>) {
        let uid = PodUid::from(pod.uid());
        let mut tracked = lock(&self.tracked);
        let entry = track(tracked.remove(&uid), pod, lookups);
        self.to_run.send(Update::put(uid.clone(), entry.desired.clone()));
        self.to_publish.send(Update::put(uid.clone(), ()));
        self.publishers.trigger(&uid);
        tracked.insert(uid, entry);
    }

    fn remove(&self, pod: &Pod) {
        let uid = PodUid::from(pod.uid());
        let mut tracked = lock(&self.tracked);
        tracked.remove(&uid);
        self.to_publish.send(Update::remove(uid.clone()));
        self.to_run.send(match pod.metadata.deletion_grace_period_seconds {
            Some(grace) => Update::delete(uid, spec::seconds(grace)),
            None => Update::remove(uid),
        });
    }
}

fn runnable(mut pod: Pod) -> Option<Pod> {
    // It is as large as the rest of the pod, and of no use on a node.
    pod.metadata.managed_fields = None;
    let is_mirror = pod.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(MIRROR));
    // Parsing leaves room for four items in each list, and a container takes kilobytes. A copy has none.
    (!is_mirror).then(|| pod.clone())
}

fn track(before: Option<Tracked>, pod: Pod, lookups: &Arc<Lookups>) -> Tracked {
    let (origin, status) = match before {
        Some(Tracked { desired, status }) => (desired.origin, status),
        None => (lookups.for_new_pod(), None),
    };
    Tracked { desired: DesiredPod::new(pod, origin), status }
}

//! Mirror pods, through which the cluster sees the node's static pods: the kubelet's
//! `tryReconcileMirrorPods`.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::PostParams;
use kube::{Api, Client};
use syncloop_core::{Feed, Handle, Handler, Manager, Outcome, Step, SyncLoop, Update};

use super::api::{call, code};
use super::events::EventRecorder;
use super::node_cache::NodeCache;
use super::pod_status::{self, Published};
use super::pod_store::TrackedPod;
use crate::desired::DesiredPod;
use crate::event::PodEvent;
use crate::sink::StatusSink;
use crate::spec::{ParsedPod, PodExt};
use crate::static_pods::{mirror, mirrored_uid};
use crate::util::lock;

/// The delay before the next try while the Node is not registered, or after a conflict.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct MirrorPods {
    state: Mutex<State>,
    feed: Feed<String, ()>,
    workers: Handle<String, ()>,
    recorder: Arc<EventRecorder>,
}

/// Every key is a pod's `namespace/name`.
#[derive(Default)]
struct State {
    running: HashMap<String, (Arc<Pod>, Arc<PodStatus>)>,
    mirrors: HashMap<String, Arc<Pod>>,
    /// The static pods that have a manifest. While this is `None`, a mirror whose pod is not
    /// running is left alone.
    expected: Option<BTreeSet<String>>,
}

pub(super) fn start(
    mut sync_loop: SyncLoop<MirrorSyncer>,
    client: Client,
    node: Arc<NodeCache>,
    recorder: Arc<EventRecorder>,
) -> (Arc<MirrorPods>, Manager) {
    let feed = sync_loop.feed("pods");
    feed.send(Update::set([]));
    let mirrors = Arc::new(MirrorPods {
        state: Mutex::default(),
        feed,
        workers: sync_loop.handle(),
        recorder,
    });
    (mirrors.clone(), Manager::sub_loop(sync_loop, MirrorSyncer { client, node, mirrors }))
}

impl MirrorPods {
    /// Sets the static pods that have a manifest, or `None` while that is not known.
    pub(super) fn expect(&self, names: Option<BTreeSet<String>>) {
        if std::mem::replace(&mut lock(&self.state).expected, names.clone()) != names {
            self.workers.trigger_all();
        }
    }

    pub(super) fn find(&self, namespace: &str, name: &str) -> Option<TrackedPod> {
        let (pod, status) = lock(&self.state).running.get(&format!("{namespace}/{name}"))?.clone();
        Some(TrackedPod { desired: DesiredPod::new(pod), status: Some(status) })
    }

    pub(super) fn replace(&self, listed: Vec<Pod>) {
        let names = Vec::from_iter(lock(&self.state).mirrors.keys().cloned());
        for name in names.into_iter().filter(|name| listed.iter().all(|it| it.full_name() != *name))
        {
            self.change(name.clone(), |state| _ = state.mirrors.remove(&name));
        }
        listed.into_iter().for_each(|mirror| self.put(mirror));
    }

    pub(super) fn put(&self, mirror: Pod) {
        self.change(mirror.full_name(), |state| {
            _ = state.mirrors.insert(mirror.full_name(), mirror.into())
        });
    }

    pub(super) fn remove(&self, mirror: &Pod) {
        self.change(mirror.full_name(), |state| _ = state.mirrors.remove(&mirror.full_name()));
    }

    fn change(&self, name: String, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if state.running.contains_key(&name) || state.mirrors.contains_key(&name) {
            self.feed.send(Update::put(name.clone(), ()));
            self.workers.trigger(&name);
        } else {
            self.feed.send(Update::remove(name));
        }
    }
}

impl StatusSink for MirrorPods {
    fn status(&self, pod: &ParsedPod, status: &PodStatus) {
        let entry = (pod.pod().clone(), Arc::new(status.clone()));
        self.change(pod.full_name(), |state| _ = state.running.insert(pod.full_name(), entry));
    }

    fn event(&self, pod: &ParsedPod, event: &PodEvent) {
        self.recorder.record(pod, event);
    }

    fn removed(&self, pod: &ParsedPod) {
        self.change(pod.full_name(), |state| {
            state.running.retain(|_, (it, _)| it.uid() != pod.uid())
        });
    }
}

pub(super) struct MirrorSyncer {
    client: Client,
    node: Arc<NodeCache>,
    mirrors: Arc<MirrorPods>,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The UID of the mirror pod that was last updated, and the status that it was sent.
    published: (String, Option<Published>),
    had_conflict: bool,
}

impl MirrorSyncer {
    async fn converge(&self, name: &str, progress: &mut Progress) -> Result<Outcome> {
        let (running, stored, is_unwanted) = {
            let state = lock(&self.mirrors.state);
            let is_unwanted = state.expected.as_ref().is_some_and(|names| !names.contains(name));
            (state.running.get(name).cloned(), state.mirrors.get(name).cloned(), is_unwanted)
        };
        match (running, stored) {
            (Some((pod, _)), None) => {
                let Some(node_uid) =
                    self.node.snapshot().node.and_then(|node| node.metadata.uid.clone())
                else {
                    return Ok(Outcome::after(RECHECK));
                };
                let api = Api::<Pod>::namespaced(self.client.clone(), pod.namespace());
                let params = PostParams::default();
                call("create a mirror pod", api.create(&params, &mirror(&pod, &node_uid))).await?;
            }
            (Some((pod, status)), Some(stored))
                if mirrored_uid(&stored) == pod.metadata.uid.as_deref()
                    && stored.metadata.deletion_timestamp.is_none() =>
            {
                let uid = stored.metadata.uid.clone().unwrap_or_default();
                if progress.published.0 != uid {
                    progress.published = (uid, None);
                }
                pod_status::publish(&self.client, &stored, status, &mut progress.published.1)
                    .await?;
            }
            (Some(_), Some(stored)) => pod_status::delete(&self.client, &stored).await?,
            (None, Some(stored)) if is_unwanted => {
                pod_status::delete(&self.client, &stored).await?
            }
            (None, _) => {}
        }
        Ok(Outcome::done())
    }
}

impl Handler for MirrorSyncer {
    type Key = String;
    /// Changes arrive as triggers, and each step reads the newest data.
    type Spec = ();
    type State = Progress;
    type Error = anyhow::Error;

    async fn sync(&self, step: &Step<Self>, progress: &mut Progress) -> Result<Outcome> {
        match self.converge(step.key(), progress).await {
            // A first conflict usually means that the watch has not yet delivered this worker's own
            // last write. Only a second one in a row is an error.
            Err(error)
                if code(&error) == Some(409)
                    && !std::mem::replace(&mut progress.had_conflict, true) =>
            {
                Ok(Outcome::after(RECHECK))
            }
            outcome => outcome.inspect(|_| progress.had_conflict = false),
        }
    }
}

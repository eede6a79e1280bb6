//! Watches the pods that are bound to this node. Until the first list succeeds, the pods in the
//! checkpoint are run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use syncloop_core::{Manager, Update};
use tokio::time::Instant;

use super::checkpoint::Checkpoint;
use super::list_watch::{Change, ListWatch};
use super::mirror_pods::MirrorPods;
use super::node_cache::NodeCache;
use super::pod_store::{PodStore, is_new};
use crate::pods::Pods;
use crate::spec::PodExt;
use crate::static_pods::mirrored_uid;
use crate::util::{unblock, until_stopped};

/// A pod that has no sandbox, as after a reboot, is started from the checkpoint only once the
/// outage has lasted this long. The network often comes up late, and the cluster may have moved the
/// pod to another node meanwhile.
const RESTART_AFTER: Duration = Duration::from_secs(30);

pub(super) struct PodWatch {
    pub client: Client,
    pub pods: Pods,
    pub store: Arc<PodStore>,
    pub mirrors: Arc<MirrorPods>,
    pub node: Arc<NodeCache>,
    pub checkpoint: Arc<Checkpoint>,
    pub started: Instant,
}

impl PodWatch {
    pub fn manager(self) -> Manager {
        let this = Arc::new(self);
        Manager::continuous(move |stop| until_stopped(stop, this.clone().run()))
    }

    /// Returns at the first failure. The manager then runs it again, starting with a full list.
    async fn run(self: Arc<Self>) -> Result<()> {
        let outcome = self.follow().await;
        if let Err(error) = &outcome {
            self.store.connected.send_replace(false);
            if !self.checkpoint.has_listed() {
                self.resume().await;
            }
            self.store.to_run.send(Update::failed(format!("{error:#}")));
        }
        outcome
    }

    async fn follow(&self) -> Result<()> {
        let fields = format!("spec.nodeName={}", self.pods.host().name);
        let mut watch = ListWatch::<Pod>::new(Api::all(self.client.clone()), "watch pods", &fields);
        loop {
            match watch.next().await? {
                Change::Listed(all) => {
                    let (mirrors, pods): (Vec<_>, Vec<_>) =
                        all.into_iter().partition(|pod| mirrored_uid(pod).is_some());
                    let new = Vec::from_iter(pods.iter().filter(|pod| self.is_unseen(pod)));
                    self.node.refresh_for(&new).await?;
                    self.mirrors.replace(mirrors);
                    self.store.replace(pods);
                    self.checkpoint.mark_listed();
                }
                Change::Applied(pod) if mirrored_uid(&pod).is_some() => self.mirrors.put(pod),
                Change::Deleted(pod) if mirrored_uid(&pod).is_some() => self.mirrors.remove(&pod),
                Change::Applied(pod) => {
                    if self.is_unseen(&pod) {
                        self.node.refresh_for(&[&pod]).await?;
                    }
                    self.store.put(pod);
                }
                Change::Deleted(pod) => self.store.remove(&pod),
            }
        }
    }

    fn is_unseen(&self, pod: &Pod) -> bool {
        is_new(pod) && self.store.get(pod.uid()).is_none()
    }

    /// Runs the pods in the checkpoint. They are sent one by one and not as the source's full set,
    /// so that no other pod on the node is removed as an orphan.
    async fn resume(&self) {
        let checkpoint = self.checkpoint.clone();
        let host = self.pods.host().clone();
        let mut pods = unblock(move || {
            let mut pods = checkpoint.pods();
            // A pod whose directory is gone has ended, under this agent or under a kubelet.
            pods.retain(|pod| host.pod_dir(pod.uid()).exists());
            pods
        })
        .await;
        pods.retain(|pod| self.store.get(pod.uid()).is_none());
        if !pods.is_empty() && self.started.elapsed() < RESTART_AFTER {
            let ready = self.pods.client().sandboxes().ready().await.unwrap_or_default();
            pods.retain(|pod| ready.iter().any(|sandbox| sandbox.pod.uid.as_str() == pod.uid()));
        }
        for pod in pods {
            tracing::info!(pod = pod.full_name(), "going on from its copy, without the API server");
            self.store.resume(pod);
        }
    }
}

//! Removes what pods leave behind, and finds the pods that nobody wants.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use cri_api::PodUid;
use cri_client::Client;
use futures::future::join_all;
use syncloop_core::{Handle, Phase};

use crate::act::{recorded_grace, remove_from_runtime};
use crate::desired::DesiredPod;
use crate::host::Host;
use crate::manager::ResourceManager;
use crate::observe::Inspector;
use crate::pods::SharedState;
use crate::record::Records;
use crate::spec::{ParsedPod, PodExt, is_uid};
use crate::start_journal::StartJournal;
use crate::static_pods::SOURCE_ANNOTATION;
use crate::status_files::StatusFiles;
use crate::util::unblock;
use crate::volume::Volumes;
use crate::{logs, stored};

pub(crate) struct Cleanup {
    pub host: Arc<Host>,
    pub client: Client,
    pub inspector: Inspector,
    pub workers: Handle<PodUid, DesiredPod>,
    pub records: Arc<Records>,
    pub files: Arc<StatusFiles>,
    pub volumes: Arc<Volumes>,
    pub managers: Vec<Arc<dyn ResourceManager>>,
    pub shared: Arc<SharedState>,
}

impl Cleanup {
    /// Frees a stopped pod's allocations and volumes. A failure of one does not hold up the others.
    pub(super) async fn release(&self, uid: &PodUid) -> Result<()> {
        // An invalid UID was rejected at admission, so the pod has neither, and the UID is not safe
        // in a path.
        if !is_uid(uid) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for manager in self.managers.iter().rev() {
            let released = manager.release(uid).await.map_err(Error::from_boxed);
            outcome = outcome.and(released.with_context(|| manager.name().to_owned()));
        }
        self.volumes.tear_down(&self.host, uid).await.and(outcome)
    }

    /// Removes every trace of a pod, killing whatever still runs.
    pub(super) async fn purge(&self, uid: &PodUid) -> Result<()> {
        remove_from_runtime(&self.client, &self.inspector, uid).await?;
        self.release(uid).await?;
        if is_uid(uid) {
            let journal = StartJournal::path(&self.host, uid);
            let host = self.host.clone();
            let owner = uid.clone();
            unblock(move || {
                logs::remove_pod(&host, &owner).and_then(|()| stored::remove(&journal))
            })
            .await?;
            self.files.remove(uid).await?;
        }
        self.files.claim(uid);
        self.records.remove(uid);
        Ok(())
    }

    /// Removes the pods that had finished, and any that did not stop in time.
    pub(crate) async fn purge_all(&self) -> Result<()> {
        self.inspector.pleg().cache().fresh_snapshot().await?;
        let mut uids = BTreeSet::from_iter(self.files.unclaimed());
        uids.extend(self.records.all().iter().map(|record| record.uid.clone()));
        uids.extend(self.inspector.cached().iter().map(|pod| pod.uid().clone()));
        join_all(uids.iter().map(|uid| self.purge(uid))).await.into_iter().collect()
    }

    /// Offers every known pod to the loop as an orphan. The loop ignores those that have a worker.
    /// This is the kubelet's `HandlePodCleanups`.
    pub(super) async fn find_orphans(&self) -> Result<()> {
        for record in self.records.all() {
            self.workers.terminate_orphan(record.uid.clone(), Duration::ZERO);
        }
        if self.shared.keep_orphans.load(Ordering::Relaxed) {
            return Ok(());
        }
        let unclaimed = self.files.unclaimed();
        // Refresh the cache first. A running pod that is not in it yet would be stopped below with
        // no grace period.
        if !unclaimed.is_empty() {
            self.inspector.pleg().cache().fresh_snapshot().await?;
        }
        for pod in self.inspector.pleg().cache().snapshot() {
            // A pod with a record has been offered above. On an idle node, that is every pod.
            if self.records.get(pod.uid()).is_none() && self.inspector.owns(&pod.pod.labels) {
                self.workers.terminate_orphan(pod.uid().clone(), recorded_grace(&pod));
            }
        }
        for uid in unclaimed {
            self.workers.terminate_orphan(uid, Duration::ZERO);
        }
        Ok(())
    }

    /// Stops any other pod with this name, and waits for it. If a manifest was edited while no
    /// agent ran, its old pod is still running and no source lists it.
    pub(super) async fn wait_for_old_pod_with_same_name(&self, pod: &ParsedPod) -> Result<()> {
        for old in self.inspector.cached() {
            let same_name = old.pod.name == pod.name() && old.pod.namespace == pod.namespace();
            if same_name && old.uid().as_str() != pod.uid() {
                let uid = old.uid().clone();
                let grace = recorded_grace(&old);
                let sources =
                    old.sandboxes.iter().map(|it| it.status.annotations.get(SOURCE_ANNOTATION));
                // An orphan is stopped only once every source is ready. An old static pod cannot
                // wait for that, because the edit may be what repairs the API server.
                if pod.is_static() && sources.flatten().any(|source| source == "file") {
                    self.workers.terminate_superseded(uid, grace);
                } else {
                    self.workers.terminate_orphan(uid, grace);
                }
                if self
                    .workers
                    .worker(old.uid())
                    .is_some_and(|old| old.phase() == Phase::Terminating)
                {
                    self.workers.finished(old.uid()).await?;
                }
            }
        }
        Ok(())
    }
}

//! Reading pod statuses.

use std::fmt;
use std::sync::Arc;

use cri_api::{PodUid, Result};
use tokio::sync::oneshot;

use crate::clock;
use crate::driver::{self, Task};
use crate::engine::{Engine, Reply};
use crate::status::PodStatus;

/// The status of every pod. It is updated before the events that describe the update are seen.
#[derive(Clone)]
pub struct Cache {
    task: Arc<Task>,
}

impl Cache {
    pub(crate) fn new(task: Arc<Task>) -> Self {
        Self { task }
    }

    /// A pod's last known status, with no call to the runtime.
    ///
    /// A pod that has left the runtime stays here, [absent](PodStatus::is_absent), for the
    /// [retention](crate::Builder::retention) time.
    ///
    /// ```no_run
    /// # async fn example(pleg: pleg::Pleg) -> pleg::cri_api::Result<()> {
    /// let addresses = pleg.cache().get("5b1e").map(|pod| pod.ips.clone());
    /// # Ok(()) }
    /// ```
    pub fn get(&self, uid: &str) -> Option<Arc<PodStatus>> {
        self.task.shared.lock().engine.store.get(uid).cloned()
    }

    /// The last known status of every pod in the runtime, by uid, with no call to the runtime.
    pub fn snapshot(&self) -> Vec<Arc<PodStatus>> {
        self.task.shared.lock().engine.store.snapshot()
    }

    /// A pod's status, observed after this future was first polled.
    ///
    /// The pod is listed at once, and everything in it that can still change is read again.
    /// Concurrent calls share the work. A pod that the runtime does not have gives an
    /// [absent](PodStatus::is_absent) status.
    ///
    /// If the pod is known and its sandboxes carry the [`POD_UID`](cri_api::labels::POD_UID)
    /// label, only sandboxes with that label are sought. Any other pod costs a full relist.
    ///
    /// ```no_run
    /// # async fn example(pleg: pleg::Pleg) -> pleg::cri_api::Result<()> {
    /// let pod = pleg.cache().fresh("5b1e").await?;
    /// let exit = pod.last_known("app").and_then(|app| app.exit());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The runtime's error if the list or the inspection fails, `TimedOut` if either runs out
    /// of time, and `Cancelled` if the engine has stopped. An old status never stands in for
    /// a failure, with one exception: what is still listed but whose status is `NotFound` stays
    /// as it was last seen, so that it cannot block the rest of its pod.
    ///
    /// # Cancel safety
    ///
    /// The future can be dropped at any time.
    pub async fn fresh(&self, uid: impl Into<PodUid>) -> Result<Arc<PodStatus>> {
        let uid = uid.into();
        self.ask(|engine, reply| engine.request_fresh(clock::now(), uid, reply)).await
    }

    /// As [`fresh`](Self::fresh), for a caller that puts the [`POD_UID`](cri_api::labels::POD_UID)
    /// label on every sandbox of the pod, as the kubelet does. A new pod then costs no full relist.
    ///
    /// # Errors
    ///
    /// Those of [`fresh`](Self::fresh).
    pub async fn fresh_by_label(&self, uid: impl Into<PodUid>) -> Result<Arc<PodStatus>> {
        let uid = uid.into();
        self.ask(|engine, reply| engine.request_fresh_by_label(clock::now(), uid, reply)).await
    }

    /// A [`snapshot`](Self::snapshot), taken once a new relist and the inspections that it
    /// causes have ended.
    ///
    /// It does not wait for pods that are [stale](crate::Health::stale). Those appear as they
    /// were last seen, or not at all if they never were.
    ///
    /// ```no_run
    /// # async fn example(pleg: pleg::Pleg) -> pleg::cri_api::Result<()> {
    /// for status in pleg.cache().fresh_snapshot().await? {
    ///     println!("{} has {} containers", status.pod, status.containers.len());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The relist's error, or `Cancelled` if the engine has stopped.
    ///
    /// # Cancel safety
    ///
    /// The future can be dropped at any time.
    pub async fn fresh_snapshot(&self) -> Result<Vec<Arc<PodStatus>>> {
        self.ask(|engine, reply| engine.request_snapshot(clock::now(), reply)).await
    }

    /// Drops a pod's [removed containers](PodStatus::removed) and past addresses, so that a new
    /// pod with the same uid starts with no history.
    pub fn forget(&self, uid: &str) {
        self.task.shared.lock().engine.store.forget(uid);
    }

    async fn ask<T>(&self, request: impl FnOnce(&mut Engine, Reply<T>)) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        {
            let mut state = self.task.shared.lock();
            if state.is_running() {
                request(&mut state.engine, reply);
            } else {
                drop(reply);
            }
        }
        self.task.shared.wake.notify_one();
        answer.await.unwrap_or_else(|_| Err(driver::stopped()))
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

//! Brings the volumes of running pods up to date.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cri_api::PodUid;
use tokio::task::JoinSet;

use crate::event::PodEvent;
use crate::reason::Reason;
use crate::record::Record;
use crate::spec::{PodExt, list};
use crate::util::lock;
use crate::volume::Volumes;

pub(crate) struct Refresher {
    volumes: Arc<Volumes>,
    tasks: JoinSet<()>,
    /// The pods that are being refreshed, each with whether it has been asked for again since.
    busy: Arc<Mutex<HashMap<PodUid, bool>>>,
}

impl Refresher {
    pub(crate) fn new(volumes: Arc<Volumes>) -> Self {
        Self { volumes, tasks: JoinSet::new(), busy: Arc::default() }
    }

    /// Starts a refresh of a pod. A pod whose ConfigMap has gone keeps the files that it has.
    ///
    /// Each is a task of its own, so that a plugin that hangs for one pod delays no other.
    pub(crate) fn start(&mut self, record: Arc<Record>) {
        while self.tasks.try_join_next().is_some() {}
        if list(&record.desired().pod.spec().volumes).is_empty()
            || lock(&self.busy).insert(record.uid.clone(), true).is_some()
        {
            return;
        }
        let volumes = self.volumes.clone();
        let busy = self.busy.clone();
        self.tasks.spawn(async move {
            while take_request(&busy, &record.uid) {
                let desired = record.desired();
                let observed = record.observed();
                if observed.usable_sandbox().is_some()
                    && let Err(error) =
                        volumes.refresh(record.context(&desired, &observed.ips)).await
                {
                    record.event(PodEvent::warning(Reason::FailedMount, format!("{error:#}")));
                }
            }
        });
    }
}

/// Whether a refresh has been asked for. If not, the pod is no longer busy.
fn take_request(busy: &Mutex<HashMap<PodUid, bool>>, uid: &PodUid) -> bool {
    let mut busy = lock(busy);
    let is_requested = busy.get_mut(uid).is_some_and(std::mem::take);
    if !is_requested {
        busy.remove(uid);
    }
    is_requested
}

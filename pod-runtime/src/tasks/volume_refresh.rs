//! Brings the volumes of running pods up to date.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::event::PodEvent;
use crate::reason::Reason;
use crate::record::Records;
use crate::spec::{PodExt, list};
use crate::volume::Volumes;

/// Starts a refresh of each pod. A pod whose ConfigMap has gone keeps the files that it has.
///
/// Each is a task of its own, so that a plugin that hangs for one pod delays no other.
pub(crate) fn start_all(records: &Records, volumes: &Arc<Volumes>, tasks: &mut JoinSet<()>) {
    while tasks.try_join_next().is_some() {}
    for record in records.all() {
        let desired = record.desired();
        let observed = record.observed();
        if list(&desired.pod.spec().volumes).is_empty() || observed.usable_sandbox().is_none() {
            continue;
        }
        let volumes = volumes.clone();
        tasks.spawn(async move {
            if let Err(error) = volumes.refresh(record.context(&desired, &observed.ips)).await {
                record.event(PodEvent::warning(Reason::FailedMount, format!("{error:#}")));
            }
        });
    }
}

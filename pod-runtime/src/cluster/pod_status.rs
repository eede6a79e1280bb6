//! Publishes each pod's status. Once a deleted pod has stopped and its last status is stored,
//! removes it from the API server. This is the kubelet's status manager.

use std::sync::Arc;

use anyhow::Result;
use cri_api::PodUid;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};
use syncloop_core::{Handle, Handler, Outcome, Phase, Step};
use tokio::task::JoinSet;

use super::api::{call, code, version};
use super::pod_store::{PodStore, TrackedPod};
use crate::desired::DesiredPod;
use crate::spec::{PodExt, list};

pub(super) struct StatusPublisher {
    client: Client,
    store: Arc<PodStore>,
    workers: Handle<PodUid, DesiredPod>,
}

#[derive(Default)]
pub(super) struct Progress {
    published: Option<Published>,
    /// Triggers the publisher when the pod's worker finishes.
    awaiting_end: JoinSet<()>,
    deleted: bool,
}

pub(super) struct Published {
    sent: Arc<PodStatus>,
    /// The status in the API server's reply, and the pod's resource version there.
    stored: Option<PodStatus>,
    version: u64,
}

impl Published {
    /// Whether no update is needed: the status is the one that was sent, and nobody has overwritten
    /// it in the API server since.
    fn is_current(&self, status: &PodStatus, seen: &Pod) -> bool {
        *self.sent == *status && (version(seen) <= self.version || seen.status == self.stored)
    }
}

impl StatusPublisher {
    pub fn new(client: Client, store: Arc<PodStore>, workers: Handle<PodUid, DesiredPod>) -> Self {
        Self { client, store, workers }
    }

    async fn publish(&self, uid: &PodUid, progress: &mut Progress) -> Result<()> {
        // This is read before the status, so that a finished worker's status is known to be its
        // last.
        let has_ended = self.workers.worker(uid).is_some_and(|it| it.phase() == Phase::Finished);
        let Some(TrackedPod { desired: DesiredPod { pod, .. }, status }) = self.store.get(uid)
        else {
            return Ok(());
        };
        let mut rejection = Ok(());
        if let Some(status) = status {
            match publish(&self.client, &pod, status, &mut progress.published).await {
                // A status that can never be stored must not keep the pod from being deleted.
                Err(error) if code(&error) == Some(422) => rejection = Err(error),
                outcome => outcome?,
            }
        }
        if pod.metadata.deletion_timestamp.is_none() || progress.deleted {
            return rejection;
        }
        if has_ended {
            delete(&self.client, &pod).await?;
            progress.deleted = true;
        } else if progress.awaiting_end.is_empty() {
            let ended = self.workers.finished(uid);
            let publishers = self.store.publishers.clone();
            let uid = uid.clone();
            progress.awaiting_end.spawn(async move {
                _ = ended.await;
                publishers.trigger(&uid);
            });
        }
        rejection
    }
}

impl Handler for StatusPublisher {
    type Key = PodUid;
    /// Changes arrive as triggers, and each step reads the newest data.
    type Spec = ();
    type State = Progress;
    type Error = anyhow::Error;

    async fn sync(&self, step: &Step<Self>, progress: &mut Progress) -> Result<Outcome> {
        match self.publish(step.key(), progress).await {
            // The pod has been deleted, and the watch will report that.
            Err(error) if code(&error) == Some(404) => Ok(Outcome::done()),
            result => result.map(|()| Outcome::done()),
        }
    }
}

/// Patches a pod's status, unless the API server has it already.
pub(super) async fn publish(
    client: &Client,
    pod: &Pod,
    sent: Arc<PodStatus>,
    published: &mut Option<Published>,
) -> Result<()> {
    if !published.as_ref().is_some_and(|it| it.is_current(&sent, pod)) {
        let api = Api::<Pod>::namespaced(client.clone(), pod.namespace());
        let params = PatchParams::default();
        let patch = Patch::Strategic(patch(pod, &sent));
        let reply =
            call("update a pod's status", api.patch_status(pod.name(), &params, &patch)).await?;
        *published = Some(Published { sent, version: version(&reply), stored: reply.status });
    }
    Ok(())
}

/// Deletes the pod with no grace period. The UID precondition protects a newer pod of the same
/// name.
pub(super) async fn delete(client: &Client, pod: &Pod) -> Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), pod.namespace());
    let preconditions = Preconditions { uid: pod.metadata.uid.clone(), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
    match call("delete a pod", api.delete(pod.name(), &params)).await {
        Err(error) if code(&error) == Some(404) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// A strategic merge patch that sets what the node owns and leaves the rest, such as the conditions
/// of readiness gates. The UID keeps it from reaching a later pod of the same name.
fn patch(pod: &Pod, status: &PodStatus) -> Value {
    let gates = list(&pod.spec().readiness_gates);
    let is_ours = |kind: &str| {
        matches!(kind, "Ready" | "ContainersReady" | "Initialized" | "PodReadyToStartContainers")
            || !gates.iter().any(|gate| gate.condition_type == kind)
    };
    let clearing = |mut object: Value| {
        for field in ["reason", "message"] {
            // Indexing adds a missing field as null, which deletes it.
            _ = &mut object[field];
        }
        object
    };
    let conditions = list(&status.conditions).iter().filter(|condition| is_ours(&condition.type_));
    let mut status = clearing(json!(status));
    status["conditions"] = conditions.map(|condition| clearing(json!(condition))).collect();
    for addresses in ["podIPs", "hostIPs"] {
        if let Some(Value::Array(addresses)) = status.get_mut(addresses) {
            addresses.push(json!({"$patch": "replace"}));
        }
    }
    // The API server sets it when the pod is created, and refuses any other value.
    status.as_object_mut().map(|fields| fields.remove("qosClass"));
    json!({"metadata": {"uid": pod.uid()}, "status": status})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn a_patch_clears_old_reasons_and_leaves_what_others_own() {
        let pod = test_pod("{containers: [], readinessGates: [{conditionType: lb}]}");
        let status = json!({
            "phase": "Running", "qosClass": "Burstable", "podIPs": [{"ip": "10.0.0.2"}],
            "conditions": [{"type": "lb", "status": "False"}, {"type": "Ready", "status": "True"}],
        });
        let expected = json!({"metadata": {"uid": "u1"}, "status": {
            "phase": "Running", "reason": null, "message": null,
            "podIPs": [{"ip": "10.0.0.2"}, {"$patch": "replace"}],
            "conditions": [{"type": "Ready", "status": "True", "reason": null, "message": null}],
        }});
        assert_eq!(patch(&pod, &serde_json::from_value(status).unwrap()), expected);
    }

    #[test]
    fn only_a_newer_and_different_status_counts_as_written_over() {
        let status = |phase: &str| PodStatus { phase: Some(phase.into()), ..Default::default() };
        let seen = |version: &str, phase| {
            let mut pod = Pod { status: Some(status(phase)), ..Default::default() };
            pod.metadata.resource_version = Some(version.into());
            pod
        };
        let running = status("Running");
        let published =
            Published { sent: running.clone().into(), stored: Some(running.clone()), version: 10 };
        assert!(published.is_current(&running, &seen("9", "Pending")));
        assert!(published.is_current(&running, &seen("11", "Running")));
        assert!(!published.is_current(&running, &seen("11", "Unknown")));
        assert!(!published.is_current(&status("Failed"), &seen("10", "Running")));
    }
}

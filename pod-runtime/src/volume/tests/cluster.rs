//! The objects of a cluster in which every claim exists, and is bound to a volume of the same name.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use cri_api::async_trait;
use k8s_openapi::api::authentication::v1::TokenRequestStatus;
use k8s_openapi::api::core::v1::{
    Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, ServiceAccountTokenProjection,
};
use k8s_openapi::api::storage::v1::{CSIDriver, VolumeAttachment};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::BoxError;
use crate::event::PodEvent;
use crate::pods::Pods;
use crate::sink::StatusSink;
use crate::source::ObjectSource;
use crate::spec::{ParsedPod, PodExt};
use crate::util::lock;

pub const DRIVER: &str = "faulty.example";

#[derive(Default)]
pub struct Cluster(Mutex<State>);

#[derive(Default)]
pub struct State {
    pub agent: Option<Pods>,
    pub is_detached: bool,
    pub republishes: bool,
    /// Whether the controller has doubled every volume.
    pub has_grown: bool,
    pub updated_claims: BTreeMap<String, PersistentVolumeClaim>,
    pub events: Vec<String>,
}

impl Cluster {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

fn found<T: DeserializeOwned>(object: Value) -> Result<Option<T>, BoxError> {
    Ok(Some(serde_json::from_str(&object.to_string())?))
}

#[async_trait]
impl ObjectSource for Cluster {
    async fn claim(&self, _: &str, name: &str) -> Result<Option<PersistentVolumeClaim>, BoxError> {
        let state = self.state();
        if let Some(updated) = state.updated_claims.get(name) {
            return Ok(Some(updated.clone()));
        }
        let resizing = state.has_grown.then(|| json!({"storage": "NodeResizePending"}));
        let phase = if name == "unbound" { "Pending" } else { "Bound" };
        found(json!({
            "metadata": {"name": name, "uid": name},
            "spec": {"volumeName": name},
            "status": {"phase": phase, "capacity": {"storage": "1Ki"}, "allocatedResourceStatuses": resizing},
        }))
    }

    async fn update_claim_status(
        &self,
        claim: &PersistentVolumeClaim,
    ) -> Result<PersistentVolumeClaim, BoxError> {
        self.state().updated_claims.insert(claim.metadata.name.clone().unwrap(), claim.clone());
        Ok(claim.clone())
    }

    async fn persistent_volume(&self, name: &str) -> Result<Option<PersistentVolume>, BoxError> {
        let secret = json!({"name": "key", "namespace": "storage"});
        let size = if self.state().has_grown { "2Ki" } else { "1Ki" };
        found(json!({"spec": {
            "claimRef": {"uid": if name == "stolen" { "another" } else { name }},
            "accessModes": [if name == "solo" { "ReadWriteOncePod" } else { "ReadWriteOnce" }],
            "volumeMode": if name == "raw" { "Block" } else { "Filesystem" },
            "capacity": {"storage": size},
            "mountOptions": ["noatime"],
            "csi": {
                "driver": if name == "foreign" { "absent.example" } else { DRIVER },
                "volumeHandle": name,
                "volumeAttributes": {"csi.storage.k8s.io/pod.name": "forged"},
                "nodeStageSecretRef": secret,
                "nodePublishSecretRef": secret,
            },
        }}))
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, BoxError> {
        assert_eq!([namespace, name], ["storage", "key"]);
        // "hunter2"
        found(json!({"data": {"password": "aHVudGVyMg=="}}))
    }

    async fn csi_driver(&self, _: &str) -> Result<Option<CSIDriver>, BoxError> {
        let republishes = self.state().republishes;
        found(json!({"spec": {
            "podInfoOnMount": true,
            "requiresRepublish": republishes,
            "tokenRequests": [{"audience": "vault"}],
        }}))
    }

    async fn volume_attachment(&self, _: &str) -> Result<Option<VolumeAttachment>, BoxError> {
        let attached = !self.state().is_detached;
        found(json!({"status": {"attached": attached, "attachmentMetadata": {"lun": "3"}}}))
    }

    async fn node(&self, _: &str) -> Result<Option<Node>, BoxError> {
        let in_use = self.state().agent.as_ref().map(|pods| pods.node_status().volumes_in_use);
        found(json!({"status": {"volumesInUse": in_use}}))
    }

    async fn token_with_expiry(
        &self,
        _: &Pod,
        _: &ServiceAccountTokenProjection,
    ) -> Result<TokenRequestStatus, BoxError> {
        Ok(found(json!({"token": "swordfish", "expirationTimestamp": "2030-01-01T00:00:00Z"}))?
            .unwrap())
    }
}

impl StatusSink for Cluster {
    fn event(&self, pod: &ParsedPod, event: &PodEvent) {
        self.state().events.push(format!("{} {}: {}", pod.name(), event.reason, event.message));
    }
}

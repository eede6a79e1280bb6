//! Looking up claims, their volumes, and the objects that steer CSI.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIDriver, VolumeAttachment};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::api::{call, code, path_segment};
use super::ttl_cache::{PodRefs, TtlCache};
use crate::spec::text;

/// How long a bound claim or volume is cached. An unbound one is not, since a pod is waiting for
/// it.
const TTL: Duration = Duration::from_secs(45);
/// Longer for a CSIDriver, most of whose fields are immutable.
const DRIVER_TTL: Duration = Duration::from_secs(600);

pub(super) struct Storage {
    client: Client,
    claims: TtlCache<Option<PersistentVolumeClaim>>,
    volumes: TtlCache<Option<PersistentVolume>>,
    drivers: TtlCache<Option<CSIDriver>>,
}

impl Storage {
    pub fn new(client: Client) -> Self {
        Self { client, claims: TtlCache::new(), volumes: TtlCache::new(), drivers: TtlCache::new() }
    }

    pub async fn claim(
        &self,
        namespace: &str,
        name: &str,
        refs: &PodRefs,
    ) -> Result<Option<PersistentVolumeClaim>> {
        let fetch = async {
            let api = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
            let mut claim = call("get a claim", api.get_opt(path_segment(name)?)).await?;
            claim.iter_mut().for_each(|claim| claim.metadata.managed_fields = None);
            let phase = claim.as_ref().and_then(|claim| claim.status.as_ref()?.phase.as_deref());
            let ttl = if phase == Some("Bound") { TTL } else { Duration::ZERO };
            Ok((claim, ttl))
        };
        self.claims.get(format!("{namespace}/{name}"), refs, fetch).await
    }

    pub async fn volume(&self, name: &str, refs: &PodRefs) -> Result<Option<PersistentVolume>> {
        let fetch = async {
            let api = Api::<PersistentVolume>::all(self.client.clone());
            let mut volume =
                call("get a PersistentVolume", api.get_opt(path_segment(name)?)).await?;
            volume.iter_mut().for_each(|volume| volume.metadata.managed_fields = None);
            let claim = volume.as_ref().and_then(|volume| volume.spec.as_ref()?.claim_ref.as_ref());
            let ttl = if claim.is_some() { TTL } else { Duration::ZERO };
            Ok((volume, ttl))
        };
        self.volumes.get(name.into(), refs, fetch).await
    }

    pub async fn driver(&self, name: &str, refs: &PodRefs) -> Result<Option<CSIDriver>> {
        let fetch = async {
            let api = Api::<CSIDriver>::all(self.client.clone());
            let driver = call("get a CSIDriver", api.get_opt(path_segment(name)?)).await?;
            let ttl = if driver.is_some() { DRIVER_TTL } else { Duration::ZERO };
            Ok((driver, ttl))
        };
        self.drivers.get(name.into(), refs, fetch).await
    }

    pub async fn attachment(&self, name: &str) -> Result<Option<VolumeAttachment>> {
        let api = Api::<VolumeAttachment>::all(self.client.clone());
        match call("get a VolumeAttachment", api.get_opt(path_segment(name)?)).await {
            // The node authorizer lets a node read only its own attachments, so it answers 403 for
            // one that does not exist yet.
            Err(error) if code(&error) == Some(403) => Ok(None),
            found => found,
        }
    }

    /// This patches, because an update would drop any field that is newer than this crate's types,
    /// and a node may change only these.
    pub async fn update_claim_status(
        &self,
        claim: &PersistentVolumeClaim,
    ) -> Result<PersistentVolumeClaim> {
        let status = claim.status.clone().unwrap_or_default();
        let phase = status.allocated_resource_statuses.and_then(|mut all| all.remove("storage"));
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": claim.metadata.resource_version},
            "status": {
                "capacity": status.capacity,
                "conditions": status.conditions,
                "allocatedResourceStatuses": {"storage": phase},
            },
        }));
        let namespace = text(&claim.metadata.namespace);
        let api = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
        let params = PatchParams::default();
        call(
            "update a claim's status",
            api.patch_status(text(&claim.metadata.name), &params, &patch),
        )
        .await
    }
}

//! Growing a published volume's file system, after the controller has grown the volume.

use std::collections::BTreeMap;

use anyhow::{Error, Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::api::resource;
use tonic::Code;

use super::api::expand_request::CapacityRange;
use super::api::{Capability, ExpandRequest};
use super::driver::text;
use super::drivers::Drivers;
use super::ledger::Volume;
use super::operations::staged_at;
use super::source::Source;
use crate::spec::{Quantity, list};

const STORAGE: &str = "storage";
const PENDING: &str = "NodeResizePending";
const IN_PROGRESS: &str = "NodeResizeInProgress";
/// The condition with which a controller that sets no resize status hands over to the node.
const PENDING_CONDITION: &str = "FileSystemResizePending";
const RESIZE_CONDITIONS: [&str; 4] =
    [PENDING_CONDITION, "Resizing", "ControllerResizeError", "NodeResizeError"];
const NOT_REQUIRED: &str = "volume.kubernetes.io/node-expansion-not-required";

/// Does what the kubelet's `NodeExpander` does, and says whether the volume has grown.
pub(super) async fn expand(
    source: &Source<'_>,
    volume: &Volume,
    drivers: &Drivers,
) -> Result<bool> {
    let Some(bound) = source.bound.filter(|_| !source.is_read_only()) else { return Ok(false) };
    let Some(size) = storage(&bound.spec.capacity) else { return Ok(false) };
    let Some(mut claim) = bound.claim.clone() else { return Ok(false) };
    let status = claim.status.clone().unwrap_or_default();
    let claimed = storage(&status.capacity).unwrap_or(size);
    let known = *volume.state().size.get_or_insert(claimed);
    let phase = status.allocated_resource_statuses.as_ref().and_then(|it| it.get(STORAGE));
    let is_handed_over = match phase {
        Some(phase) => phase == PENDING || phase == IN_PROGRESS,
        None => list(&status.conditions).iter().any(|it| it.type_ == PENDING_CONDITION),
    };
    // Another node has finished with the claim, but a shared volume must grow on each.
    let is_left_behind = claimed >= size
        && source.allows("ReadWriteMany")
        && !claim.metadata.annotations.as_ref().is_some_and(|it| it.contains_key(NOT_REQUIRED));
    if known >= size || !(is_handed_over || is_left_behind) {
        return Ok(false);
    }
    // If the lock is held, another pod on this node may be expanding the same volume.
    let Ok(_calls) = volume.calls.try_lock() else { return Ok(false) };

    let driver = drivers.get(&volume.driver)?;
    let capabilities = driver.capabilities().await?;
    ensure!(capabilities.contains(&Capability::ExpandVolume), "its driver cannot expand on a node");
    let request = ExpandRequest {
        volume_id: volume.handle.clone(),
        volume_path: text(&source.target_path),
        capacity_range: Some(CapacityRange { required_bytes: size.units() }),
        staging_target_path: staged_at(volume, &capabilities),
        volume_capability: Some(source.capability(&capabilities)),
        secrets: source.secrets(&source.csi.node_expand_secret_ref).await?,
    };
    if phase.is_some_and(|phase| phase == PENDING) {
        claim = update(source, claim, Some(IN_PROGRESS)).await?;
    }
    if let Err(error) = driver.expand(request).await {
        // The kubelet's `isInfeasibleError`: the claim's owner may now ask for a smaller size.
        let is_infeasible =
            matches!(error.code, Some(Code::InvalidArgument | Code::OutOfRange | Code::NotFound));
        if is_infeasible && phase.is_some() {
            update(source, claim, Some("NodeResizeInfeasible")).await?;
        }
        return Err(error.into());
    }
    if is_handed_over {
        let status = claim.status.get_or_insert_default();
        status.capacity.clone_from(&bound.spec.capacity);
        let conditions = status.conditions.get_or_insert_default();
        conditions.retain(|it| !RESIZE_CONDITIONS.contains(&it.type_.as_str()));
        update(source, claim, None).await?;
    }
    volume.state().size = Some(size);
    Ok(true)
}

async fn update(
    source: &Source<'_>,
    mut claim: PersistentVolumeClaim,
    phase: Option<&str>,
) -> Result<PersistentVolumeClaim> {
    let phases = &mut claim.status.get_or_insert_default().allocated_resource_statuses;
    let phases = phases.get_or_insert_default();
    phases.remove(STORAGE);
    phases.extend(phase.map(|phase| (STORAGE.to_owned(), phase.to_owned())));
    source.request.context.objects.update_claim_status(&claim).await.map_err(Error::from_boxed)
}

fn storage(amounts: &Option<BTreeMap<String, resource::Quantity>>) -> Option<Quantity> {
    amounts.as_ref()?.get(STORAGE)?.0.parse().ok()
}

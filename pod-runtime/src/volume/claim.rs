//! From a pod's volume to its claim, and the PersistentVolume that is bound to that.

use anyhow::{Context, Error, Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::context::PodContext;
use crate::spec::{PodExt, is_dns_subdomain, list, node_selector, non_empty, text};

/// `PVCProtectionFinalizer`, which keeps a deleted claim for as long as a pod uses it.
const PROTECTION_FINALIZER: &str = "kubernetes.io/pvc-protection";

/// A claim and its volume, which name each other.
pub(super) struct Bound {
    /// `None` for a pod's own in-tree volume that stands in for a PersistentVolume.
    #[cfg_attr(not(feature = "csi"), allow(dead_code))]
    pub claim: Option<PersistentVolumeClaim>,
    /// The PersistentVolume's name, which is safe in a path.
    pub name: String,
    pub metadata: ObjectMeta,
    pub spec: PersistentVolumeSpec,
}

/// The name of the claim that a volume refers to. That of a generic ephemeral volume is made by a
/// controller, under a name that both sides work out.
pub(super) fn claim_name(pod: &impl PodExt, volume: &Volume) -> Option<String> {
    match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name(), volume.name)),
    }
}

/// Whether the pod's spec forbids writing through this volume.
pub(super) fn is_read_only(volume: &Volume) -> bool {
    volume.persistent_volume_claim.as_ref().is_some_and(|source| source.read_only == Some(true))
}

/// A claim that a pod names twice is mounted once, and writable if either name is.
pub(super) fn is_mounted_read_only(pod: &impl PodExt, volume: &Volume) -> bool {
    let name = claim_name(pod, volume);
    let mut same = list(&pod.spec().volumes).iter().filter(|it| claim_name(pod, it) == name);
    name.is_some() && same.all(is_read_only)
}

impl Bound {
    /// Makes the checks of the kubelet's `createVolumeSpec`.
    pub(super) async fn find(context: PodContext<'_>, volume: &Volume, name: &str) -> Result<Self> {
        let claim = context.objects.claim(context.pod.namespace(), name).await;
        let claim = claim.map_err(Error::from_boxed)?.context("it does not exist")?;
        let metadata = &claim.metadata;
        let is_protected = list(&metadata.finalizers).iter().any(|it| it == PROTECTION_FINALIZER);
        ensure!(metadata.deletion_timestamp.is_none() || is_protected, "it is being deleted");
        let is_own = list(&metadata.owner_references)
            .iter()
            .any(|owner| owner.controller == Some(true) && owner.uid == context.pod.uid());
        ensure!(volume.ephemeral.is_none() || is_own, "it was not made for this pod");

        let is_bound = claim.status.as_ref().is_some_and(|status| text(&status.phase) == "Bound");
        let name = claim.spec.as_ref().and_then(|spec| non_empty(&spec.volume_name));
        let name = name.filter(|_| is_bound).context("it is not bound yet")?.to_owned();
        ensure!(is_dns_subdomain(&name), "{name:?} is not the name of a PersistentVolume");
        let found = context.objects.persistent_volume(&name).await.map_err(Error::from_boxed)?;
        let found = found.with_context(|| format!("its PersistentVolume {name} does not exist"))?;
        let spec = found.spec.unwrap_or_default();
        let is_mutual = spec.claim_ref.as_ref().is_some_and(|it| it.uid == claim.metadata.uid);
        ensure!(is_mutual, "the PersistentVolume {name} is not bound to it");

        let bound = Self { claim: Some(claim), name, metadata: found.metadata, spec };
        bound.check_mode(context, volume)?;
        Ok(bound)
    }

    pub(super) fn is_block(&self) -> bool {
        text(&self.spec.volume_mode) == "Block"
    }

    /// The mount options of a `local` or `nfs` volume. The old beta annotation overrides the field,
    /// as it does for the kubelet.
    pub(super) fn mount_options(&self) -> Vec<String> {
        let annotations = self.metadata.annotations.as_ref();
        match annotations.and_then(|it| it.get("volume.beta.kubernetes.io/mount-options")) {
            Some(options) => options.split(',').map(String::from).collect(),
            None => list(&self.spec.mount_options).to_vec(),
        }
    }

    fn check_mode(&self, context: PodContext<'_>, volume: &Volume) -> Result<()> {
        for container in context.pod.containers() {
            let container = container.spec;
            if self.is_block() {
                let mounts = list(&container.volume_mounts).iter().any(|it| it.name == volume.name);
                ensure!(!mounts, "its volumeMode is Block, so it belongs in volumeDevices");
            } else {
                let maps = list(&container.volume_devices).iter().any(|it| it.name == volume.name);
                ensure!(!maps, "its volumeMode is Filesystem, so it belongs in volumeMounts");
            }
        }
        Ok(())
    }

    /// The kubelet's `CheckNodeAffinity`. A pod that sets `nodeName` has passed no scheduler, and
    /// the volume's path may be a different disk on this node.
    pub(super) async fn check_node_affinity(&self, context: PodContext<'_>) -> Result<()> {
        let affinity = self.spec.node_affinity.as_ref();
        let Some(required) = affinity.and_then(|it| it.required.as_ref()) else { return Ok(()) };
        let node = context.objects.node(&context.host.name).await.map_err(Error::from_boxed)?;
        let node =
            node.context("its volume has a nodeAffinity, and this node is not registered")?;
        let labels = node.metadata.labels.unwrap_or_default();
        let fits = node_selector::selects(required, text(&node.metadata.name), &labels);
        ensure!(fits, "the nodeAffinity of the PersistentVolume {} excludes this node", self.name);
        Ok(())
    }
}

//! The in-tree kinds that the kubelet hands to a CSI driver, by the rules of `csi-translation-lib`.
//!
//! The cluster's controllers translate a volume on their own. The handle must come out the same
//! here, or the node would wait for an attachment that is never made.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{
    AzureFilePersistentVolumeSource, CSIPersistentVolumeSource, CinderPersistentVolumeSource,
    PersistentVolumeSpec, SecretReference, Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::spec::{is_file, list, non_empty, text};
use crate::volume::claim::Bound;

/// The kinds' names as plugins of the kubelet.
pub(super) const PLUGINS: &str = "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,\
    kubernetes.io/azure-file,kubernetes.io/cinder,kubernetes.io/gce-pd,\
    kubernetes.io/portworx-volume,kubernetes.io/vsphere-volume";

const GCE: &str = "pd.csi.storage.gke.io";
/// Stands for the part of a GCE disk's path that its driver must look up.
const UNSPECIFIED: &str = "UNSPECIFIED";
const MAX_FILE_NAME_BYTES: usize = 255;

/// Whether a pod's own volume is of one of these kinds.
pub(super) fn applies_to(volume: &Volume) -> bool {
    in_tree_spec(volume, "") != PersistentVolumeSpec::default()
}

/// A pod's own volume as a PersistentVolume of its driver.
pub(super) fn inline(volume: &Volume, namespace: &str) -> Result<Bound> {
    let old = in_tree_spec(volume, namespace);
    let metadata = ObjectMeta { name: Some(volume.name.clone()), ..ObjectMeta::default() };
    let csi = source(&old, &metadata)?.context("it is of no kind that has a CSI driver")?;
    let name = match &old.gce_persistent_disk {
        Some(disk) => format!("{GCE}-{}", disk.pd_name),
        None if old.azure_disk.is_some() || old.azure_file.is_some() => csi.volume_handle.clone(),
        None => format!("{}-{}", csi.driver, csi.volume_handle),
    };
    let name = name.replace('/', "~");
    let is_usable = is_file(&name) && name.len() <= MAX_FILE_NAME_BYTES;
    ensure!(is_usable, "{name:?} cannot be the name of its directory");
    let has_many_readers = old.gce_persistent_disk.is_some() || old.portworx_volume.is_some();
    let mode = if old.azure_file.is_some() {
        "ReadWriteMany"
    } else if has_many_readers && csi.read_only == Some(true) {
        "ReadOnlyMany"
    } else {
        "ReadWriteOnce"
    };
    let access_modes = Some(vec![mode.to_owned()]);
    let spec = PersistentVolumeSpec { csi: Some(csi), access_modes, ..Default::default() };
    Ok(Bound { claim: None, name, metadata, spec })
}

/// Gives a PersistentVolume of one of these kinds its `csi` source, and leaves any other alone.
pub(super) fn translate(bound: &mut Bound) -> Result<()> {
    let Some(csi) = source(&bound.spec, &bound.metadata)? else { return Ok(()) };
    if csi.driver == GCE {
        // The driver refuses `ReadWriteMany`, which the in-tree plugin took for `ReadWriteOnce`.
        let only_reads = list(&bound.spec.access_modes) == ["ReadOnlyMany"];
        let mode = if only_reads { "ReadOnlyMany" } else { "ReadWriteOnce" };
        bound.spec.access_modes = Some(vec![mode.into()]);
    }
    // The affinity may use zone labels that nodes no longer have. It is safe to drop, because a
    // disk in another zone cannot be attached anyway.
    bound.spec.node_affinity = None;
    bound.spec.csi = Some(csi);
    Ok(())
}

/// A spec that has nothing but the volume's in-tree source, if it is of one of these kinds.
fn in_tree_spec(volume: &Volume, namespace: &str) -> PersistentVolumeSpec {
    PersistentVolumeSpec {
        aws_elastic_block_store: volume.aws_elastic_block_store.clone(),
        azure_disk: volume.azure_disk.clone(),
        azure_file: volume.azure_file.clone().map(|share| AzureFilePersistentVolumeSource {
            read_only: share.read_only,
            secret_name: share.secret_name,
            secret_namespace: Some(namespace.into()),
            share_name: share.share_name,
        }),
        cinder: volume.cinder.clone().map(|disk| CinderPersistentVolumeSource {
            fs_type: disk.fs_type,
            read_only: disk.read_only,
            secret_ref: None,
            volume_id: disk.volume_id,
        }),
        gce_persistent_disk: volume.gce_persistent_disk.clone(),
        portworx_volume: volume.portworx_volume.clone(),
        vsphere_volume: volume.vsphere_volume.clone(),
        ..PersistentVolumeSpec::default()
    }
}

fn source(
    spec: &PersistentVolumeSpec,
    metadata: &ObjectMeta,
) -> Result<Option<CSIPersistentVolumeSource>> {
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key).cloned();
    let mut attributes = BTreeMap::new();
    let mut set = |key: &str, value: &str| _ = attributes.insert(key.to_owned(), value.to_owned());
    let new = |driver: &str, handle: &str, fs_type: &Option<String>, read_only| {
        CSIPersistentVolumeSource {
            driver: driver.into(),
            volume_handle: handle.into(),
            fs_type: fs_type.clone(),
            read_only,
            ..Default::default()
        }
    };
    let mut csi = if let Some(disk) = &spec.aws_elastic_block_store {
        set("partition", &disk.partition.unwrap_or(0).to_string());
        new("ebs.csi.aws.com", ebs_id(&disk.volume_id)?, &disk.fs_type, disk.read_only)
    } else if let Some(disk) = &spec.azure_disk {
        let is_managed = non_empty(&disk.kind).is_none_or(|it| it.eq_ignore_ascii_case("Managed"));
        ensure!(is_managed, "the CSI driver disk.csi.azure.com takes only disks of kind Managed");
        set("kind", "Managed");
        non_empty(&disk.caching_mode).inspect(|mode| set("cachingmode", mode));
        non_empty(&disk.fs_type).inspect(|fs_type| set("fstype", fs_type));
        new("disk.csi.azure.com", &disk.disk_uri, &disk.fs_type, disk.read_only)
    } else if let Some(share) = &spec.azure_file {
        let of_claim = spec.claim_ref.as_ref().and_then(|claim| non_empty(&claim.namespace));
        let namespace = non_empty(&share.secret_namespace).or(of_claim).unwrap_or("default");
        let group = annotation("kubernetes.io/azure-file-resource-group").unwrap_or_default();
        let account = azure_account(&share.secret_name);
        let handle =
            [&group, account, &share.share_name, text(&metadata.name), namespace].join("#");
        set("sharename", &share.share_name);
        let name = Some(share.secret_name.clone());
        CSIPersistentVolumeSource {
            node_stage_secret_ref: Some(SecretReference {
                name,
                namespace: Some(namespace.into()),
            }),
            ..new("file.csi.azure.com", &handle, &None, share.read_only)
        }
    } else if let Some(disk) = &spec.cinder {
        new("cinder.csi.openstack.org", &disk.volume_id, &disk.fs_type, disk.read_only)
    } else if let Some(disk) = &spec.gce_persistent_disk {
        let partition = disk.partition.filter(|number| *number != 0);
        set("partition", &partition.map(|number| number.to_string()).unwrap_or_default());
        let handle =
            format!("projects/{UNSPECIFIED}/{}/disks/{}", gce_place(metadata)?, disk.pd_name);
        new(GCE, &handle, &disk.fs_type, disk.read_only)
    } else if let Some(disk) = &spec.portworx_volume {
        let name = annotation("openstorage.io/auth-secret-name");
        let namespace = annotation("openstorage.io/auth-secret-namespace");
        let has_secret = name.is_some() && namespace.is_some();
        let secret = has_secret.then_some(SecretReference { name, namespace });
        CSIPersistentVolumeSource {
            node_stage_secret_ref: secret.clone(),
            node_publish_secret_ref: secret.clone(),
            node_expand_secret_ref: secret,
            ..new("pxd.portworx.com", &disk.volume_id, &disk.fs_type, disk.read_only)
        }
    } else if let Some(disk) = &spec.vsphere_volume {
        non_empty(&disk.storage_policy_name).inspect(|name| set("storagepolicyname", name));
        new("csi.vsphere.vmware.com", &disk.volume_path, &disk.fs_type, None)
    } else {
        return Ok(None);
    };
    csi.volume_attributes = Some(attributes);
    Ok(Some(csi))
}

/// An id is bare, or of the form `aws://ZONE/ID`.
fn ebs_id(volume_id: &str) -> Result<&str> {
    let Some(rest) = volume_id.strip_prefix("aws://") else { return Ok(volume_id) };
    let id = rest.split_once('/').map_or("", |(_zone, id)| id.trim_matches('/'));
    ensure!(
        id.starts_with("vol-") && !id.contains('/'),
        "{volume_id:?} is not the id of an EBS volume"
    );
    Ok(id)
}

/// The in-tree provisioner put the account's name into that of the Secret.
fn azure_account(secret: &str) -> &str {
    let rest = secret.split_once("azure-storage-account-").map(|(_, rest)| rest);
    let account = rest.and_then(|rest| rest.rsplit_once("-secret")).map(|(account, _)| account);
    account.filter(|account| !account.is_empty()).unwrap_or(secret)
}

/// A disk that is labelled with several zones, as in `us-east1-b__us-east1-c`, is their region's.
fn gce_place(metadata: &ObjectMeta) -> Result<String> {
    let label = |key: &str| metadata.labels.as_ref()?.get(key).filter(|value| !value.is_empty());
    let zones = label("failure-domain.beta.kubernetes.io/zone");
    let zones = zones.or(label("topology.kubernetes.io/zone")).map_or(UNSPECIFIED, String::as_str);
    if !zones.contains("__") {
        return Ok(format!("zones/{zones}"));
    }
    let mut regions = zones.split("__").map(|zone| zone.rsplit_once('-').map(|(region, _)| region));
    let region = regions.next().flatten().filter(|first| regions.all(|it| it == Some(*first)));
    Ok(format!("regions/{}", region.with_context(|| format!("{zones:?} is not in one region"))?))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PersistentVolume;

    use super::*;

    fn describe(bound: Result<Bound>) -> String {
        let Ok(Bound { name, spec, .. }) = bound else { return "refused".into() };
        let csi = spec.csi.unwrap();
        let modes = spec.access_modes.unwrap_or_default().concat();
        let secret = csi.node_stage_secret_ref.and_then(|it| it.namespace).unwrap_or_default();
        let attributes = csi.volume_attributes.unwrap();
        format!("{name} {} {} {modes} {attributes:?} {secret}", csi.driver, csi.volume_handle)
    }

    #[test]
    fn a_pods_own_volume_gets_the_controllers_handle_and_the_kubelets_directory() {
        for (source, expected) in [
            (
                "awsElasticBlockStore: {volumeID: 'aws://us-east-1a/vol-1'}",
                r#"ebs.csi.aws.com-vol-1 ebs.csi.aws.com vol-1 ReadWriteOnce {"partition": "0"}"#,
            ),
            ("awsElasticBlockStore: {volumeID: 'aws://vol-1'}", "refused"),
            (
                "azureDisk: {diskName: d, diskURI: /s/d, cachingMode: None, kind: Managed}",
                r#"~s~d disk.csi.azure.com /s/d ReadWriteOnce {"cachingmode": "None", "kind": "Managed"}"#,
            ),
            ("azureDisk: {diskName: d, diskURI: /s/d, kind: Shared}", "refused"),
            ("azureDisk: {diskName: d, diskURI: '..'}", "refused"),
            (
                "azureFile: {secretName: azure-storage-account-a-secret, shareName: s}",
                r##"#a#s#v#ns file.csi.azure.com #a#s#v#ns ReadWriteMany {"sharename": "s"} ns"##,
            ),
            (
                "cinder: {volumeID: c}",
                "cinder.csi.openstack.org-c cinder.csi.openstack.org c ReadWriteOnce {}",
            ),
            (
                "gcePersistentDisk: {pdName: d, readOnly: true}",
                r#"pd.csi.storage.gke.io-d pd.csi.storage.gke.io projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d ReadOnlyMany {"partition": ""}"#,
            ),
            (
                "portworxVolume: {volumeID: p}",
                "pxd.portworx.com-p pxd.portworx.com p ReadWriteOnce {}",
            ),
            (
                "vsphereVolume: {volumePath: '[s] a/b'}",
                "csi.vsphere.vmware.com-[s] a~b csi.vsphere.vmware.com [s] a/b ReadWriteOnce {}",
            ),
        ] {
            let volume: Volume = serde_saphyr::from_str(&format!("name: v\n{source}")).unwrap();
            assert!(applies_to(&volume));
            assert_eq!(describe(inline(&volume, "ns")).trim_end(), expected);
        }
        assert!(!applies_to(&Volume::default()));
    }

    #[test]
    fn a_persistent_volumes_labels_and_annotations_count() {
        let gce = "gcePersistentDisk: {pdName: d}, accessModes: [ReadWriteMany]";
        let zones = |zones: &str| format!("labels: {{topology.kubernetes.io/zone: {zones}}}");
        for (metadata, spec, expected) in [
            (zones("us-east1-b"), gce, "/zones/us-east1-b/disks/d ReadWriteOnce"),
            (zones("us-east1-b__us-east1-c"), gce, "/regions/us-east1/disks/d"),
            (zones("us-east1-b__us-west1-c"), gce, "refused"),
            (
                "annotations: {kubernetes.io/azure-file-resource-group: g}".into(),
                "azureFile: {secretName: key, shareName: s}, claimRef: {namespace: ns}",
                "g#key#s#pv#ns",
            ),
        ] {
            let yaml = format!("{{metadata: {{name: pv, {metadata}}}, spec: {{{spec}}}}}");
            let PersistentVolume { metadata, spec, .. } = serde_saphyr::from_str(&yaml).unwrap();
            let mut bound = Bound { claim: None, name: "pv".into(), metadata, spec: spec.unwrap() };
            let seen = describe(translate(&mut bound).map(|()| bound));
            assert!(seen.contains(expected), "{seen}");
        }
    }
}

//! What a driver is told of a volume, from the pod, its claim, the CSIDriver and their Secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, SecretReference, ServiceAccountTokenProjection,
};
use k8s_openapi::api::storage::v1::CSIDriverSpec;

use super::api::volume_capability::{AccessMode, MountVolume};
use super::api::{Capability, Empty, Mode, PublishRequest, StageRequest, VolumeCapability};
use super::driver::{self, Driver, TOKENS};
use super::drivers::is_driver_name;
use super::ledger::sha256;
use super::operations::PublishPlan;
use super::vol_data::VolData;
use super::{attachment, ledger};
use crate::spec::{PodExt, list, non_empty, text};
use crate::volume::claim::{self, Bound};
use crate::volume::layout;
use crate::volume::ownership::Ownership;
use crate::volume::plugin::SetUp;

pub(super) type Map = BTreeMap<String, String>;

/// One CSI volume of a pod. Its paths are the kubelet's, which drivers mount into their own pods,
/// and which some of them parse.
pub(super) struct Source<'a> {
    pub request: SetUp<'a>,
    /// `None` for an inline volume.
    pub bound: Option<&'a Bound>,
    pub csi: CSIPersistentVolumeSource,
    /// The CSIDriver's spec, or the defaults if there is no such object.
    pub driver_spec: CSIDriverSpec,
    pub target_path: PathBuf,
}

impl<'a> Source<'a> {
    pub(super) async fn new(request: SetUp<'a>, bound: Option<&'a Bound>) -> Result<Self> {
        let SetUp { context, volume, .. } = request;
        let csi = match bound {
            Some(bound) => bound.spec.csi.clone().unwrap_or_default(),
            None => inline(request),
        };
        let driver = &csi.driver;
        ensure!(is_driver_name(driver), "{driver:?} is not the name of a CSI driver");
        let object = context.objects.csi_driver(driver).await.map_err(Error::from_boxed)?;
        let driver_spec = object.map(|object| object.spec).unwrap_or_default();
        // Whoever can make a pod chooses an inline volume's attributes, so a driver must opt in.
        let mode = if bound.is_some() { "Persistent" } else { "Ephemeral" };
        let modes = list(&driver_spec.volume_lifecycle_modes);
        ensure!(
            modes.iter().any(|it| it == mode) || (modes.is_empty() && bound.is_some()),
            "the CSI driver {driver} has no CSIDriver object with {mode} in volumeLifecycleModes"
        );
        let uid = context.pod.uid();
        let target_path = match bound {
            Some(bound) if bound.is_block() => {
                plugin_dir(request).join("volumeDevices/publish").join(&bound.name).join(uid)
            }
            _ => {
                let name = bound.map_or(&volume.name, |bound| &bound.name);
                layout::pod_volumes(&context.host.pod_dir(uid), layout::CSI)
                    .join(name)
                    .join("mount")
            }
        };
        Ok(Self { request, bound, csi, driver_spec, target_path })
    }

    pub(super) fn volume_use(&self) -> ledger::VolumeUse<'_> {
        ledger::VolumeUse {
            driver: &self.csi.driver,
            handle: &self.csi.volume_handle,
            pod: self.request.context.pod.uid(),
            path: &self.target_path,
            attached: self.needs_attachment(),
            exclusive: self.allows("ReadWriteOncePod"),
        }
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.csi.read_only == Some(true)
            || claim::is_mounted_read_only(&**self.request.context.pod, self.request.volume)
    }

    /// Whether no other node can be using the volume.
    pub(super) fn is_single_node(&self) -> bool {
        self.bound.is_none() || self.allows("ReadWriteOnce") || self.allows("ReadWriteOncePod")
    }

    pub(super) fn allows(&self, access_mode: &str) -> bool {
        self.access_modes().iter().any(|mode| mode == access_mode)
    }

    fn access_modes(&self) -> &[String] {
        self.bound.map_or(&[][..], |bound| list(&bound.spec.access_modes))
    }

    fn is_block(&self) -> bool {
        self.bound.is_some_and(Bound::is_block)
    }

    fn needs_attachment(&self) -> bool {
        self.bound.is_some() && self.driver_spec.attach_required != Some(false)
    }

    /// Waits for the attachment, and gathers everything that the driver's calls need.
    pub(super) async fn plan(&self, driver: Driver, is_staged: bool) -> Result<PublishPlan> {
        let csi = &self.csi;
        let capabilities = driver.capabilities().await?;
        let mut publish_context = Map::new();
        if self.needs_attachment() {
            let context = self.request.context;
            publish_context = attachment::wait(context, &csi.driver, &csi.volume_handle).await?;
        }
        let attributes = csi.volume_attributes.clone().unwrap_or_default();
        let volume_capability = Some(self.capability(&capabilities));
        let mut stage = None;
        let stages = self.bound.is_some() && capabilities.contains(&Capability::StageUnstageVolume);
        if stages && !is_staged {
            stage = Some(StageRequest {
                volume_id: csi.volume_handle.clone(),
                publish_context: publish_context.clone(),
                staging_target_path: String::new(),
                volume_capability: volume_capability.clone(),
                secrets: self.secrets(&csi.node_stage_secret_ref).await?,
                volume_context: attributes.clone(),
            });
        }
        let publish = PublishRequest {
            volume_id: csi.volume_handle.clone(),
            publish_context,
            staging_target_path: String::new(),
            target_path: driver::text(&self.target_path),
            volume_capability,
            readonly: self.is_read_only(),
            secrets: self.secrets(&csi.node_publish_secret_ref).await?,
            volume_context: self.with_pod_info(attributes).await?,
        };
        let is_ours =
            !capabilities.contains(&Capability::VolumeMountGroup) && self.takes_fs_group();
        let ownership = Ownership::of(&self.request).filter(|_| is_ours);
        Ok(PublishPlan {
            driver,
            capabilities,
            data: self.vol_data(),
            pod_dir: self.request.context.host.pod_dir(self.request.context.pod.uid()),
            staging_path: self.staging_path(),
            stage,
            publish,
            ownership,
        })
    }

    fn staging_path(&self) -> Option<PathBuf> {
        let bound = self.bound?;
        let path = match bound.is_block() {
            true => format!("volumeDevices/staging/{}", bound.name),
            false => format!("{}/{}/globalmount", self.csi.driver, sha256(&self.csi.volume_handle)),
        };
        Some(plugin_dir(self.request).join(path))
    }

    fn vol_data(&self) -> VolData {
        let node = &self.request.context.host.name;
        let mode = if self.bound.is_some() { "Persistent" } else { "Ephemeral" };
        VolData {
            attachment_id: attachment::name(&self.csi.driver, &self.csi.volume_handle, node),
            driver_name: self.csi.driver.clone(),
            node_name: node.clone(),
            spec_vol_id: self.bound.map_or(&self.request.volume.name, |it| &it.name).clone(),
            volume_handle: self.csi.volume_handle.clone(),
            volume_lifecycle_mode: mode.into(),
        }
    }

    /// The kubelet's `supportsFSGroup`.
    fn takes_fs_group(&self) -> bool {
        let by_policy = match text(&self.driver_spec.fs_group_policy) {
            "None" => false,
            "File" => true,
            _ => non_empty(&self.csi.fs_type).is_some() && self.is_single_node(),
        };
        by_policy && !self.is_block() && !self.is_read_only()
    }

    pub(super) fn capability(&self, capabilities: &[Capability]) -> VolumeCapability {
        let counts_writers = capabilities.contains(&Capability::SingleNodeMultiWriter);
        // As with the kubelet, the volume's first access mode counts.
        let mode = match self.access_modes().first().map(String::as_str) {
            Some("ReadOnlyMany") => Mode::MultiNodeReaderOnly,
            Some("ReadWriteMany") => Mode::MultiNodeMultiWriter,
            _ if !counts_writers => Mode::SingleNodeWriter,
            Some("ReadWriteOncePod") => Mode::SingleNodeSingleWriter,
            _ => Mode::SingleNodeMultiWriter,
        };
        let sets_group = capabilities.contains(&Capability::VolumeMountGroup);
        let group = self.request.fs_group().filter(|_| sets_group);
        let mount = MountVolume {
            fs_type: text(&self.csi.fs_type).into(),
            mount_flags: self
                .bound
                .and_then(|it| it.spec.mount_options.clone())
                .unwrap_or_default(),
            volume_mount_group: group.map(|group| group.to_string()).unwrap_or_default(),
        };
        VolumeCapability {
            block: self.is_block().then_some(Empty {}),
            mount: (!self.is_block()).then_some(mount),
            access_mode: Some(AccessMode { mode: mode.into() }),
        }
    }

    pub(super) async fn secrets(&self, reference: &Option<SecretReference>) -> Result<Map> {
        let Some(reference) = reference else { return Ok(Map::new()) };
        let namespace = text(&reference.namespace);
        let name = text(&reference.name);
        let secret = self.request.context.objects.secret(namespace, name).await;
        let secret = secret.map_err(Error::from_boxed)?;
        let secret =
            secret.with_context(|| format!("secret {name:?} not found in {namespace:?}"))?;
        let entries = secret.data.into_iter().flatten().map(|(key, value)| {
            let value = String::from_utf8(value.0).ok();
            let value =
                value.with_context(|| format!("{key:?} of secret {name:?} is not UTF-8"))?;
            Ok((key, value))
        });
        entries.collect()
    }

    /// Adds the pod's details and tokens. They overwrite attributes of the same name, so that a pod
    /// cannot pose as another.
    async fn with_pod_info(&self, mut attributes: Map) -> Result<Map> {
        let context = self.request.context;
        let pod = context.pod;
        if self.driver_spec.pod_info_on_mount == Some(true) {
            let info = [
                ("pod.name", pod.name()),
                ("pod.namespace", pod.namespace()),
                ("pod.uid", pod.uid()),
                ("serviceAccount.name", text(&pod.spec().service_account_name)),
                ("ephemeral", if self.bound.is_none() { "true" } else { "false" }),
            ];
            attributes.extend(
                info.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value.into())),
            );
        }
        let mut tokens = BTreeMap::new();
        for wanted in list(&self.driver_spec.token_requests) {
            let projection = ServiceAccountTokenProjection {
                audience: Some(wanted.audience.clone()),
                expiration_seconds: wanted.expiration_seconds,
                path: String::new(),
            };
            let token = context.objects.token_with_expiry(pod, &projection).await;
            tokens.insert(wanted.audience.clone(), token.map_err(Error::from_boxed)?);
        }
        if !tokens.is_empty() {
            attributes.insert(TOKENS.into(), serde_json::to_string(&tokens)?);
        }
        Ok(attributes)
    }
}

fn plugin_dir(request: SetUp<'_>) -> PathBuf {
    layout::plugin_dir(&request.context.host.root, layout::CSI)
}

/// An inline volume as a persistent one, with the handle of the kubelet's `makeVolumeHandle`.
fn inline(request: SetUp<'_>) -> CSIPersistentVolumeSource {
    let pod = request.context.pod;
    let source = request.volume.csi.clone().unwrap_or_default();
    CSIPersistentVolumeSource {
        driver: source.driver,
        volume_handle: format!("csi-{}", sha256(&format!("{}{}", pod.uid(), request.volume.name))),
        fs_type: source.fs_type,
        read_only: source.read_only,
        volume_attributes: source.volume_attributes,
        node_publish_secret_ref: source.node_publish_secret_ref.map(|secret| SecretReference {
            name: Some(secret.name),
            namespace: Some(pod.namespace().into()),
        }),
        ..Default::default()
    }
}

//! `image` volumes. The runtime mounts them, so nothing is made on the node.

use std::collections::BTreeMap;

use cri_api::async_trait;
use cri_api::v1::ImageSpec;
use k8s_openapi::api::core::v1::{Container, ImageVolumeSource, Volume};

use super::plugin::{Mounted, SetUp, VolumePlugin};
use super::set::Ready;
use crate::error::BoxError;
use crate::spec::{ParsedPod, PodExt, list};

/// The pulled image of each of a container's image volumes, by the volume's name.
pub(crate) type VolumeImages = BTreeMap<String, ImageSpec>;

pub(crate) struct ImageVolume;

#[async_trait]
impl VolumePlugin for ImageVolume {
    fn name(&self) -> &str {
        "image"
    }

    fn handles(&self, volume: &Volume) -> bool {
        volume.image.is_some()
    }

    async fn set_up(&self, _: SetUp<'_>) -> Result<Mounted, BoxError> {
        Ok(Mounted { read_only: true, ..Mounted::default() })
    }
}

/// The volumes whose image must be pulled before a container is created. One that another plugin
/// has taken over has a path on the node instead.
pub(crate) fn images_of<'a>(
    pod: &'a ParsedPod,
    container: &Container,
    ready: &Ready,
) -> Vec<(&'a str, &'a ImageVolumeSource)> {
    let is_wanted = |volume: &&Volume| {
        list(&container.volume_mounts).iter().any(|mount| mount.name == volume.name)
            && ready.get(&volume.name).is_some_and(|mounted| mounted.path.as_os_str().is_empty())
    };
    let wanted = list(&pod.spec().volumes).iter().filter(is_wanted);
    wanted.filter_map(|volume| Some((volume.name.as_str(), volume.image.as_ref()?))).collect()
}

//! The kubelet's hashes, file names and checkpoints, which let the agent take a node over from a
//! kubelet and hand it back.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cri_api::annotations;
use cri_api::v1::ContainerStatus;
use cri_images::ImageRef;
use k8s_openapi::api::core::v1::Volume;
use serde::de::DeserializeOwned;

/// The kubelet's `defaultRootDir`.
#[cfg(any(feature = "cluster", feature = "csi"))]
pub(crate) const KUBELET_DIR: &str = "/var/lib/kubelet";

/// The kubelet's `HashContainer` since 1.31. A kubelet restarts any container whose hash annotation
/// differs from this.
///
/// It is the 32-bit FNV-1a of how Go's spew prints the bytes of a JSON object.
pub(crate) fn container_hash(name: &str, image: &str) -> String {
    let json = serde_json::to_vec(&BTreeMap::from([("image", image), ("name", name)]));
    let numbers = Vec::from_iter(json.unwrap_or_default().iter().map(u8::to_string));
    let printed = format!("([]uint8)[{}]", numbers.join(" "));
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{:x}", printed.bytes().fold(0x811c_9dc5, step))
}

/// The image that a kubelet created this container from. It is `wanted` if the container matches
/// the current spec, and otherwise what the runtime reports.
///
/// The kubelet records only a hash of the name, and the runtime may report any tag of the image.
pub(crate) fn image_of(status: &ContainerStatus, wanted: &str) -> String {
    let reported = &status.image().image;
    let hash = container_hash(&status.metadata().name, wanted);
    let full = |name: &str| name.parse::<ImageRef>().ok();
    let is_same = status.annotations.get(annotations::CONTAINER_HASH) == Some(&hash)
        || full(wanted).is_some_and(|wanted| Some(wanted) == full(reported));
    if is_same { wanted.into() } else { reported.clone() }
}

/// The file that is mounted for a container's termination message. The kubelet names it at random.
pub(crate) fn message_file(status: &ContainerStatus) -> Option<PathBuf> {
    let inside = status.annotations.get(annotations::TERMINATION_MESSAGE_PATH)?;
    let mount = status.mounts.iter().rfind(|mount| mount.container_path == *inside)?;
    Some(mount.host_path.as_str().into())
}

/// The directory of the kubelet's plugin for a volume whose files the node itself writes.
pub(crate) fn plugin_dir(volume: &Volume) -> &'static str {
    match volume {
        Volume { config_map: Some(_), .. } => "kubernetes.io~configmap",
        Volume { secret: Some(_), .. } => "kubernetes.io~secret",
        Volume { downward_api: Some(_), .. } => "kubernetes.io~downward-api",
        Volume { projected: Some(_), .. } => "kubernetes.io~projected",
        _ => "kubernetes.io~empty-dir",
    }
}

/// Reads one of the kubelet's checkpoints, if it is there. This blocks.
pub(crate) fn checkpoint<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = || match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        json => anyhow::Ok(Some(serde_json::from_slice(&json?)?)),
    };
    read().map_err(|error| error.context(format!("cannot read the kubelet's {}", path.display())))
}

#[cfg(test)]
mod tests {
    use cri_api::v1::{ContainerMetadata, ImageSpec};

    use super::*;

    #[test]
    fn a_container_is_known_by_its_hash_or_else_by_its_images_name() {
        let made_from = |image| {
            ContainerStatus::new()
                .with_metadata(ContainerMetadata::new().with_name("app"))
                .with_image(ImageSpec::from("docker.io/library/busybox:latest"))
                .with_annotations([(annotations::CONTAINER_HASH, container_hash("app", image))])
        };
        assert_eq!(image_of(&made_from("busybox:1.36"), "busybox:1.36"), "busybox:1.36");
        assert_eq!(image_of(&made_from("other"), "busybox:latest"), "busybox:latest");
        assert_ne!(image_of(&made_from("busybox:1.36"), "busybox:1.37"), "busybox:1.37");
    }
}

//! Where the kubelet keeps persistent volumes. The agent uses the same paths, because drivers
//! expect them, and so that either program can take a node over from the other.

use std::path::{Path, PathBuf};

pub(super) const CSI: &str = "csi";
pub(super) const LOCAL: &str = "local-volume";
pub(super) const NFS: &str = "nfs";

/// Holds a pod's volumes of one kind, each under the name of its PersistentVolume or else its own.
pub(super) fn pod_volumes(pod_dir: &Path, kind: &str) -> PathBuf {
    pod_dir.join(format!("volumes/kubernetes.io~{kind}"))
}

/// Holds what the pods on the node share of one kind.
pub(super) fn plugin_dir(root: &Path, kind: &str) -> PathBuf {
    root.join("plugins/kubernetes.io").join(kind)
}

/// Whether the pod has had a container, which means that all its volumes were ready. This holds for
/// the agent and for the kubelet. Blocks.
pub(super) fn has_had_containers(pod_dir: &Path) -> bool {
    pod_dir.join("containers").exists()
}

/// What a directory holds, which is nothing if it is missing. Blocks.
pub(super) fn names_in(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

//! UIDs for pods that no API server has given one.

use k8s_openapi::api::core::v1::Pod;

use crate::util::fingerprint;

/// A UID that is a hash of the whole pod, so that any change to it makes a new pod.
///
/// The hash is the same in every release, so an agent that has been restarted or upgraded adopts
/// the pod that it ran before. It is not cryptographic.
pub fn derive_uid(pod: &Pod) -> String {
    fingerprint(&serde_json::to_vec(pod).unwrap_or_default())
}

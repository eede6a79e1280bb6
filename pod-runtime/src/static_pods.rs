//! Static pods by the kubelet's rules, and the mirror pods that stand for them in a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use k8s_openapi::api::core::v1::{Pod, Toleration, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::host::OWNER_LABEL;
use crate::pods::Pods;
use crate::spec::{FieldError, PodExt, derive_uid, list, non_empty, text};
use crate::stored::{self, VERSION};
use crate::util::unblock;

/// The kubelet's `ConfigSourceAnnotationKey`, which says where a pod came from: `file`, `http` or
/// `api`.
pub const SOURCE_ANNOTATION: &str = "kubernetes.io/config.source";
/// The kubelet's `ConfigHashAnnotationKey`.
const HASH_ANNOTATION: &str = "kubernetes.io/config.hash";
/// The kubelet's `ConfigFirstSeenAnnotationKey`.
const SEEN_ANNOTATION: &str = "kubernetes.io/config.seen";
/// The kubelet's `ConfigMirrorAnnotationKey`.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// Turns manifests into static pods.
///
/// A pod's UID is a hash of its manifest. The kubelet hashes a dump of its own Go structs, which no
/// other program can repeat. So a pod that a kubelet has left keeps the UID that it has, provided
/// that its manifest is older than its sandbox.
#[derive(Debug)]
pub struct StaticPods {
    node: String,
    file: PathBuf,
    /// The UID of the kubelet's newest sandbox for each full name, and when that was made.
    left: BTreeMap<String, (String, SystemTime)>,
    saved: Saved,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Saved {
    /// By full name.
    adopted: BTreeMap<String, Adopted>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Adopted {
    fingerprint: String,
    uid: String,
}

impl StaticPods {
    /// Finds the static pods that a kubelet has left, if the agent
    /// [replaces one](crate::Host::replaces_kubelet).
    ///
    /// # Errors
    ///
    /// The runtime does not answer, or `static-pods.json` is unreadable or a newer release's.
    pub async fn open(pods: &Pods) -> Result<Self, Error> {
        let host = pods.host();
        let file = host.root.join("static-pods.json");
        let path = file.clone();
        let saved = unblock(move || stored::read(&path, VERSION)).await?.unwrap_or_default();
        let mut sandboxes = pods.client().sandboxes().await?;
        sandboxes.retain(|sandbox| {
            host.replaces_kubelet
                && !sandbox.labels.contains_key(OWNER_LABEL)
                && sandbox.annotations.get(SOURCE_ANNOTATION).is_some_and(|it| it == "file")
        });
        sandboxes.sort_by_key(|sandbox| sandbox.created_at);
        let left = sandboxes.into_iter().map(|sandbox| {
            let name = format!("{}/{}", sandbox.pod.namespace, sandbox.pod.name);
            (name, (sandbox.pod.uid.to_string(), sandbox.created_at))
        });
        Ok(Self { node: host.name.clone(), file, left: left.collect(), saved })
    }

    /// Does what the kubelet's `applyDefaults` does: gives a manifest's pod the node's name as a
    /// suffix, a UID, the kubelet's annotations, and a toleration of every `NoExecute` taint.
    /// `modified` is when the manifest was written. This blocks.
    ///
    /// # Errors
    ///
    /// The pod has no name, or refers to an object of the API server.
    pub fn complete(&mut self, mut pod: Pod, modified: SystemTime) -> Result<Pod, FieldError> {
        let name = non_empty(&pod.metadata.name);
        let name = name.ok_or_else(|| FieldError::invalid("metadata.name", "is required"))?;
        if let Some(field) = api_reference(&pod) {
            let cause = "a static pod cannot refer to an object of the API server";
            return Err(FieldError::invalid(field, cause));
        }
        pod.status = None;
        pod.metadata = ObjectMeta {
            name: Some(format!("{name}-{}", self.node)),
            namespace: Some(pod.namespace().into()),
            labels: pod.metadata.labels,
            annotations: pod.metadata.annotations,
            uid: pod.metadata.uid,
            ..ObjectMeta::default()
        };
        let spec = pod.spec.get_or_insert_default();
        spec.node_name = Some(self.node.clone());
        let any_no_execute = Toleration {
            operator: Some("Exists".into()),
            effect: Some("NoExecute".into()),
            ..Toleration::default()
        };
        if !list(&spec.tolerations).contains(&any_no_execute) {
            spec.tolerations.get_or_insert_default().push(any_no_execute);
        }
        let uid = match non_empty(&pod.metadata.uid) {
            Some(uid) => uid.to_owned(),
            None => self.uid(&pod, modified),
        };
        let annotations = pod.metadata.annotations.get_or_insert_default();
        annotations.remove(MIRROR_ANNOTATION);
        annotations.insert(HASH_ANNOTATION.into(), uid.clone());
        annotations.insert(SOURCE_ANNOTATION.into(), "file".into());
        annotations.insert(SEEN_ANNOTATION.into(), format!("{:.9}", Timestamp::now()));
        pod.metadata.uid = Some(uid);
        Ok(pod)
    }

    fn uid(&mut self, pod: &Pod, modified: SystemTime) -> String {
        let name = pod.full_name();
        let fingerprint = derive_uid(pod);
        if let Some((uid, created)) = self.left.get(&name)
            && modified <= *created
            && self.saved.adopted.get(&name).is_none_or(|earlier| earlier.uid != *uid)
        {
            let adopted = Adopted { fingerprint: fingerprint.clone(), uid: uid.clone() };
            self.saved.adopted.insert(name.clone(), adopted);
            if let Err(error) = stored::write(&self.file, VERSION, &self.saved) {
                tracing::warn!(%error, pod = name, "cannot record a static pod's adoption");
            }
        }
        let adopted = self.saved.adopted.get(&name).filter(|it| it.fingerprint == fingerprint);
        adopted.map_or(fingerprint, |adopted| adopted.uid.clone())
    }
}

/// The first field by which a pod refers to a ConfigMap, Secret, claim or service account. The API
/// server refuses the mirror of such a pod.
pub fn api_reference(pod: &Pod) -> Option<&'static str> {
    let spec = pod.spec();
    let mut containers = list(&spec.init_containers).iter().chain(&spec.containers);
    let takes_variables = containers.any(|container| {
        let mut sources = list(&container.env).iter().flat_map(|variable| &variable.value_from);
        !list(&container.env_from).is_empty()
            || sources.any(|it| it.config_map_key_ref.is_some() || it.secret_key_ref.is_some())
    });
    let refers = |volume: &Volume| {
        let mut sources = volume.projected.iter().flat_map(|projected| list(&projected.sources));
        volume.config_map.is_some()
            || volume.secret.is_some()
            || volume.persistent_volume_claim.is_some()
            || volume.ephemeral.is_some()
            || volume.csi.is_some()
            || sources.any(|source| source.downward_api.is_none())
    };
    let fields = [
        ("spec.serviceAccountName", non_empty(&spec.service_account_name).is_some()),
        ("spec.imagePullSecrets", !list(&spec.image_pull_secrets).is_empty()),
        ("spec.containers", takes_variables),
        ("spec.volumes", list(&spec.volumes).iter().any(refers)),
    ];
    fields.into_iter().find_map(|(field, is_set)| is_set.then_some(field))
}

/// The mirror pod to create for a static pod. The API server wants the Node as its owner.
pub fn mirror(pod: &Pod, node_uid: &str) -> Pod {
    let mut mirror = pod.clone();
    let annotations = mirror.metadata.annotations.get_or_insert_default();
    annotations.insert(MIRROR_ANNOTATION.into(), pod.uid().into());
    mirror.metadata.uid = None;
    mirror.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: text(&pod.spec().node_name).into(),
        uid: node_uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }]);
    mirror
}

/// If this is a mirror pod, which must not be run, the UID of the static pod that it stands for.
pub fn mirrored_uid(pod: &Pod) -> Option<&str> {
    pod.metadata.annotations.as_ref()?.get(MIRROR_ANNOTATION).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// On a node where a kubelet started `etcd` at second 10.
    fn open(root: &Path) -> StaticPods {
        let file = root.join("static-pods.json");
        let saved = stored::read(&file, VERSION).unwrap().unwrap_or_default();
        let left = [("default/etcd-n1".into(), ("kubelets".into(), at(10)))].into();
        StaticPods { node: "n1".into(), file, left, saved }
    }

    fn etcd(spec: &str) -> Pod {
        serde_saphyr::from_str(&format!("{{metadata: {{name: etcd}}, spec: {spec}}}")).unwrap()
    }

    #[test]
    fn a_pod_keeps_the_kubelets_uid_for_as_long_as_its_manifest_is_the_same() {
        let root = tempfile::tempdir().unwrap();
        let uid = |image: &str, modified| {
            let pod = etcd(&format!("{{containers: [{{name: c, image: {image}}}]}}"));
            open(root.path()).complete(pod, at(modified)).unwrap().uid().to_owned()
        };
        assert_ne!(uid("edited", 11), "kubelets");
        assert_eq!(uid("first", 9), "kubelets");
        assert_eq!(uid("first", 99), "kubelets", "it was only touched");
        assert_ne!(uid("restored", 9), "kubelets");
    }

    #[test]
    fn the_first_format_is_read() {
        let root = tempfile::tempdir().unwrap();
        let json = r#"{"version":1,"adopted":{"default/a-n1":{"fingerprint":"f","uid":"u"}}}"#;
        std::fs::write(root.path().join("static-pods.json"), json).unwrap();
        assert_eq!(open(root.path()).saved.adopted["default/a-n1"].uid, "u");
    }

    #[test]
    fn a_pod_is_named_for_its_node_and_refers_to_nothing() {
        let root = tempfile::tempdir().unwrap();
        let complete = |spec| open(root.path()).complete(etcd(spec), at(11));
        let pod = complete("{containers: []}").unwrap();
        assert_eq!(pod.full_name(), "default/etcd-n1");
        assert_eq!((mirrored_uid(&pod), mirrored_uid(&mirror(&pod, "n"))), (None, Some(pod.uid())));
        let problem = complete("{containers: [], volumes: [{name: v, secret: {}}]}").unwrap_err();
        assert_eq!(problem.field, "spec.volumes");
    }
}

//! The Node as the API server last showed it, and the one to register if there is none.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::Stream;
use k8s_openapi::api::core::v1::{Node, NodeSpec, Pod, Taint};
use kube::{Api, Client, ResourceExt};
use syncloop_core::Manager;
use tokio::sync::watch;

use super::api::{call, version};
use super::config::ClusterConfig;
use super::list_watch::{Change, ListWatch};
use crate::manager::NodeAffinity;
use crate::spec::is_dns_subdomain;
use crate::util::{changes, until_stopped};

/// cloud-provider's `TaintExternalCloudProvider`, which the cloud's controller removes.
const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// cloud-provider's `AnnotationAlphaProvidedIPAddr`.
const PROVIDED_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";

/// The labels that are set again on an existing Node, as in the kubelet's `updateDefaultLabels`.
/// Any other label may have been changed by an administrator, and is left alone.
pub(super) const RECONCILED_LABELS: [&str; 11] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// Whether the API server has answered yet.
    pub is_known: bool,
    pub node: Option<Arc<Node>>,
    /// The resource version. A reply and a watch event can arrive out of order, so an older version
    /// is ignored.
    version: u64,
}

pub(crate) struct NodeCache {
    pub api: Api<Node>,
    pub initial: Node,
    affinity: NodeAffinity,
    seen: watch::Sender<Snapshot>,
}

impl NodeCache {
    pub fn new(client: Client, initial: Node, affinity: NodeAffinity) -> Self {
        affinity.set_node(&initial);
        Self { api: Api::all(client), initial, affinity, seen: watch::Sender::default() }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.seen.borrow().clone()
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        changes(self.seen.subscribe())
    }

    /// Stores a Node from a reply or a watch event, unless a newer one is cached.
    pub fn update(&self, mut node: Node) {
        node.metadata.managed_fields = None;
        let version = version(&node);
        if version > self.seen.borrow().version {
            self.set(Some(node), version);
        }
    }

    /// Fetches the Node if one of these pods would be rejected by the cached copy. The scheduler
    /// may have placed the pod by a label that the watch has not delivered yet.
    pub async fn refresh_for(&self, new_pods: &[&Pod]) -> Result<()> {
        let is_known = self.seen.borrow().is_known;
        if new_pods.iter().any(|pod| !is_known || self.affinity.rejection(pod).is_some())
            && let Some(node) =
                call("get the node", self.api.get_opt(&self.initial.name_any())).await?
        {
            self.update(node);
        }
        Ok(())
    }

    pub fn manager(self: Arc<Self>) -> Manager {
        Manager::continuous(move |stop| until_stopped(stop, self.clone().follow()))
    }

    async fn follow(self: Arc<Self>) -> Result<()> {
        let fields = format!("metadata.name={}", self.initial.name_any());
        let mut watch = ListWatch::new(self.api.clone(), "watch the node", &fields);
        loop {
            match watch.next().await? {
                Change::Listed(mut found) => {
                    let version = found.first().map_or(0, version);
                    self.set(found.pop(), version);
                }
                Change::Applied(node) => self.update(node),
                Change::Deleted(node) if version(&node) >= self.snapshot().version => {
                    self.set(None, version(&node))
                }
                Change::Deleted(_) => {}
            }
        }
    }

    fn set(&self, node: Option<Node>, version: u64) {
        self.affinity.set_node(node.as_ref().unwrap_or(&self.initial));
        self.seen.send_replace(Snapshot { is_known: true, node: node.map(Arc::new), version });
    }
}

/// The Node to register: the kubelet's `initialNode`.
pub(super) fn initial_node(name: &str, config: &ClusterConfig) -> Result<Node> {
    ensure!(
        is_dns_subdomain(name),
        "{name:?} cannot name a node; use lower-case letters, digits, dashes and dots"
    );
    let hostname = name[..name.floor_char_boundary(63)].trim_end_matches(['.', '-']);
    let mut all = BTreeMap::from([("kubernetes.io/hostname".to_owned(), hostname.to_owned())]);
    for prefix in ["kubernetes.io", "beta.kubernetes.io"] {
        all.insert(format!("{prefix}/os"), operating_system().into());
        all.insert(format!("{prefix}/arch"), architecture().into());
    }
    for (key, value) in &config.node_labels {
        ensure!(may_set(key), "--node-labels: a node may not give itself the label {key}");
        all.insert(key.clone(), value.clone());
    }
    let tidy = |taint: &Taint| Taint {
        value: taint.value.clone().filter(|it| !it.is_empty()),
        ..taint.clone()
    };
    let mut taints = Vec::from_iter(config.register_with_taints.iter().map(tidy));
    if config.external_cloud_provider {
        taints.push(Taint {
            key: CLOUD_TAINT.into(),
            value: Some("true".into()),
            effect: "NoSchedule".into(),
            time_added: None,
        });
    }
    let spec = NodeSpec {
        taints: Some(taints),
        provider_id: Some(config.provider_id.clone()).filter(|id| !id.is_empty()),
        ..NodeSpec::default()
    };
    let mut node = Node { spec: Some(spec), ..Node::default() };
    node.metadata.name = Some(name.into());
    node.metadata.labels = Some(all);
    if config.external_cloud_provider && !config.provided_node_ips.is_empty() {
        let ips = Vec::from_iter(config.provided_node_ips.iter().map(ToString::to_string));
        node.annotations_mut().insert(PROVIDED_IP_ANNOTATION.into(), ips.join(","));
    }
    Ok(node)
}

/// Whether a node may give itself this label. The NodeRestriction admission plugin applies the same
/// rule, `IsKubeletLabel`, and would refuse the whole Node.
fn may_set(label: &str) -> bool {
    let domain = format!(".{}", label.split_once('/').map_or("", |(domain, _)| domain));
    let is_under = |domains: [&str; 2]| domains.iter().any(|it| domain.ends_with(it));
    !is_under([".kubernetes.io", ".k8s.io"])
        || is_under([".kubelet.kubernetes.io", ".node.kubernetes.io"])
        || RECONCILED_LABELS.contains(&label)
}

/// Kubernetes uses Go's names for this and the architecture.
pub(super) fn operating_system() -> &'static str {
    if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS }
}

pub(super) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_may_not_give_itself_a_role() {
        let with = |label: &str| {
            let mut config = ClusterConfig::new("unread");
            config.node_labels.insert(label.into(), "x".into());
            initial_node("n", &config)
        };
        for label in ["rack", "a.node.kubernetes.io/pool", "topology.kubernetes.io/zone"] {
            assert_eq!(with(label).unwrap().labels()[label], "x");
        }
        assert!(with("node-role.kubernetes.io/worker").is_err());
    }
}

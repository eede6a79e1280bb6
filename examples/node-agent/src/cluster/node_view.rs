//! This node's Node: as it registers, and as the API server last showed it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::Stream;
use k8s_openapi::api::core::v1::{Node, NodeSpec, Pod, Taint};
use kube::{Api, Client, ResourceExt};
use pod_runtime::manager::NodeAffinity;
use syncloop_core::Manager;
use tokio::sync::watch;

use super::api::{call, version};
use super::watch::{Change, Watch};
use crate::kubelet_config::Membership;
use crate::util::until_stopped;

/// The labels that are set again on a Node that exists. Any other is the administrator's by then.
pub(super) const OWN_LABELS: [&str; 11] = [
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
pub(super) struct Seen {
    /// Whether the API server has been heard at all.
    pub is_known: bool,
    pub node: Option<Arc<Node>>,
    /// Replies and the watch overtake each other, so an older version is passed over.
    version: u64,
}

pub(super) struct NodeView {
    pub api: Api<Node>,
    pub initial: Node,
    affinity: NodeAffinity,
    seen: watch::Sender<Seen>,
}

impl NodeView {
    pub fn new(client: Client, initial: Node, affinity: NodeAffinity) -> Self {
        affinity.set_node(&initial);
        Self { api: Api::all(client), initial, affinity, seen: watch::Sender::default() }
    }

    pub fn seen(&self) -> Seen {
        self.seen.borrow().clone()
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        futures::stream::unfold(self.seen.subscribe(), async |mut seen| {
            seen.changed().await.ok().map(|()| ((), seen))
        })
    }

    /// Takes in a Node from a reply.
    pub fn update(&self, mut node: Node) {
        node.metadata.managed_fields = None;
        let version = version(&node);
        if version > self.seen.borrow().version {
            self.set(Some(node), version);
        }
    }

    /// A scheduler may have placed a pod by a label that the watch has yet to show. So before a new pod
    /// is refused, the Node is fetched.
    pub async fn catch_up_for(&self, new_pods: &[&Pod]) -> Result<()> {
        let is_known = self.seen.borrow().is_known;
        if new_pods.iter().any(|pod| !is_known || self.affinity.objection(pod).is_some())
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
        let mut watch = Watch::new(self.api.clone(), "watch the node", &fields);
        loop {
            match watch.next().await? {
                Change::All(mut found) => {
                    let version = found.first().map_or(0, version);
                    self.set(found.pop(), version);
                }
                Change::Put(node) => self.update(node),
                Change::Gone(node) if version(&node) >= self.seen().version => {
                    self.set(None, version(&node))
                }
                Change::Gone(_) => {}
            }
        }
    }

    fn set(&self, node: Option<Node>, version: u64) {
        self.affinity.set_node(node.as_ref().unwrap_or(&self.initial));
        self.seen.send_replace(Seen { is_known: true, node: node.map(Arc::new), version });
    }
}

/// The Node to register. `labels` are of the form `key=value`.
pub(super) fn initial_node(name: &str, labels: &[String], settings: &Membership) -> Result<Node> {
    let hostname = name[..name.floor_char_boundary(63)].trim_end_matches(['.', '-']);
    let mut all = BTreeMap::from([("kubernetes.io/hostname".to_owned(), hostname.to_owned())]);
    for prefix in ["kubernetes.io", "beta.kubernetes.io"] {
        all.insert(format!("{prefix}/os"), operating_system().into());
        all.insert(format!("{prefix}/arch"), architecture().into());
    }
    for label in labels.iter().filter(|label| !label.is_empty()) {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        let key = key.trim();
        ensure!(may_set(key), "--node-labels: a node may not give itself the label {key}");
        all.insert(key.into(), value.trim().into());
    }
    let tidy = |taint: &Taint| Taint {
        value: taint.value.clone().filter(|it| !it.is_empty()),
        ..taint.clone()
    };
    let spec = NodeSpec {
        taints: Some(settings.register_with_taints.iter().map(tidy).collect()),
        provider_id: Some(settings.provider_id.clone()).filter(|id| !id.is_empty()),
        ..NodeSpec::default()
    };
    let mut node = Node { spec: Some(spec), ..Node::default() };
    node.metadata.name = Some(name.into());
    node.metadata.labels = Some(all);
    Ok(node)
}

/// The rule of the NodeRestriction admission plugin, which would refuse the whole Node.
fn may_set(label: &str) -> bool {
    let domain = format!(".{}", label.split_once('/').map_or("", |(domain, _)| domain));
    let is_under = |domains: [&str; 2]| domains.iter().any(|it| domain.ends_with(it));
    !is_under([".kubernetes.io", ".k8s.io"])
        || is_under([".kubelet.kubernetes.io", ".node.kubernetes.io"])
        || OWN_LABELS.contains(&label)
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
        let with = |label: &str| initial_node("n", &[label.into()], &Membership::default());
        for label in ["rack=7", "a.node.kubernetes.io/pool=x", "topology.kubernetes.io/zone=z"] {
            assert!(with(label).unwrap().labels().contains_key(label.split('=').next().unwrap()));
        }
        assert!(with("node-role.kubernetes.io/worker=").is_err());
    }
}

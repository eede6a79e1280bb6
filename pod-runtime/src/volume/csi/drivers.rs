//! The drivers that have registered.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use cri_api::async_trait;
use k8s_openapi::api::storage::v1::{CSINodeDriver, VolumeNodeResources};
use tokio::sync::watch;
use tonic::transport::Channel;

use super::api::NodeInfo;
use super::driver::Driver;
use crate::grpc;
use crate::kubelet::KUBELET_DIR;
use crate::node_status::NodeStatus;
use crate::plugin_watcher::{Plugin, PluginHandler};
use crate::spec::{is_dns_subdomain, is_label_value};

/// The API server's limits for a CSINode. They are checked at registration, because one bad entry
/// would make it refuse the whole object, with every other driver in it.
const MAX_NAME_BYTES: usize = 63;
const MAX_NODE_ID_BYTES: usize = 256;
const MAX_TOPOLOGY_KEYS: usize = 64;

#[derive(Default)]
pub(crate) struct Drivers {
    /// In order of registration. During an upgrade a driver is there twice, and the later one
    /// counts.
    all: watch::Sender<Vec<Registered>>,
    linked_root: OnceLock<PathBuf>,
}

pub(super) struct Registered {
    socket: PathBuf,
    driver: Driver,
    info: NodeInfo,
}

impl Drivers {
    /// Finds out whether the kubelet's directory is a link to the agent's root. Blocks.
    pub(super) fn note_root(&self, root: &Path) {
        if Path::new(KUBELET_DIR).canonicalize().is_ok_and(|real| real == root) {
            self.linked_root.get_or_init(|| root.into());
        }
    }

    pub(crate) async fn add(&self, name: &str, socket: &Path, channel: Channel) -> Result<()> {
        ensure!(is_driver_name(name), "{name:?} is not the name of a CSI driver");
        let driver = Driver::new(name.into(), channel, self.linked_root.get().cloned());
        let info = driver.info().await?;
        ensure!(
            (1..=MAX_NODE_ID_BYTES).contains(&info.node_id.len()),
            "the node's id must have 1 to {MAX_NODE_ID_BYTES} bytes"
        );
        let topology = topology(&info);
        ensure!(
            topology.len() <= MAX_TOPOLOGY_KEYS && topology.iter().all(is_node_label),
            "the node's topology must be at most {MAX_TOPOLOGY_KEYS} valid labels"
        );
        tracing::info!(driver = name, "a CSI driver has registered");
        self.all.send_modify(|all| {
            all.retain(|other| other.socket != socket);
            all.push(Registered { socket: socket.into(), driver, info });
        });
        Ok(())
    }

    pub(super) fn get(&self, name: &str) -> Result<Driver> {
        let found =
            self.all.borrow().iter().rfind(|it| it.driver.name == name).map(|it| it.driver.clone());
        found.with_context(|| format!("the CSI driver {name} is not registered on this node"))
    }

    pub(super) fn changes(&self) -> watch::Receiver<Vec<Registered>> {
        self.all.subscribe()
    }

    /// The entries of the CSINode, and the topology labels.
    pub(super) fn node_status(&self) -> NodeStatus {
        let all = self.all.borrow();
        let newest: BTreeMap<_, _> = all.iter().map(|it| (&it.driver.name, &it.info)).collect();
        let mut status = NodeStatus::default();
        for (name, info) in newest {
            let topology = topology(info);
            let count = i32::try_from(info.max_volumes_per_node).unwrap_or(i32::MAX);
            status.csi_drivers.push(CSINodeDriver {
                name: name.clone(),
                node_id: info.node_id.clone(),
                topology_keys: (!topology.is_empty()).then(|| topology.keys().cloned().collect()),
                allocatable: (count > 0).then_some(VolumeNodeResources { count: Some(count) }),
            });
            status.labels.extend(topology);
        }
        status
    }
}

#[async_trait]
impl PluginHandler for Drivers {
    async fn register(&self, plugin: Plugin) -> Result<()> {
        let is_v1 =
            |version: &String| version.trim_start_matches('v').split('.').next() == Some("1");
        ensure!(plugin.versions.iter().any(is_v1), "only version 1 of CSI is spoken here");
        self.add(&plugin.name, &plugin.socket, grpc::connect(&plugin.endpoint)).await
    }

    fn deregister(&self, socket: &Path) {
        self.all.send_if_modified(|all| {
            let before = all.len();
            all.retain(|it| it.socket != socket);
            all.len() != before
        });
    }
}

fn topology(info: &NodeInfo) -> BTreeMap<String, String> {
    info.accessible_topology.as_ref().map(|it| it.segments.clone()).unwrap_or_default()
}

/// Such a name is also safe in a path.
pub(super) fn is_driver_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && is_dns_subdomain(&name.to_ascii_lowercase())
}

fn is_node_label((key, value): (&String, &String)) -> bool {
    let (domain, name) = key.split_once('/').unwrap_or(("local", key));
    is_dns_subdomain(domain) && !name.is_empty() && is_label_value(name) && is_label_value(value)
}

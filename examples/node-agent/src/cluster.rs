//! The flags that make the agent a node of a cluster, and the wiring of `pod_runtime::cluster`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pod_runtime::PodRuntime;
use pod_runtime::cluster::{Cluster, ClusterConfig};
use pod_runtime::manager::NodeAffinity;
use pod_runtime::spec::is_dns_subdomain;

use crate::kubelet_config::{General, KubeletConfig};
use crate::metrics::Metrics;
use crate::node_api::{self, NodeApi, Reports};

/// What `kubelet --version` prints. It is also the Node's `kubeletVersion`.
pub const VERSION: &str = concat!("v1.34.0+node-agent.", env!("CARGO_PKG_VERSION"));

/// The flags that join the agent to a cluster.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "cluster")]
pub struct Options {
    /// Join the cluster that this kubeconfig names, and run the pods bound to this node
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    pub kubeconfig: Option<PathBuf>,
    /// While --kubeconfig is missing or has expired, ask for a certificate with this one and write
    /// it
    #[arg(long, value_name = "FILE", requires = "kubeconfig")]
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Where the node's certificates are kept [default: /var/lib/kubelet/pki in a kubelet's place,
    /// else ROOT/pki]
    #[arg(long, value_name = "DIR")]
    pub cert_dir: Option<PathBuf>,
    /// Labels that the Node registers with
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub node_labels: Vec<String>,
    /// With `external`, a cloud controller initialises the Node and sets its addresses
    #[arg(long, value_name = "NAME", value_parser = ["", "external"], hide_possible_values = true)]
    pub cloud_provider: Option<String>,
    /// Serve `kubectl logs`, `exec`, `attach` and `port-forward` to callers that this CA has signed
    #[arg(long, value_name = "FILE", requires = "kubeconfig")]
    pub client_ca: Option<PathBuf>,
    /// The port for those calls, on the node's address; 0 picks a free one [default: 10250]
    #[arg(long, value_name = "PORT", requires = "client_ca")]
    pub node_port: Option<u16>,
}

impl Options {
    /// How to serve the node API, if at all. The flags override the file.
    pub fn node_api(&self, file: Option<&General>) -> Option<node_api::Settings> {
        self.kubeconfig.as_ref()?;
        let mut settings = match file {
            Some(file) if file.enable_server => node_api::Settings::from(file),
            _ => self.client_ca.as_ref().map(|_| node_api::Settings::default())?,
        };
        settings.tls.client_ca = self.client_ca.clone().or(settings.tls.client_ca);
        settings.port = self.node_port.unwrap_or(settings.port);
        Some(settings)
    }
}

/// What [`join`] needs beside the runtime.
pub(crate) struct Join<'a> {
    pub options: &'a Options,
    pub config: &'a KubeletConfig,
    /// The value of `--node-ip`.
    pub node_ips: &'a [IpAddr],
    pub affinity: NodeAffinity,
    pub node_api: Option<node_api::Settings>,
    pub metrics: Metrics,
}

/// Joins the cluster that `--kubeconfig` names, if any, and serves the node API.
pub(crate) async fn join(
    runtime: PodRuntime,
    join: Join<'_>,
) -> Result<(PodRuntime, Option<Cluster>)> {
    let options = join.options;
    let Some(kubeconfig) = &options.kubeconfig else { return Ok((runtime, None)) };
    let name = &runtime.pods().host().name;
    ensure!(
        is_dns_subdomain(name),
        "{name:?} cannot name a node; give --node-name in lower-case letters, digits, dashes and dots"
    );
    let mut config = default_config(kubeconfig.clone());
    config.bootstrap_kubeconfig.clone_from(&options.bootstrap_kubeconfig);
    config.cert_dir.clone_from(&options.cert_dir);
    config.node_affinity = join.affinity;
    for label in options.node_labels.iter().filter(|label| !label.is_empty()) {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        config.node_labels.insert(key.trim().into(), value.trim().into());
    }
    config.external_cloud_provider = options.cloud_provider.as_deref() == Some("external");
    config.provided_node_ips = join.node_ips.into();
    config.serving = join.node_api.as_ref().map(|settings| settings.tls.clone());
    join.config.node.apply(&mut config);

    let (mut runtime, cluster) = Cluster::join(runtime, config).await?;
    if let Some(settings) = join.node_api {
        let pods = runtime.pods().clone();
        let reports = Reports::new(pods.clone(), join.metrics, join.config.in_effect());
        let api = NodeApi::new(cluster.clone(), &pods, reports, settings);
        let server = api.listen(pods.host()).await?;
        runtime.sync_loop = runtime.sync_loop.manager("node-api", server);
    }
    Ok((runtime, Some(cluster)))
}

fn default_config(kubeconfig: PathBuf) -> ClusterConfig {
    let mut config = ClusterConfig::new(kubeconfig);
    config.agent_name = env!("CARGO_PKG_NAME").into();
    config.agent_version = env!("CARGO_PKG_VERSION").into();
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_prints_the_version_that_its_node_reports() {
        assert_eq!(default_config(PathBuf::new()).kubelet_version(), VERSION);
    }
}

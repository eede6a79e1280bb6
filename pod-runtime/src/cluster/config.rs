//! What an agent can choose about its place in a cluster.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Taint;

use crate::manager::NodeAffinity;
use crate::spec::is_dns_subdomain;

/// The Kubernetes release whose kubelet this crate follows.
const KUBERNETES_VERSION: &str = "v1.34.0";

/// The settings of [`Cluster::join`](super::Cluster::join). Where the kubelet has the same flag or
/// field, the name and the default are the kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// The node's own kubeconfig. It is read again when it changes.
    pub kubeconfig: PathBuf,
    /// While [`kubeconfig`](Self::kubeconfig) is missing or has expired, the node asks for a client
    /// certificate with this one, and then writes `kubeconfig`.
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Where the node's certificates are kept. Default: `/var/lib/kubelet/pki` for an agent that
    /// [replaces a kubelet](crate::Host::replaces_kubelet), and otherwise `pki` in the state
    /// directory.
    pub cert_dir: Option<PathBuf>,
    /// Whether the client certificate is renewed before it expires. Default: no.
    pub rotate_certificates: bool,
    /// Names the agent as the source of Events, as a field manager and in `User-Agent`. Copies of
    /// Secrets go to `/run/AGENT_NAME`, if that is a tmpfs. Default: `pod-runtime`.
    pub agent_name: String,
    /// The agent's own version. Default: this crate's.
    pub agent_version: String,
    /// Is kept up to date with the Node's labels and taints. Give a clone to
    /// [`Builder::manager`](crate::Builder::manager), or pods are admitted without those checks.
    pub node_affinity: NodeAffinity,
    /// Whether the Node is created if it does not exist. Default: yes.
    pub register_node: bool,
    /// The labels that the Node is created with, beside its host name, OS and architecture.
    pub node_labels: BTreeMap<String, String>,
    /// The taints that the Node is created with.
    pub register_with_taints: Vec<Taint>,
    /// The Node's `spec.providerID`, or empty.
    pub provider_id: String,
    /// Whether a cloud controller initialises the Node and sets its addresses, as with
    /// `--cloud-provider=external`. Default: no.
    pub external_cloud_provider: bool,
    /// The addresses that the operator chose, as with `--node-ip`, for that controller to prefer.
    pub provided_node_ips: Vec<IpAddr>,
    /// How long the node's lease lasts. It is renewed after a quarter of that. Default: 40 s.
    pub node_lease_duration: Duration,
    /// How often the node's status is computed. A change is reported at once. Default: 10 s.
    pub node_status_update_frequency: Duration,
    /// How often an unchanged status is reported. Default: five minutes.
    pub node_status_report_frequency: Duration,
    /// How many images the Node lists, largest first. Default: 50.
    pub node_status_max_images: usize,
    /// Set this if the agent has an HTTPS server, to use
    /// [`Cluster::accept_tls`](super::Cluster::accept_tls).
    pub serving: Option<ServingConfig>,
}

impl ClusterConfig {
    /// The defaults, for the cluster that `kubeconfig` names.
    pub fn new(kubeconfig: impl Into<PathBuf>) -> Self {
        Self {
            kubeconfig: kubeconfig.into(),
            bootstrap_kubeconfig: None,
            cert_dir: None,
            rotate_certificates: false,
            agent_name: env!("CARGO_PKG_NAME").into(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            node_affinity: NodeAffinity::new(),
            register_node: true,
            node_labels: BTreeMap::new(),
            register_with_taints: Vec::new(),
            provider_id: String::new(),
            external_cloud_provider: false,
            provided_node_ips: Vec::new(),
            node_lease_duration: Duration::from_secs(40),
            node_status_update_frequency: Duration::from_secs(10),
            node_status_report_frequency: Duration::from_secs(300),
            node_status_max_images: 50,
            serving: None,
        }
    }

    /// The Node's `kubeletVersion`, such as `v1.34.0+my-agent.0.1.0`. Tools parse it as a
    /// Kubernetes version, so the agent's name and version come only as build metadata.
    pub fn kubelet_version(&self) -> String {
        format!("{KUBERNETES_VERSION}+{}.{}", self.agent_name, self.agent_version)
    }

    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            is_dns_subdomain(&self.agent_name),
            "agent_name: must be lower-case letters, digits, dashes and dots"
        );
        // A period of zero would have a task send requests with no pause.
        ensure!(
            self.node_lease_duration.as_secs() > 0,
            "node_lease_duration: must be at least 1 s"
        );
        ensure!(
            !self.node_status_update_frequency.is_zero(),
            "node_status_update_frequency: must not be zero"
        );
        Ok(())
    }
}

/// The TLS settings of the node's HTTPS server. Files are read again when they change.
///
/// The certificate is the first of these that exists: the one that the cluster has issued,
/// [`cert_and_key_files`](Self::cert_and_key_files), a kubelet's `kubelet.crt` in the
/// [certificate directory](ClusterConfig::cert_dir), and a self-signed one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServingConfig {
    /// The CA that callers' certificates are checked against. Without one, no caller is asked for a
    /// certificate, and the agent must authenticate each in another way.
    pub client_ca: Option<PathBuf>,
    /// With a [`client_ca`](Self::client_ca), whether a caller with no certificate fails the
    /// handshake. Default: yes.
    pub require_client_cert: bool,
    /// The kubelet's `tlsCertFile` and `tlsPrivateKeyFile`.
    pub cert_and_key_files: Option<(PathBuf, PathBuf)>,
    /// Whether the cluster is asked for a certificate, which is then rotated. Default: no.
    pub server_tls_bootstrap: bool,
    /// Whether TLS 1.2 is refused. Default: no.
    pub require_tls13: bool,
    /// The cipher suites of TLS 1.2, under Go's names. If there are none, all are allowed.
    pub cipher_suites: Vec<String>,
}

impl Default for ServingConfig {
    fn default() -> Self {
        Self {
            client_ca: None,
            require_client_cert: true,
            cert_and_key_files: None,
            server_tls_bootstrap: false,
            require_tls13: false,
            cipher_suites: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_named() {
        let good = || ClusterConfig::new("unread");
        good().validate().unwrap();
        for (config, field) in [
            (ClusterConfig { agent_name: "../etc".into(), ..good() }, "agent_name"),
            (
                ClusterConfig { node_lease_duration: Duration::from_millis(999), ..good() },
                "node_lease",
            ),
            (
                ClusterConfig { node_status_update_frequency: Duration::ZERO, ..good() },
                "node_status",
            ),
        ] {
            assert!(config.validate().unwrap_err().to_string().starts_with(field));
        }
    }
}

//! The command line.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cri_api::Endpoint;
use pod_runtime::spec::{Quantity, SysctlPattern};

use crate::kubelet_config::{Flags, KubeletConfig};

/// A small kubelet: runs Pod manifests on a CRI runtime.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "node-agent", version, args_override_self = true)]
#[command(
    after_help = "The kubelet's other flags are taken too: see docs/operators/kubelet-config.md."
)]
pub struct Options {
    /// A manifest file, or a directory of them, to run and watch
    #[arg(long, value_name = "PATH")]
    pub manifests: Option<PathBuf>,

    /// A KubeletConfiguration file; flags override what it sets
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    pub config: Option<PathBuf>,

    /// A directory whose .conf files are merged into that configuration
    #[arg(long, value_name = "DIR", conflicts_with = "once")]
    pub config_dir: Option<PathBuf>,

    /// The runtime's socket [default: with --kubeconfig or --config, the one that crictl would use;
    /// else as --process-runtime]
    #[arg(long, value_name = "SOCK", visible_alias = "container-runtime-endpoint")]
    pub runtime_endpoint: Option<Endpoint>,

    /// Run containers as plain processes of this user, with no isolation, even in a cluster
    #[arg(long, conflicts_with = "runtime_endpoint")]
    pub process_runtime: bool,

    /// The image service's socket [default: the runtime's]
    #[arg(long, value_name = "SOCK", visible_alias = "image-service-endpoint")]
    pub image_endpoint: Option<Endpoint>,

    /// Run each pod to its end with no restarts, clean up, and exit 0 if all succeeded
    #[arg(long, requires = "manifests")]
    pub once: bool,

    /// The node's name [default: the host name]
    #[arg(long, value_name = "NAME", visible_alias = "hostname-override")]
    pub node_name: Option<String>,

    /// The node's address, or one of each family with a comma between
    /// [default: that of the default route, or loopback with no endpoint]
    #[arg(long, value_name = "IP", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub node_ip: Vec<IpAddr>,

    /// The directory for the agent's state, which also tells its pods from other agents' [default:
    /// /var/lib/node-agent; /var/lib/kubelet with --config; ~/.local/state/node-agent with no
    /// endpoint; a temporary one with --once]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,

    /// As --root, for the directory of a stopped kubelet, whose pods the agent takes over
    #[arg(long, value_name = "DIR", conflicts_with = "root")]
    pub root_dir: Option<PathBuf>,

    /// The directory for containers' logs [default: /var/log/pods, or ROOT/logs with no endpoint]
    #[arg(long, value_name = "DIR")]
    pub pod_logs_dir: Option<PathBuf>,

    /// A name server for pods whose dnsPolicy is ClusterFirst; may be repeated
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    pub cluster_dns: Vec<IpAddr>,

    /// Sysctls that pods may set besides the safe ones, such as net.core.somaxconn,kernel.msg*
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub allowed_unsafe_sysctls: Vec<SysctlPattern>,

    /// The most pods that run at once [default: 250, or 110 with --config]
    #[arg(long, value_name = "COUNT")]
    pub max_pods: Option<usize>,

    /// The size at which a container's log is rotated [default: 10485760]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub container_log_max_size: Option<u64>,

    /// The use of the images' disk from which unused images are removed; 100 keeps them all
    /// [default: 85]
    #[arg(long, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    pub image_gc_threshold: Option<u8>,

    /// How long an image is kept after a pod last asked for it, however full the disk [default:
    /// 120]
    #[arg(long, value_name = "SECONDS")]
    pub image_gc_min_age: Option<u64>,

    /// A CredentialProviderConfig, or a directory of them
    #[arg(long, value_name = "PATH", requires = "image_credential_provider_bin_dir")]
    pub image_credential_provider_config: Option<PathBuf>,

    /// The directory of the plugins that it names
    #[arg(long, value_name = "DIR")]
    pub image_credential_provider_bin_dir: Option<PathBuf>,

    /// Serve /healthz, /readyz and /metrics on this port of 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    pub health_port: Option<u16>,

    /// How to join a cluster.
    #[command(flatten, next_help_heading = "Cluster")]
    pub(crate) cluster: crate::cluster::Options,

    #[command(flatten)]
    pub(crate) flags: Flags,

    #[arg(skip)]
    pub(crate) file: Arc<KubeletConfig>,
}

impl Options {
    /// Reads `--config`, and takes from it what no flag has set. Blocks.
    pub fn with_config_file(mut self) -> Result<Self> {
        let file =
            KubeletConfig::read(self.config.as_deref(), self.config_dir.as_deref(), &self.flags);
        let mut file = file?;
        // So that `/configz` shows what these flags have overridden.
        if let Some(general) = &mut file.general {
            general.max_pods = self.max_pods.unwrap_or(general.max_pods);
            if !self.cluster_dns.is_empty() {
                general.cluster_dns.clone_from(&self.cluster_dns);
            }
        }
        self.file = Arc::new(file);
        // To the kubelet, `0.0.0.0` and `::` mean that it should find an address.
        self.node_ip.retain(|ip| !ip.is_unspecified());
        if !self.file.unhonoured.is_empty() {
            tracing::warn!("these settings have no effect: {}", self.file.unhonoured.join(", "));
        }
        let Some(file) = self.file.general.clone() else {
            let has_runtime = self.image_endpoint.is_none() || self.runtime_endpoint.is_some();
            ensure!(has_runtime, "--image-endpoint needs --runtime-endpoint");
            return Ok(self);
        };
        ensure!(!self.once, "--once cannot go with the kubelet's flags");
        self.node_name =
            self.node_name.map(|it| it.trim().to_lowercase()).filter(|it| !it.is_empty());
        let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
        let endpoint =
            |key, text| non_empty(text).map(|it| it.parse::<Endpoint>()).transpose().context(key);
        if self.runtime_endpoint.is_none() && !self.process_runtime {
            self.runtime_endpoint =
                endpoint("containerRuntimeEndpoint", file.container_runtime_endpoint)?;
        }
        self.image_endpoint =
            self.image_endpoint.or(endpoint("imageServiceEndpoint", file.image_service_endpoint)?);
        self.pod_logs_dir = self.pod_logs_dir.or(non_empty(file.pod_logs_dir).map(PathBuf::from));
        self.cluster_dns = file.cluster_dns;
        if self.allowed_unsafe_sysctls.is_empty() {
            self.allowed_unsafe_sysctls = file.allowed_unsafe_sysctls;
        }
        self.max_pods = Some(file.max_pods);
        self.container_log_max_size.get_or_insert(file.container_log_max_size);
        self.image_gc_threshold.get_or_insert(file.image_gc_high_threshold_percent);
        // kubeadm writes `0s` for a duration that it leaves at its default.
        let min_age = Some(file.image_minimum_gc_age.as_secs()).filter(|age| *age > 0);
        self.image_gc_min_age = self.image_gc_min_age.or(min_age);
        self.health_port = self.health_port.or(Some(file.healthz_port).filter(|port| *port != 0));
        Ok(self)
    }

    /// Whether the agent is configured as a kubelet is.
    pub(crate) fn is_kubelet(&self) -> bool {
        self.file.general.is_some() || self.root_dir.is_some()
    }

    /// The directory or file of static pods, unless `--manifests` overrides it.
    pub(crate) fn static_pod_path(&self) -> Option<&Path> {
        let path = &self.file.general.as_ref()?.static_pod_path;
        (!path.is_empty() && self.manifests.is_none()).then(|| Path::new(path))
    }

    /// Whether the runtime lives in the agent's own process.
    pub fn is_embedded(&self) -> bool {
        self.process_runtime
            || (self.runtime_endpoint.is_none()
                && self.cluster.kubeconfig.is_none()
                && !self.is_kubelet())
    }

    /// Whether someone is watching: containers' output is shown, and no pod outlives the agent.
    pub fn is_foreground(&self) -> bool {
        self.once || self.is_embedded()
    }
}

fn bytes(text: &str) -> Result<u64> {
    Ok(text.parse::<Quantity>()?.units().unsigned_abs())
}

//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use cri_api::Endpoint;
use pod_runtime::spec::SysctlPattern;

use crate::kubelet_config::KubeletConfig;

/// A small kubelet: runs Pod manifests on a CRI runtime.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "node-agent", version)]
pub struct Options {
    /// A manifest file, or a folder of them, to run and watch
    #[arg(long, value_name = "PATH")]
    pub manifests: Option<PathBuf>,

    /// A KubeletConfiguration file; flags override what it sets
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    pub config: Option<PathBuf>,

    /// The runtime's socket [default: with --kubeconfig or --config, the one that crictl would use; else as --process-runtime]
    #[arg(long, value_name = "SOCK", visible_alias = "container-runtime-endpoint")]
    pub runtime_endpoint: Option<Endpoint>,

    /// Run containers as plain processes of this user, with no isolation, even in a cluster
    #[arg(long, conflicts_with = "runtime_endpoint")]
    pub process_runtime: bool,

    /// The image service's socket [default: the runtime's]
    #[arg(
        long,
        value_name = "SOCK",
        visible_alias = "image-service-endpoint",
        requires = "runtime_endpoint"
    )]
    pub image_endpoint: Option<Endpoint>,

    /// Run each pod to its end with no restarts, clean up, and exit 0 if all succeeded
    #[arg(long, requires = "manifests")]
    pub once: bool,

    /// The node's name [default: the host name]
    #[arg(long, value_name = "NAME", visible_alias = "hostname-override")]
    pub node_name: Option<String>,

    /// The node's address, or one of each family with a comma between
    /// [default: that of the default route, or loopback with no endpoint]
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    pub node_ip: Vec<IpAddr>,

    /// The folder for the agent's state, which also tells its pods from other agents'
    /// [default: /var/lib/node-agent; ~/.local/state/node-agent with no endpoint; a temporary
    /// one with --once]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,

    /// The folder for containers' logs [default: /var/log/pods, or ROOT/logs with no endpoint]
    #[arg(long, value_name = "DIR")]
    pub pod_logs_dir: Option<PathBuf>,

    /// A name server for pods whose dnsPolicy is ClusterFirst; may be repeated
    #[arg(long, value_name = "IP")]
    pub cluster_dns: Vec<IpAddr>,

    /// Sysctls that pods may set besides the safe ones, such as net.core.somaxconn,kernel.msg*
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub allowed_unsafe_sysctls: Vec<SysctlPattern>,

    /// The most pods that run at once [default: 250, or 110 with --config]
    #[arg(long, value_name = "COUNT")]
    pub max_pods: Option<usize>,

    /// The size at which a container's log is rotated [default: 10485760]
    #[arg(long, value_name = "BYTES")]
    pub container_log_max_size: Option<u64>,

    /// The use of the images' disk from which unused images are removed; 100 keeps them all [default: 85]
    #[arg(long, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    pub image_gc_threshold: Option<u8>,

    /// How long an image is kept after a pod last asked for it, however full the disk [default: 120]
    #[arg(long, value_name = "SECONDS")]
    pub image_gc_min_age: Option<u64>,

    /// Serve /healthz, /readyz and /metrics on this port of 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    pub health_port: Option<u16>,

    /// How to join a cluster.
    #[command(flatten, next_help_heading = "Cluster")]
    pub(crate) cluster: crate::cluster::Options,

    #[arg(skip)]
    pub(crate) file: Arc<KubeletConfig>,
}

impl Options {
    /// Reads `--config`, and takes from it what no flag has set. Blocks.
    pub fn with_config_file(mut self) -> Result<Self> {
        self.file = Arc::new(KubeletConfig::read(self.config.as_deref())?);
        let Some(file) = self.file.general.clone() else { return Ok(self) };
        if !self.file.unhonoured.is_empty() {
            tracing::warn!("these settings have no effect: {}", self.file.unhonoured.join(", "));
        }
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let endpoint =
            |key, text| given(text).map(|it| it.parse::<Endpoint>()).transpose().context(key);
        if self.runtime_endpoint.is_none() && !self.process_runtime {
            self.runtime_endpoint =
                endpoint("containerRuntimeEndpoint", file.container_runtime_endpoint)?;
            self.image_endpoint = endpoint("imageServiceEndpoint", file.image_service_endpoint)?;
        }
        if self.manifests.is_none() && !file.static_pod_path.is_empty() {
            // kubeadm names the directory on every node, and makes it only on some.
            let path = PathBuf::from(file.static_pod_path);
            if !path.exists() {
                std::fs::create_dir_all(&path).context("cannot make staticPodPath")?;
            }
            self.manifests = Some(path);
        }
        self.pod_logs_dir = self.pod_logs_dir.or(given(file.pod_logs_dir).map(PathBuf::from));
        if self.cluster_dns.is_empty() {
            self.cluster_dns = file.cluster_dns;
        }
        if self.allowed_unsafe_sysctls.is_empty() {
            self.allowed_unsafe_sysctls = file.allowed_unsafe_sysctls;
        }
        self.max_pods.get_or_insert(file.max_pods);
        self.container_log_max_size.get_or_insert(file.container_log_max_size);
        self.image_gc_threshold.get_or_insert(file.image_gc_high_threshold_percent);
        // kubeadm writes `0s` for a duration that it leaves at its default.
        let min_age = Some(file.image_minimum_gc_age.as_secs()).filter(|age| *age > 0);
        self.image_gc_min_age = self.image_gc_min_age.or(min_age);
        self.health_port = self.health_port.or(Some(file.healthz_port).filter(|port| *port != 0));
        Ok(self)
    }

    /// Whether the runtime lives in the agent's own process.
    pub fn is_embedded(&self) -> bool {
        self.process_runtime
            || (self.runtime_endpoint.is_none()
                && self.cluster.kubeconfig.is_none()
                && self.config.is_none())
    }

    /// Whether someone is watching: containers' output is shown, and no pod outlives the agent.
    pub fn is_foreground(&self) -> bool {
        self.once || self.is_embedded()
    }
}

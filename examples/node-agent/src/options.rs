//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;

use cri_api::Endpoint;

/// A small kubelet: runs Pod manifests on a CRI runtime.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "node-agent", version)]
pub struct Options {
    /// A manifest file, or a folder of them, to run and watch
    #[arg(long, value_name = "PATH")]
    pub manifests: Option<PathBuf>,

    /// The runtime's socket [default: with --kubeconfig, the one that crictl would use; else as --process-runtime]
    #[arg(long, value_name = "SOCK")]
    pub runtime_endpoint: Option<Endpoint>,

    /// Run containers as plain processes of this user, with no isolation, even in a cluster
    #[arg(long, conflicts_with = "runtime_endpoint")]
    pub process_runtime: bool,

    /// The image service's socket [default: the runtime's]
    #[arg(long, value_name = "SOCK", requires = "runtime_endpoint")]
    pub image_endpoint: Option<Endpoint>,

    /// Run each pod to its end with no restarts, clean up, and exit 0 if all succeeded
    #[arg(long, requires = "manifests")]
    pub once: bool,

    /// The node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,

    /// The node's address [default: that of the default route, or loopback with no endpoint]
    #[arg(long, value_name = "IP")]
    pub node_ip: Option<IpAddr>,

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

    /// The most pods that run at once
    #[arg(long, value_name = "COUNT", default_value_t = 250)]
    pub max_pods: usize,

    /// The size at which a container's log is rotated
    #[arg(long, value_name = "BYTES", default_value_t = 10 << 20)]
    pub container_log_max_size: u64,

    /// The use of the images' disk from which unused images are removed; 100 keeps them all
    #[arg(long, value_name = "PERCENT", default_value_t = 85)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    pub image_gc_threshold: u8,

    /// How long an image is kept after a pod last asked for it, however full the disk
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    pub image_gc_min_age: u64,

    /// Serve /healthz, /readyz and /metrics on this port of 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    pub health_port: Option<u16>,

    /// How to join a cluster.
    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: crate::cluster::Options,
}

impl Options {
    /// Whether the runtime lives in the agent's own process.
    pub fn is_embedded(&self) -> bool {
        self.process_runtime
            || (self.runtime_endpoint.is_none() && self.cluster.kubeconfig.is_none())
    }

    /// Whether someone is watching: containers' output is shown, and no pod outlives the agent.
    pub fn is_foreground(&self) -> bool {
        self.once || self.is_embedded()
    }
}

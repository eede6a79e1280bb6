//! Makes a [`PodRuntime`](crate::PodRuntime) a node of a Kubernetes cluster.
//!
//! [`Cluster::join`] adds the API server as a source of pods and of the objects that they refer to,
//! and reports back the pods' statuses and Events, the Node, its lease and its CSINode. It obtains
//! and rotates the node's certificates in the kubelet's files.
//!
//! Running pods do not depend on any of this. Each part is a background task that retries by
//! itself, and an agent that starts during an outage of the API server runs its pods from local
//! copies.
//!
//! ```no_run
//! use pod_runtime::cluster::{Cluster, ClusterConfig};
//! use pod_runtime::{BoxError, PodRuntime, StateDir};
//!
//! # async fn run() -> Result<(), BoxError> {
//! let mut config = ClusterConfig::new("/etc/kubernetes/kubelet.conf");
//! config.agent_name = "my-agent".into();
//!
//! let client = cri_client::Client::discover().await?;
//! let runtime = PodRuntime::builder(client, StateDir::open("/var/lib/my-agent")?)
//!     .manager(config.node_affinity.clone())
//!     .build()
//!     .await?;
//! let (runtime, _cluster) = Cluster::join(runtime, config).await?;
//! runtime.run(tokio::signal::ctrl_c()).await;
//! # Ok(())
//! # }
//! ```
//!
//! With the feature `metrics`, requests are counted in `node_agent_api_requests_total`.

mod config;

// Talking to the API server.
mod api;
mod credentials;
mod list_watch;
#[cfg(test)]
mod scripted;
mod transport;

// The objects that pods refer to.
mod checkpoint;
mod objects;
mod services;
mod storage;
mod ttl_cache;
mod watch_cache;

// The Node.
mod csi_node;
mod node;
mod node_cache;
mod node_patch;
mod serving;

// The pods.
mod events;
mod mirror_pods;
mod pod_status;
mod pod_store;
mod pod_watch;

mod join;

pub use config::{ClusterConfig, ServingConfig};
pub use join::{Cluster, ClusterPod, TlsConnection};

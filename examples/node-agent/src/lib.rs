//! A small kubelet: `pod-runtime` with flags, two sources of pods, and the node's HTTP servers.

mod agent;
mod cluster;
pub mod console;
mod kubelet_config;
mod manifests;
mod metrics;
mod monitor;
mod node_api;
mod options;
mod root;
mod serve;
mod systemd;

pub use agent::{Agent, run};
pub use cluster::VERSION;
pub use options::Options;
pub use root::Root;

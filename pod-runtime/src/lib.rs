#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

// Each module uses only those that are declared above it.

#[cfg(any(feature = "csi", feature = "devices"))]
#[cfg_attr(not(feature = "devices"), allow(dead_code))]
mod grpc;
mod util;

mod error;
mod kubelet;
mod node_address;
mod reason;
mod stored;

pub mod spec;

mod cgroup;
mod event;
mod host;
mod node_status;
mod sink;
mod source;
mod volume_usage;

mod context;
mod desired;
mod downward;
mod environment;
mod logs;

mod observe;

mod plan;

mod config;
pub mod status;

mod images;
mod record;
mod start_journal;
mod status_files;

#[cfg(feature = "csi")]
mod plugin_watcher;
mod pods;
pub mod static_pods;

pub mod manager;
mod probes;
#[cfg(all(feature = "stats", target_os = "linux"))]
pub mod stats;
pub mod volume;

mod admit;
mod observer;

mod act;
mod tasks;

mod handler;

mod builder;

#[cfg(feature = "cluster")]
pub mod cluster;

pub use builder::{Builder, PodRuntime, Stopped};
pub use context::PodContext;
pub use desired::DesiredPod;
pub use error::{BoxError, Error};
pub use event::PodEvent;
pub use handler::{PodHandler, WorkerState};
pub use host::{Capacity, Host, OWNER_LABEL};
pub use images::CredentialProvider;
pub use node_status::NodeStatus;
pub use pods::{Pods, Startup};
pub use reason::{Failure, Reason};
pub use sink::StatusSink;
pub use source::{NoObjects, ObjectSource};
pub use stored::StateDir;
pub use {cri_api, cri_api::async_trait, cri_client, k8s_openapi, pleg, syncloop_core};

#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod blocking;
mod builder;
mod call;
mod calls;
mod client;
mod crictl_config;
mod deadline;
mod discovery;
mod drain;
pub mod events;
pub mod grpc;
mod helpers;
mod host;
pub mod layer;
pub mod list;
pub mod logs;
pub mod rates;
mod redact;
mod socket;
#[cfg(feature = "streaming")]
pub mod streaming;
mod telemetry;
mod transport;
mod types;

pub use builder::Builder;
pub use client::Client;
pub use cri_api::{
    self, ContainerId, Endpoint, Error, ErrorKind, ImageId, Metadata, PodUid, Result, SandboxId, v1,
};
pub use discovery::Discovery;
pub use helpers::pull::{Pull, PullPolicy};
pub use helpers::run::{Run, Started};
pub use types::{
    Container, ContainerStatus, Image, PodIdentity, RuntimeStatus, Sandbox, SandboxStatus,
};

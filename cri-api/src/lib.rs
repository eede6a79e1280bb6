#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod brief;
mod context;
mod endpoint;
mod error;
mod escape;
#[rustfmt::skip]
mod generated;
#[cfg(feature = "tonic")]
pub mod grpc;
mod id;
pub mod log;
mod message;
mod metadata;
pub mod rpc;
mod runtime;
pub mod time;
pub mod v1;
mod well_known;
mod wire;

pub use async_trait::async_trait;
pub use brief::{ContainerBrief, SandboxBrief};
pub use context::{Context, Peer};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use escape::escape_controls;
pub use generated::service::{ImageService, RuntimeService};
pub use id::{ContainerId, ImageId, PodUid, SandboxId};
pub use message::Message;
pub use metadata::Metadata;
pub use rpc::reply::ResponseStream;
pub use runtime::Runtime;
pub use well_known::{annotations, conditions, labels, reasons};

#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

pub mod backend;
mod boot;
#[cfg(feature = "cgroup")]
pub mod cgroup;
#[cfg(feature = "cni")]
pub mod cni;
#[cfg(feature = "contract")]
pub mod contract;
#[cfg(feature = "fake")]
pub mod fake;
#[cfg(feature = "image-ref")]
pub mod image_ref;
pub mod log;
#[cfg(feature = "logging")]
pub mod logging;
#[cfg(feature = "cni")]
pub mod netns;
#[cfg(all(feature = "oci", target_os = "linux"))]
pub mod oci;
#[cfg(feature = "cni")]
pub mod pod_files;
pub mod server;
pub mod shim;
#[cfg(feature = "streaming")]
pub mod streaming;
mod util;

pub use backend::Backend;
pub use cri_api;
#[cfg(feature = "images")]
pub use cri_images;
pub use server::Server;
pub use shim::Shim;

//! Everything a Kubernetes CRI runtime needs except its backend.

pub mod backend;
#[cfg(feature = "cgroup")]
pub mod cgroup;
#[cfg(feature = "cni")]
pub mod cni;
#[cfg(feature = "fake")]
pub mod fake;
#[cfg(feature = "image-ref")]
pub mod image_ref;
pub mod log;
#[cfg(feature = "cni")]
pub mod netns;
#[cfg(feature = "cni")]
pub mod pod_files;
pub mod server;
pub mod shim;
#[cfg(feature = "streaming")]
pub mod streaming;
#[cfg(feature = "cni")]
mod unblock;

pub use backend::Backend;
pub use server::Server;
pub use shim::Shim;

//! Everything a Kubernetes CRI runtime needs except its backend.

pub mod backend;
#[cfg(feature = "fake")]
pub mod fake;
#[cfg(feature = "image-ref")]
pub mod image_ref;
pub mod log;
pub mod server;
pub mod shim;
#[cfg(feature = "streaming")]
pub mod streaming;

pub use backend::Backend;
pub use server::Server;
pub use shim::Shim;

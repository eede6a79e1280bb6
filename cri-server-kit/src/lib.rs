//! Everything a Kubernetes CRI runtime needs except its backend.

pub mod backend;
#[cfg(feature = "fake")]
pub mod fake;
pub mod log;
pub mod shim;

pub use backend::Backend;
pub use shim::Shim;

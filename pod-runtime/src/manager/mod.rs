//! The seam for what shares the node out among pods, and the built-in managers.

#[cfg(feature = "devices")]
mod devices;
mod fit;
mod qos;
mod seam;
mod user_namespaces;

#[cfg(feature = "devices")]
pub use devices::DeviceManager;
pub(crate) use fit::Fit;
pub(crate) use qos::Qos;
pub use seam::{Candidate, ResourceManager, Running, Verdict};
pub(crate) use user_namespaces::UserNamespaces;

//! The smallest real CRI runtime: its containers are processes on the host, with no isolation.
//!
//! Its only image is [`IMAGE`], so that a manifest meant for a container never runs unconfined.
//! `docs/writing-a-shim.md` walks through the backend.

mod backend;

use std::path::PathBuf;

use cri_server_kit::Shim;

pub use backend::ProcessBackend;

/// The name that `Version` reports.
pub const RUNTIME_NAME: &str = "process-shim";

/// The only image: the host's own files.
pub const IMAGE: &str = "host";

/// Opens the runtime, with its records in `root`.
///
/// # Errors
///
/// If `root` cannot be used, or another shim is using it.
pub async fn open(root: impl Into<PathBuf>) -> cri_api::Result<Shim<ProcessBackend>> {
    Shim::open(ProcessBackend, root).await
}

//! The smallest real CRI runtime: its containers are processes on the host, with no isolation.
//!
//! Its only image is [`IMAGE`], so that a manifest meant for a container never runs unconfined.
//! `docs/runtimes/backend.md` walks through the backend.

mod backend;

use std::path::PathBuf;

use cri_server_kit::Shim;

pub use backend::{IMAGE, ProcessBackend, RUNTIME_NAME};

/// Opens the runtime, with its records in `root`.
///
/// # Errors
///
/// If `root` cannot be used, or another shim is using it.
pub async fn open(root: impl Into<PathBuf>) -> cri_api::Result<Shim<ProcessBackend>> {
    Shim::open(ProcessBackend, root).await
}

//! One typed method for each RPC. The filtered lists are in [`crate::list`].

mod containers;
mod images;
mod runtime;
mod sandboxes;

use std::path::Path;

use cri_api::rpc::Rpc;
use cri_api::{Error, Result};

use crate::client::Client;

/// Treats `NotFound` from a stop or a removal as success. Most runtimes succeed if the object is
/// gone, but cri-dockerd does not.
fn done_or_gone<T>(result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

pub(crate) fn path_text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::invalid_argument(format!("CRI cannot carry the path {path:?}: it is not UTF-8"))
    })
}

impl Client {
    /// Runs the checks on a reply, and names its RPC and endpoint if one fails.
    pub(crate) fn check<T>(&self, rpc: Rpc, checks: impl FnOnce() -> Result<T>) -> Result<T> {
        checks().map_err(|error| self.annotate(rpc, error))
    }
}

//! One typed method for each RPC. The filtered lists are in [`crate::list`].

mod containers;
mod images;
mod runtime;
mod sandboxes;

use cri_api::Result;
use cri_api::rpc::Rpc;

pub(crate) use self::containers::path_text;
use crate::Client;

/// For a stop or a removal. Most runtimes succeed if the object is gone, but cri-dockerd says `NotFound`.
fn done_or_gone<T>(result: Result<T>) -> Result<()> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

impl Client {
    /// Runs the checks on a reply, and names its RPC and endpoint if one fails.
    pub(crate) fn check<T>(&self, rpc: Rpc, checks: impl FnOnce() -> Result<T>) -> Result<T> {
        checks().map_err(|error| self.locate(rpc, error))
    }
}

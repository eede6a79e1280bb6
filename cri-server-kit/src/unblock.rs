//! Keeps file work off the executor.

use cri_api::{Error, ErrorKind, Result};

/// Runs `work` on the blocking pool.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| {
        Error::caused_by(ErrorKind::Internal, "a blocking task ended early", error)
    })?
}

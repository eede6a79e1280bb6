//! Locks and blocking work, as every part of the kit handles them.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks, and ignores poisoning: no critical section in the kit can leave its data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on tokio's blocking pool. It runs to its end even if the caller is dropped. A panic
/// becomes an error.
pub(crate) async fn unblock_io<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// As [`unblock_io`], for work that fails with a CRI error.
#[cfg(any(feature = "cni", all(feature = "oci", target_os = "linux")))]
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> cri_api::Result<T> + Send + 'static,
) -> cri_api::Result<T> {
    use cri_api::{Error, ErrorKind};

    tokio::task::spawn_blocking(work).await.map_err(|error| {
        Error::caused_by(ErrorKind::Internal, "a blocking task ended early", error)
    })?
}

//! Locks, blocking work and missing files, as every example handles them.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cri_server_kit::cri_api::{Error, ErrorKind, Result};

/// Locks, and ignores poisoning, so that a panic in one task does not spread to the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on tokio's blocking pool. It runs to its end even if the caller is dropped.
///
/// # Errors
///
/// That of `work`, or `Internal` if it panics.
pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        Error::caused_by(ErrorKind::Internal, "cannot finish a blocking task", error)
    })?
}

/// Turns "no such file" into `None`.
///
/// # Errors
///
/// Any other error in `result`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

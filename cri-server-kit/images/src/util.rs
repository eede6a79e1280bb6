//! Locks, blocking work and file errors, as every part of the store handles them.

use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cri_api::{Error, ErrorKind, Result};
use tokio::task::JoinHandle;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` to its end, even if the caller is dropped.
pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    join(tokio::task::spawn_blocking(work)).await
}

pub async fn join<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(|error| Error::internal(format!("the image store failed: {error}")))?
}

pub fn io_error(what: String, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::DataLoss,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::ResourceExhausted,
        _ => ErrorKind::Internal,
    };
    Error::caused_by(kind, what, error)
}

pub fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| io_error(format!("cannot {verb} {}", path.display()), error)
}

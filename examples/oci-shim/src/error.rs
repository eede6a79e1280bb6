//! Errors that say what was being done.

use std::fmt::Display;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use cri_api::{Error, ErrorKind, Result};
use futures::FutureExt;

pub trait Cannot<T> {
    /// Gives "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T>;

    /// Gives "cannot `verb` `path`: cause".
    fn cannot_at(self, verb: &str, path: &Path) -> Result<T>
    where
        Self: Sized,
    {
        self.cannot(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Cannot<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| {
            Error::caused_by(ErrorKind::Internal, format!("cannot {action}"), cause.into())
        })
    }
}

/// Turns a panic in `work` into an error. The panic hook has logged it.
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Error::internal("a task panicked")))
}

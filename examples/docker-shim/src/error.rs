//! Docker's errors, as CRI errors.

use bollard::errors::Error as DockerError;
use cri_api::{Error, ErrorKind, Result};

/// Gives Docker's errors their CRI codes.
pub trait OrFail<T> {
    fn or_fail(self, what: &str) -> Result<T>;
}

impl<T> OrFail<T> for Result<T, DockerError> {
    fn or_fail(self, what: &str) -> Result<T> {
        self.map_err(|error| match error {
            DockerError::DockerResponseServerError { status_code, message } => {
                let kind = match status_code {
                    400 => ErrorKind::InvalidArgument,
                    401 | 403 => ErrorKind::PermissionDenied,
                    404 => ErrorKind::NotFound,
                    409 => ErrorKind::FailedPrecondition,
                    503 => ErrorKind::Unavailable,
                    _ => ErrorKind::Unknown,
                };
                Error::new(kind, format!("{what}: {message}"))
            }
            DockerError::DockerStreamError { error } => {
                Error::new(ErrorKind::Unknown, format!("{what}: {error}"))
            }
            DockerError::RequestTimeoutError
            | DockerError::IOError { .. }
            | DockerError::HyperResponseError { .. }
            | DockerError::HyperLegacyError { .. } => {
                Error::caused_by(ErrorKind::Unavailable, format!("{what}: Docker is down"), error)
            }
            _ => Error::caused_by(ErrorKind::Internal, what, error),
        })
    }
}

/// Turns `NotFound` into `None`.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Turns any error into `Unavailable`, so that the kit retries the wait or adoption. After another
/// kind it would give the container up as lost.
pub fn retryable(error: Error) -> Error {
    Error::unavailable(error.message())
}

pub fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid_argument(format!("Docker does not support {what}"))
}

//! Errors that several parts of the shim give or expect.

use cri_api::{Error, Result};

pub(super) fn shutting_down() -> Error {
    Error::unavailable("the runtime is shutting down")
}

/// Treats `NotFound` as success, for stops, kills and removals.
pub(super) fn ok_if_gone(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

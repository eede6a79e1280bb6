//! The time that the engine is given.

use std::time::Instant;

/// Reads tokio's clock, so that tests can pause it.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

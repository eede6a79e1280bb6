//! Jobs that take several calls.

mod process;
pub(crate) mod pull;
pub(crate) mod run;
pub(crate) mod wait;

//! What the generated messages and enums are built on.

pub(crate) mod debug;
pub(crate) mod field;
#[cfg(feature = "serde")]
pub(crate) mod json;
mod macros;
mod unknown;

pub(crate) use macros::{enumeration, message};
pub(crate) use unknown::UnknownFields;

//! The messages and enums of `runtime.v1`, as of Kubernetes 1.37.
//!
//! Make a message with `new()` and its `with_*` setters, and read its public fields. A field that
//! holds a message is an `Option`; the method of the same name gives an empty message in place of
//! `None`, so that `config.linux().resources().cpu_shares` needs no unwrapping. Where absence
//! matters, read the field: the `state` of an empty status is the zero value, ready or created.
//!
//! `Debug` leaves out unset fields. It hides credentials, environment values, command output,
//! streaming URLs, verbose `info` and kubectl's last-applied annotation.

mod convert;
mod signal;

pub use crate::generated::types::*;

/// An enum number that this version of the crate has no name for.
///
/// A later version may turn the same number into a named variant. To act on one today, compare the
/// enum's `number()`, which stays the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnrecognizedValue(pub(crate) i32);

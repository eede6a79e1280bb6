//! Probes and lifecycle hooks.

mod check;
mod http;
mod prober;

pub(crate) use check::Target;
pub(crate) use prober::{ProbeKey, Probes};

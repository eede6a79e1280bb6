//! Probes and lifecycle hooks.

mod check;
mod connection;
mod grpc;
mod http;
mod http1;
mod prober;
#[cfg(test)]
mod tests;
mod url;

pub(crate) use check::Target;
pub(crate) use prober::{ProbeKey, Probes};

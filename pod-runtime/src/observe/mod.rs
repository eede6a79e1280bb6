//! What the runtime holds of a pod, as plain data.

mod inspector;
mod observed;
mod translate;

pub(crate) use inspector::Inspector;
#[cfg(test)]
pub(crate) use observed::{Enforced, scene};
pub(crate) use observed::{Instance, Observed, Sandbox};
pub(crate) use translate::{inherit_probe_results, remembered, translate, vanished};

//! Decides which pods may run on this node.

mod allocated;
mod decide;
mod ledger;
mod support;

pub(crate) use allocated::last_allocated;
pub(crate) use ledger::{Admission, Ledger};
pub(crate) use support::Support;

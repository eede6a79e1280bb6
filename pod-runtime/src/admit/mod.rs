//! Decides which pods may run on this node.

mod decide;
mod ledger;
mod support;

pub(crate) use ledger::{Admission, Ledger};
pub(crate) use support::Support;

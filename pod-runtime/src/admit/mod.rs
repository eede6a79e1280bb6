//! Decides which pods may run on this node.

mod decide;
mod granted;
mod ledger;
mod support;

pub(crate) use granted::last_granted;
pub(crate) use ledger::{Admission, Ledger};
pub(crate) use support::Support;

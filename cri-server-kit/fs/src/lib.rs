#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod copy;
mod lock;
mod remove;
mod replace;
mod traverse;
mod usage;
#[cfg(target_os = "linux")]
mod walk;

#[cfg(target_os = "linux")]
pub use copy::copy_tree;
pub use lock::try_lock_for;
pub use remove::remove_all;
pub use replace::Replace;
pub use usage::{Usage, usage};
#[cfg(target_os = "linux")]
pub use walk::{Entry, walk};

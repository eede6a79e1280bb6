#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod copy;
mod remove;
mod traverse;
mod usage;
#[cfg(target_os = "linux")]
mod walk;

#[cfg(target_os = "linux")]
pub use copy::copy_tree;
pub use remove::remove_all;
pub use usage::{Usage, usage};
#[cfg(target_os = "linux")]
pub use walk::{Entry, walk};

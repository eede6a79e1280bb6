#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod remove;
mod traverse;
mod usage;
#[cfg(target_os = "linux")]
mod walk;

pub use remove::remove_all;
pub use usage::{Usage, usage};
#[cfg(target_os = "linux")]
pub use walk::{Entry, walk};

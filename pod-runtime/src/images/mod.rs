//! Pulling images, and removing unused ones.

mod credentials;
pub(crate) mod gc;
mod puller;

pub(crate) use puller::{Images, Request};

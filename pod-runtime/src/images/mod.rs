//! Pulling images, and removing unused ones.

pub(crate) mod gc;
mod puller;

pub(crate) use puller::{Images, Request};

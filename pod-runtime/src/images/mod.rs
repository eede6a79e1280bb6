//! Pulling images, and removing unused ones.

pub(crate) mod gc;
mod provider;
mod puller;

pub use provider::CredentialProvider;
pub(crate) use puller::{Images, Request};

// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

#![allow(deprecated, clippy::doc_markdown, clippy::large_enum_variant)]

use std::collections::BTreeMap;

use self::types::*;
use crate::wire::{UnknownFields, enumeration, message};

mod common;
mod resources;
mod security;
mod windows;
mod sandbox;
mod signal;
mod container;
mod checkpoint;
mod exec;
mod stats;
mod image;
mod metrics;
mod runtime;
mod status;
pub(crate) mod rpc;
pub(crate) mod service;

pub(crate) mod types {
    pub use super::common::*;
    pub use super::resources::*;
    pub use super::security::*;
    pub use super::windows::*;
    pub use super::sandbox::*;
    pub use super::signal::*;
    pub use super::container::*;
    pub use super::checkpoint::*;
    pub use super::exec::*;
    pub use super::stats::*;
    pub use super::image::*;
    pub use super::metrics::*;
    pub use super::runtime::*;
    pub use super::status::*;
}

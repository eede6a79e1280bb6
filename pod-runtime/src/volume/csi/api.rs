//! The code that `build.rs` generates.

#![allow(clippy::all, dead_code, missing_debug_implementations, unnameable_types)]

tonic::include_proto!("csi.v1");

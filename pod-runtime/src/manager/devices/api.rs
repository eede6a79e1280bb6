//! The code that `build.rs` generates.

#![allow(clippy::all, dead_code, missing_debug_implementations, unnameable_types)]

pub(super) mod device_plugin {
    tonic::include_proto!("v1beta1");
}

pub(super) mod pod_resources {
    tonic::include_proto!("v1");
}

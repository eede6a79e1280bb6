//! Tests of the public API.

#[cfg(feature = "tonic")]
mod grpc;
#[cfg(feature = "serde")]
mod json;
mod log;
mod messages;
mod services;
mod values;

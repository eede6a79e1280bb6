//! The client against scripted servers, log files and the kit's fake runtime.

mod bad_replies;
mod connecting;
mod deadlines;
mod events;
mod following;
mod grpc;
mod helpers;
#[cfg(feature = "serde")]
mod json;
mod layers;
mod lists;
mod log_set;
mod logs;
mod resuming;
mod runtimes;
mod support;
mod threads;

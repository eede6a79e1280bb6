//! The client against scripted servers, log files and the kit's fake runtime.

mod bad_replies;
mod connecting;
mod deadlines;
mod events;
mod following;
mod grpc;
mod helpers;
mod layers;
mod lists;
mod logs;
mod runtimes;
mod support;

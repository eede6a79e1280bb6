//! Tests of the public API.

mod server;

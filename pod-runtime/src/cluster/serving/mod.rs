//! TLS for the node's own HTTPS server, which the API server calls for logs and exec.

pub(super) mod rotation;
pub(super) mod tls;
mod verifier;

//! Generates the Rust half of cri-api from its schema.

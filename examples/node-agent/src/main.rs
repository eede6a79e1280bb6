//! A small kubelet composed from the SDK.

fn main() {}

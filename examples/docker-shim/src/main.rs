//! CRI on the Docker Engine API.

fn main() {}

//! Several CRI runtimes behind one socket.

fn main() {}

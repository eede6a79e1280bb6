//! A full CRI runtime on runc or crun.

fn main() {}

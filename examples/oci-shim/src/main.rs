//! A full CRI runtime on runc or crun.

#[allow(dead_code, unused_imports)]
mod image;

fn main() {}

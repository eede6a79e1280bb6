//! The program in `docs/runtimes/README.md`.

include!(concat!(env!("OUT_DIR"), "/runtimes.rs"));

//! The program in `docs/tools/README.md`.

include!(concat!(env!("OUT_DIR"), "/tools.rs"));

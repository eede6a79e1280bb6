//! The program in `docs/agents/README.md`.

include!(concat!(env!("OUT_DIR"), "/agents.rs"));

//! The agent on the fake runtime, and the program on the embedded one.

mod known_faults;
mod lifecycle;
mod program;
mod rig;
mod stored;

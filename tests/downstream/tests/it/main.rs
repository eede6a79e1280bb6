//! Runs the three programs, with no root and no container runtime.

mod deaths;
mod jobs;
mod program;
mod shim;

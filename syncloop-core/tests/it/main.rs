//! The loop through its public API, on a paused clock unless threads or processes are the point.

mod bursts;
mod known_faults;
mod lifecycle;
mod managers;
#[cfg(feature = "metrics")]
mod metrics;
mod rig;
mod scheduling;
mod shutdown;
mod sources;
mod spans;
#[cfg(unix)]
mod supervise;

//! The engine as its users see it.

mod cache;
mod events;
mod faults;
mod hints;
#[cfg(feature = "serde")]
mod json;
#[cfg(feature = "metrics")]
mod metrics;
mod simulation;
mod socket;
mod subscribers;
mod support;
mod world;

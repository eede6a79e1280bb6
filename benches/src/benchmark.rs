//! What a benchmark is.

use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

/// Which implementation a trial measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Side {
    Ours,
    Peer,
}

/// One measurement, made in a process of its own.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub side: Side,
    /// Whether `oci-shim` picks its own OCI runtime, and not the runc that the peer uses.
    pub default_runtime: bool,
    pub quick: bool,
}

impl Trial {
    /// The size of some work: `full`, or `quick` when only checking that the benchmark runs.
    pub fn size<T>(self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

/// What a figure should reach.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Target {
    /// Ours divided by the peer's is no more than this.
    AtMost(f64),
    /// Ours divided by the peer's is no less than this.
    AtLeast(f64),
    /// Ours is no more than this, in the figure's unit.
    Under(f64),
    /// It is reported only.
    None,
}

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub work: &'static str,
    pub unit: &'static str,
    pub target: Target,
}

/// Some work that both we and a peer can do.
#[derive(Clone, Copy, Debug)]
pub struct Benchmark {
    /// Selects it on the command line.
    pub name: &'static str,
    pub peer: &'static str,
    /// Whether each trial needs a fresh lab, and so root.
    pub needs_lab: bool,
    pub figures: &'static [Figure],
    /// Gives one value for each figure, in order.
    pub measure: fn(Trial) -> LocalBoxFuture<'static, anyhow::Result<Vec<f64>>>,
}

/// The middle of `values`, which must not be empty.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

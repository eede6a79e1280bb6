//! The work that both the comparisons and the Criterion benchmarks measure.

pub mod dispatch;
pub mod lists;
pub mod output;

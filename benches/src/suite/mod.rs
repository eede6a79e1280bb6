//! The benchmarks. Each module's comment gives its method.

mod agent;
mod calls;
mod claim;
mod logs;
mod node_tools;
mod oci_shim;
mod pleg;
mod pulls;
mod streaming;
mod syncloop;

use crate::benchmark::Benchmark;

/// In the order of the table.
pub fn all() -> Vec<Benchmark> {
    #[rustfmt::skip]
    let groups: &[&[Benchmark]] = &[
        // The client and the kit.
        calls::BENCHMARKS,
        logs::BENCHMARKS,

        // The PLEG.
        pleg::BENCHMARKS,

        // Node tools.
        node_tools::BENCHMARKS,

        // The sync loop.
        syncloop::BENCHMARKS,

        // Streaming.
        streaming::BENCHMARKS,

        // oci-shim.
        oci_shim::BENCHMARKS,
        pulls::BENCHMARKS,

        // node-agent.
        agent::BENCHMARKS,
        claim::BENCHMARKS,
    ];
    groups.concat()
}

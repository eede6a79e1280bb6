//! The benchmarks. Each module's comment gives its method.

mod calls;
mod claim;
mod logs;
mod node;
mod node_tools;
mod pleg;
mod pulls;
mod streaming;
mod syncloop;
mod vm_shim;

pub use self::node::NAME as WHOLE_NODE;
use crate::benchmark::Benchmark;

/// In the order of the table.
pub fn all() -> Vec<Benchmark> {
    #[rustfmt::skip]
    let groups: &[&[Benchmark]] = &[
        node::BENCHMARKS,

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
        pulls::BENCHMARKS,

        // vm-shim.
        vm_shim::BENCHMARKS,

        // node-agent.
        claim::BENCHMARKS,
    ];
    groups.concat()
}

//! The benchmarks. Each module's comment gives its method.

use crate::benchmark::Benchmark;

/// In the order of the table.
pub fn all() -> Vec<Benchmark> {
    #[rustfmt::skip]
    let groups: &[&[Benchmark]] = &[
        // The client and the kit.

        // The PLEG.

        // The sync loop.

        // Streaming.

        // oci-shim.

        // node-agent.
    ];
    groups.concat()
}

//! The `node-agent` program.

use std::process::ExitCode;

use tokio::runtime::Builder;

fn main() -> ExitCode {
    // The agent waits on the runtime nearly all the time: more threads would only cost memory.
    let runtime = |_: &node_agent::Options| {
        let mut builder = Builder::new_current_thread();
        builder.max_blocking_threads(8);
        builder
    };
    examples_common::run_with(runtime, node_agent::run)
}

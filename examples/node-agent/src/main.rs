//! The `node-agent` program.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use tokio::runtime::Builder;

fn main() -> ExitCode {
    // kubeadm runs `kubelet --version`, and accepts this form alone.
    if let [program, flag] = &Vec::from_iter(std::env::args_os())[..]
        && Path::new(program).ends_with("kubelet")
        && flag == "--version"
    {
        let printed = writeln!(std::io::stdout(), "Kubernetes {}", node_agent::VERSION);
        return if printed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    // The agent waits on the runtime nearly all the time: more threads would only cost memory.
    let runtime = |_: &node_agent::Options| {
        let mut builder = Builder::new_current_thread();
        builder.max_blocking_threads(8);
        builder
    };
    examples_common::run_with(runtime, node_agent::run)
}

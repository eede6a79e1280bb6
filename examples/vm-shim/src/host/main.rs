//! A CRI runtime that runs each pod in a QEMU virtual machine of its own.

mod args;
mod backend;
mod config;
mod container;
mod link;
mod log;
mod machine;
mod network;
mod qemu;
mod share;
mod size;
mod stats;
mod streams;

use std::process::ExitCode;

use cri_server_kit::{Server, Shim};
use examples_common::Shutdown;

use self::args::Args;
use self::backend::Vms;

fn main() -> ExitCode {
    examples_common::run(serve)
}

async fn serve(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    anyhow::ensure!(rustix::process::geteuid().is_root(), "pod networks and mounts need root");
    let shim = Shim::open(Vms::open(&args).await?, &args.root).await?;
    let server = Server::new(shim.clone()).systemd().bind(args.listen).await?;
    let served = server.serve(shutdown).await;
    shim.close().await;
    Ok(served?)
}

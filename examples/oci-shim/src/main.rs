//! A full CRI runtime on runc or crun.

mod args;
mod backend;
mod bundle;
mod container;
mod error;
mod folders;
mod host;
mod keeper;
mod metrics;
mod runtime;
mod sandbox;
mod spec;
mod stats;
mod sys;
mod user;

use std::process::ExitCode;

use cri_server_kit::{Server, Shim};
use examples_common::Shutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::args::Args;
use self::backend::Oci;
use self::sandbox::namespaces;

/// Containers inherit the limit, and some programs visit every descriptor up to it.
const MAX_OPEN_FILES: u64 = 1 << 20;

fn main() -> ExitCode {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [command, dir] if command == keeper::SUBCOMMAND => keeper::main(dir.as_ref()),
        [command] if command == namespaces::SUBCOMMAND => namespaces::hold_user_namespace(),
        _ => examples_common::run(serve),
    }
}

async fn serve(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    anyhow::ensure!(rustix::process::geteuid().is_root(), "containers need root");
    // The keeper holds five descriptors for each container.
    let limit = getrlimit(Resource::Nofile);
    let current = Some(limit.maximum.map_or(MAX_OPEN_FILES, |maximum| maximum.min(MAX_OPEN_FILES)));
    setrlimit(Resource::Nofile, Rlimit { current, ..limit })?;
    // Mount points and folders in a bundle are made with the usual modes, whoever starts the shim.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));

    let shim = Shim::open(Oci::open(&args).await?, &args.root).await?;
    let server = Server::new(shim.clone()).reflection().systemd().bind(args.listen).await?;
    let served = server.serve(shutdown).await;
    shim.close().await;
    Ok(served?)
}

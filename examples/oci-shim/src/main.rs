//! A full CRI runtime on runc or crun.

mod args;
mod backend;
mod bundle;
mod cgroup_lock;
mod container;
mod dirs;
mod error;
mod handlers;
mod keeper;
mod metrics;
mod pod;
mod sandbox;
mod stats;
mod sys;

use std::process::ExitCode;

use cri_server_kit::oci::Host;
use cri_server_kit::{Server, Shim};
use examples_common::Shutdown;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::args::Args;
use self::backend::{NAME, Oci};
use self::pod::namespaces;

fn main() -> ExitCode {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [command, dir] if command == keeper::SUBCOMMAND => keeper::main(dir.as_ref()),
        [command] if command == namespaces::SUBCOMMAND => namespaces::hold_user_namespace(),
        _ => examples_common::run(serve),
    }
}

async fn serve(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    anyhow::ensure!(rustix::process::geteuid().is_root(), "containers need root");
    let mut host = Host::detect(NAME).await?;
    if let Some(driver) = args.cgroup_driver() {
        host = host.with_cgroup_driver(driver);
    }
    // The keeper holds five descriptors for each container, so it needs the hard limit. Containers
    // keep the usual soft one, which programs that call `select` rely on.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    if let Some((soft, hard)) = limit.current.zip(limit.maximum) {
        host = host.with_nofile_limit(soft, hard);
    }
    // Mount points and directories in a bundle are made with the usual modes, whoever starts the
    // shim.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));

    let shim = Shim::open(Oci::open(&args, host).await?, &args.root).await?;
    let server = Server::new(shim.clone()).reflection().systemd().bind(args.listen).await?;
    let served = server.serve(shutdown).await;
    shim.close().await;
    Ok(served?)
}

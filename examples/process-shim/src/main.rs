//! Serves the process runtime on a socket.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use cri_api::Endpoint;
use cri_server_kit::Server;
use examples_common::Shutdown;

/// A CRI runtime whose containers are host processes. Its only image is `host`.
#[derive(Parser)]
#[command(name = "process-shim", version)]
struct Args {
    /// The socket to serve on: a path or a unix:// URL.
    #[arg(long, value_name = "SOCK")]
    listen: Endpoint,
    /// The directory for records and the containers' working directories.
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
}

fn main() -> ExitCode {
    examples_common::run(serve)
}

async fn serve(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    let shim = process_shim::open(args.root).await?;
    let server = Server::new(shim.clone()).reflection().systemd().bind(args.listen).await?;
    let served = server.serve(shutdown).await;
    shim.close().await;
    Ok(served?)
}

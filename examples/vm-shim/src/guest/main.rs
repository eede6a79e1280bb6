//! The program in each of `vm-shim`'s machines: a CRI runtime for one pod, on crun.

mod backend;
mod boot;
mod netlink;
mod ports;
mod service;
mod spool;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use cri_api::rpc::Response;
use cri_server_kit::streaming::StreamingServer;
use cri_server_kit::{Server, Shim};
use examples_common::Shutdown;
use futures::StreamExt;
use futures::channel::mpsc;
use tower::util::MapResponseLayer;

use self::backend::Crun;
use self::service::GuestService;

/// The server's HTTP/2 connection window grows with this limit. It is set high so that streams
/// whose input is not being read cannot fill the window and block other calls.
const MAX_CALLS: usize = 1 << 16;

/// Serves one pod inside a virtual machine. vm-shim starts it; it is of no use elsewhere.
#[derive(Parser)]
#[command(name = "vm-guest", version)]
struct Args;

fn main() -> ExitCode {
    examples_common::run_with(|_| tokio::runtime::Builder::new_current_thread(), serve)
}

async fn serve(_: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    boot::prepare()?;
    let (streams, incoming_streams) = mpsc::unbounded();
    let streaming = StreamingServer::builder().serve_with_incoming(incoming_streams.map(Ok))?;
    let shim = Shim::builder(Crun::new().await?, "/run/vm-guest");
    let shim = shim.sync_records(false).streaming(streaming).open().await?;
    let server = Server::new(shim.clone())
        .max_concurrent_calls(MAX_CALLS)
        .layer(MapResponseLayer::new(strip_mounts_and_annotations))
        .add_service(GuestService { shim, streams });

    let (connections, incoming) = mpsc::unbounded();
    tokio::select! {
        served = server.serve_with_incoming(incoming.map(Ok), shutdown) => Ok(served?),
        failed = ports::accept(connections) => Ok(failed?),
    }
}

/// The host limits the size of replies, so a container's status omits the mounts and annotations,
/// which the host sent itself.
fn strip_mounts_and_annotations(mut response: Response) -> Response {
    if let Response::ContainerStatus(reply) = &mut response
        && let Some(status) = &mut reply.status
    {
        status.mounts.clear();
        status.annotations.clear();
    }
    response
}

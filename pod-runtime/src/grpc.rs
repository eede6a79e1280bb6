//! gRPC to and from plugins, on Unix sockets.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cri_api::{ImageService, RuntimeService};
use cri_server_kit::Server;
use hyper_util::rt::TokioIo;
use syncloop_core::Manager;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

/// A channel that connects at the first call, and again whenever the connection has broken.
pub(crate) fn connect(socket: &Path) -> Channel {
    let socket: Arc<Path> = socket.into();
    let dial = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(dial)
}

/// Gives a call to a plugin a deadline, and makes its failure one short line.
pub(crate) async fn call<T>(
    rpc: &str,
    timeout: Duration,
    reply: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> anyhow::Result<T> {
    match tokio::time::timeout(timeout, reply).await {
        Ok(Ok(reply)) => Ok(reply.into_inner()),
        Ok(Err(status)) => Err(failure(rpc, &status)),
        Err(_) => anyhow::bail!("{rpc} got no answer in {timeout:?}"),
    }
}

pub(crate) fn failure(rpc: &str, status: &tonic::Status) -> anyhow::Error {
    let message = &status.message()[..status.message().floor_char_boundary(1024)];
    anyhow::anyhow!("{rpc}: {:?}: {}", status.code(), cri_api::escape_controls(message))
}

/// A task that serves the services that `add` adds. It uses the kit's server, because many plugins
/// send the socket's path as `:authority`, which tonic's own refuses.
pub(crate) fn serve(socket: PathBuf, add: impl Fn(Server) -> Server + Send + 'static) -> Manager {
    Manager::continuous(move |stop| {
        let server = add(Server::new(NoRuntime).shutdown_grace(Duration::from_secs(1)));
        let socket = socket.clone();
        async move { server.bind(&socket).await?.serve(stop).await }
    })
}

struct NoRuntime;

impl RuntimeService for NoRuntime {}
impl ImageService for NoRuntime {}

//! Several CRI runtimes behind one socket, chosen by RuntimeClass handler.

mod audit;
mod backends;
mod images;
mod locate;
mod merge;
mod router;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;
use clap::Parser;
use cri_api::{Endpoint, Error, ErrorKind, Metadata};
use cri_server_kit::Server;
use cri_server_kit::server::{Call, Next};
use examples_common::Shutdown;
use tower::ServiceExt;
use tower::layer::layer_fn;
use tower::util::MapRequestLayer;

use crate::audit::AuditFile;
use crate::backends::{BackendFlag, Backends};
use crate::router::Router;

/// Several CRI runtimes behind one socket, chosen by RuntimeClass handler.
#[derive(Debug, Parser)]
#[command(version)]
struct Args {
    /// The socket to serve: a path or a unix:// URL
    #[arg(long, value_name = "SOCK")]
    listen: Endpoint,
    /// A runtime and the handler that selects it (repeatable); `default` takes all other pods
    #[arg(long = "backend", value_name = "HANDLER=SOCK", required = true)]
    backends: Vec<BackendFlag>,
    /// Append a line of JSON to this file for each call
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    /// Refuse every call that changes or runs something
    #[arg(long)]
    read_only: bool,
    /// Pass this gRPC metadata on to the runtimes, beside the trace context (repeatable)
    #[arg(long, value_name = "KEY")]
    forward_metadata: Vec<String>,
}

/// W3C Trace Context and Baggage, which a kubelet with tracing sends. Other metadata may hold
/// credentials that are meant for the proxy, or for just one runtime.
const TRACE_CONTEXT: [&str; 3] = ["traceparent", "tracestate", "baggage"];

fn main() -> ExitCode {
    examples_common::run(serve)
}

async fn serve(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    let router = Router::new(Backends::new(args.backends, &args.listen)?);
    let mut server = Server::new(router).health().reflection().systemd();

    // The audit layer is added first, which makes it outermost, so that it also logs the calls that
    // `--read-only` refuses.
    let audit_file = args.audit.as_deref().map(AuditFile::open).transpose()?;
    if let Some(audit) = audit_file.as_ref().map(AuditFile::audit) {
        server = server.layer(layer_fn(move |inner: Next| {
            let audit = audit.clone();
            tower::service_fn(move |call| audit.clone().record(call, inner.clone()))
        }));
    }
    if args.read_only {
        server = server.layer(layer_fn(|inner: Next| {
            tower::service_fn(move |call| only_read(call, inner.clone()))
        }));
    }
    for key in &args.forward_metadata {
        Metadata::new().with(key, "").context("--forward-metadata")?;
    }
    let keys = args.forward_metadata.into_iter().chain(TRACE_CONTEXT.map(String::from));
    let keys: Arc<[String]> = keys.collect();
    server = server.layer(MapRequestLayer::new(move |call| forward_metadata(call, &keys)));

    let outcome = server.bind(args.listen).await?.serve(shutdown).await;
    if let Some(audit_file) = audit_file {
        audit_file.close().await;
    }
    Ok(outcome?)
}

fn forward_metadata(mut call: Call, keys: &[String]) -> Call {
    let is_listed = |key: &str| keys.iter().any(|listed| listed.eq_ignore_ascii_case(key));
    let forwarded = call.context.incoming_metadata().filter(is_listed);
    call.context = call.context.with_outgoing_metadata(forwarded);
    call
}

/// Also refuses RPCs newer than our schema, since nothing says what they do.
async fn only_read(call: Call, inner: Next) -> cri_api::Result<cri_api::rpc::Response> {
    if !call.request.rpc().is_some_and(|rpc| rpc.is_read_only()) {
        let message = format!("this socket is read-only and refuses {}", call.request.name());
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    inner.oneshot(call).await
}

//! Health and Prometheus metrics.

use std::future::ready;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use http::{Method, StatusCode};
use pod_runtime::Pods;
use syncloop_core::{Component, Manager};
use tokio::net::TcpListener;

use crate::metrics::Metrics;
use crate::serve::{self, Reply, text};

/// Returns the manager that answers at `address`. `as_kubelet` makes `/healthz` answer as a
/// kubelet's.
pub(crate) async fn listen(
    address: SocketAddr,
    pods: Pods,
    metrics: Metrics,
    as_kubelet: bool,
) -> Result<Manager> {
    let port = address.port();
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on --health-port {port}"))?;
    tracing::info!("serving /healthz, /readyz and /metrics on http://{}", listener.local_addr()?);
    Ok(serve::accept(listener, move |connection| {
        let pods = pods.clone();
        let metrics = metrics.clone();
        serve::http(connection, move |request| {
            ready(match (request.method(), request.uri().path()) {
                (&Method::GET | &Method::HEAD, path) => match path {
                    "/healthz" if as_kubelet => healthz(&pods),
                    "/healthz" => verdict(&pods.workers().health(), Component::is_gating),
                    "/readyz" => verdict(&pods.workers().health(), |_| true),
                    "/metrics" => text(StatusCode::OK, metrics.render(&pods)),
                    _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"),
                },
                _ => text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n"),
            })
        })
    }))
}

/// `/healthz` as a kubelet answers it. kubeadm and other checkers expect the body `ok`.
pub(crate) fn healthz(pods: &Pods) -> Reply {
    let reply = verdict(&pods.workers().health(), Component::is_gating);
    if reply.status().is_success() { text(StatusCode::OK, "ok") } else { reply }
}

/// Lists every component, and fails if one that `counts` is unhealthy.
fn verdict(components: &[Component], counts: fn(&Component) -> bool) -> Reply {
    let is_ok = components.iter().all(|component| component.is_healthy() || !counts(component));
    let lines: String = components.iter().map(|component| format!("{component}\n")).collect();
    text(if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines)
}

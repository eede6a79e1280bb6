//! Health and Prometheus metrics, on loopback.

use std::future::ready;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use http::{Method, StatusCode};
use pod_runtime::Pods;
use syncloop_core::{Component, Manager};
use tokio::net::TcpListener;

use crate::metrics::Metrics;
use crate::serve::{self, Reply, text};

/// Listens on `127.0.0.1:port`, and returns the manager that answers there.
pub(crate) async fn listen(port: u16, pods: Pods, metrics: Metrics) -> Result<Manager> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on --health-port {port}"))?;
    tracing::info!("serving /healthz, /readyz and /metrics on http://{}", listener.local_addr()?);
    Ok(serve::accept(listener, move |connection| {
        let pods = pods.clone();
        let metrics = metrics.clone();
        serve::http(connection, move |request| {
            ready(match (request.method(), request.uri().path()) {
                (&Method::GET | &Method::HEAD, path) => match path {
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

/// Lists every component, and fails if one that `counts` is unhealthy.
fn verdict(components: &[Component], counts: fn(&Component) -> bool) -> Reply {
    let is_ok = components.iter().all(|component| component.is_healthy() || !counts(component));
    let lines: String = components.iter().map(|component| format!("{component}\n")).collect();
    text(if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines)
}

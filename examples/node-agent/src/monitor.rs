//! Health and Prometheus metrics, on loopback.

use std::convert::Infallible;
use std::future::ready;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use syncloop_core::{Component, Handler, Manager, SyncLoop};
use tokio::net::TcpListener;

use crate::serve::{self, Reply, text};

/// In seconds: from a cached read to a slow image pull.
const BUCKETS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];
/// Between the passes that fold raw samples into buckets, without which they would pile up.
const UPKEEP: Duration = Duration::from_secs(15);

/// The endpoint, bound and not yet serving.
#[derive(Debug)]
pub struct Monitor {
    listener: TcpListener,
    metrics: PrometheusHandle,
}

impl Monitor {
    /// Listens on `127.0.0.1:port` and installs the process's metrics recorder, so call it before
    /// making anything that has metrics.
    ///
    /// # Errors
    ///
    /// The port is taken, or there is a recorder already.
    pub async fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on --health-port {port}"))?;
        let metrics = PrometheusBuilder::new().set_buckets(BUCKETS)?.install_recorder()?;
        tracing::info!(
            "serving /healthz, /readyz and /metrics on http://{}",
            listener.local_addr()?
        );
        Ok(Self { listener, metrics })
    }

    /// Serves the loop's health for as long as it runs.
    pub fn attach<H: Handler>(self, sync_loop: SyncLoop<H>) -> SyncLoop<H> {
        let (handle, metrics) = (sync_loop.handle(), self.metrics.clone());
        let server = serve::accept(self.listener, move |connection| {
            let (handle, metrics) = (handle.clone(), metrics.clone());
            serve::http(connection, move |request| {
                ready(match (request.method(), request.uri().path()) {
                    (&Method::GET | &Method::HEAD, path) => match path {
                        "/healthz" => verdict(&handle.health(), Component::is_gating),
                        "/readyz" => verdict(&handle.health(), |_| true),
                        "/metrics" => text(StatusCode::OK, render(&metrics)),
                        _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"),
                    },
                    _ => text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n"),
                })
            })
        });
        let upkeep = Manager::periodic(UPKEEP, move || {
            self.metrics.run_upkeep();
            ready(Ok::<_, Infallible>(()))
        });
        sync_loop.manager("metrics", upkeep).manager("health-endpoint", server)
    }
}

fn render(metrics: &PrometheusHandle) -> String {
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    metrics::gauge!("node_agent_tasks").set(tasks as f64);
    metrics.render()
}

/// Lists every component, and fails if one that `counts` is unhealthy.
fn verdict(components: &[Component], counts: fn(&Component) -> bool) -> Reply {
    let is_ok = components.iter().all(|component| component.is_healthy() || !counts(component));
    let lines: String = components.iter().map(|component| format!("{component}\n")).collect();
    text(if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines)
}

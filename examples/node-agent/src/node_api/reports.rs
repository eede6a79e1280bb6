//! The paths that monitoring tools read.

use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderValue};
use k8s_openapi::List;
use k8s_openapi::api::core::v1::Pod;
use pod_runtime::Pods;
use pod_runtime::stats::Stats;
use serde_json::{Value, json};

use super::request::{HttpError, Query};
use crate::metrics::Metrics;
use crate::monitor;
use crate::serve::{self, Reply};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy)]
pub(super) enum Report {
    Summary,
    AgentMetrics,
    ResourceMetrics,
    CadvisorMetrics,
    Pods,
    Config,
    Health,
}

impl Report {
    pub fn at(path: &str) -> Option<Self> {
        match path.trim_end_matches('/') {
            "/stats/summary" => Some(Self::Summary),
            "/metrics" => Some(Self::AgentMetrics),
            "/metrics/resource" => Some(Self::ResourceMetrics),
            "/metrics/cadvisor" => Some(Self::CadvisorMetrics),
            "/pods" => Some(Self::Pods),
            "/configz" => Some(Self::Config),
            "/healthz" | "/healthz/ping" | "/healthz/syncloop" => Some(Self::Health),
            _ => None,
        }
    }

    /// The kubelet serves the report to a caller who may `get` any one of these subresources of the
    /// Node.
    pub fn subresources(self) -> &'static [&'static str] {
        match self {
            Self::Summary => &["stats"],
            Self::AgentMetrics | Self::ResourceMetrics | Self::CadvisorMetrics => &["metrics"],
            Self::Pods => &["pods", "proxy"],
            Self::Config => &["configz", "proxy"],
            Self::Health => &["healthz", "proxy"],
        }
    }
}

pub(crate) struct Reports {
    pods: Pods,
    stats: Stats,
    metrics: Metrics,
    configz: String,
}

impl Reports {
    pub fn new(pods: Pods, metrics: Metrics, config: Value) -> Self {
        let configz = json!({"kubeletconfig": config}).to_string();
        Self { stats: Stats::new(pods.clone()), pods, metrics, configz }
    }

    /// Each pod with its latest status, which may be newer than the API server's.
    fn pod_list(&self) -> serde_json::Result<String> {
        let pods = self.pods.list().into_iter();
        let items = pods.map(|(pod, status)| Pod { status: Some(status), ..Pod::clone(&pod) });
        serde_json::to_string(&List { items: items.collect(), metadata: Default::default() })
    }

    pub(super) async fn serve(&self, report: Report, query: &Query) -> Result<Reply, HttpError> {
        let (body, content_type) = match report {
            Report::Summary => {
                let summary = match query.flag("only_cpu_and_memory") {
                    true => self.stats.cpu_and_memory().await,
                    false => self.stats.summary().await,
                };
                let json = serde_json::to_string(&summary.map_err(failed)?);
                (json.map_err(failed)?, "application/json")
            }
            Report::Pods => (self.pod_list().map_err(failed)?, "application/json"),
            Report::Config => (self.configz.clone(), "application/json"),
            Report::Health => return Ok(monitor::healthz(&self.pods)),
            Report::AgentMetrics => {
                let volumes = self.stats.volume_metrics().await;
                (self.metrics.render(&self.pods) + &volumes, PROMETHEUS_TEXT)
            }
            Report::ResourceMetrics => {
                (self.stats.resource_metrics().await.map_err(failed)?, PROMETHEUS_TEXT)
            }
            Report::CadvisorMetrics => {
                (self.stats.cadvisor_metrics().await.map_err(failed)?, PROMETHEUS_TEXT)
            }
        };
        let mut reply = serve::text(StatusCode::OK, body);
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Ok(reply)
    }
}

fn failed(error: impl Into<anyhow::Error>) -> HttpError {
    HttpError(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
}

//! The paths that monitoring tools read.

use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderValue};
use pod_runtime::Pods;
use pod_runtime::stats::Stats;

use super::request::{Query, Refusal};
use crate::metrics::Metrics;
use crate::serve::{self, Reply};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy)]
pub(super) enum Report {
    Summary,
    AgentMetrics,
    ResourceMetrics,
    CadvisorMetrics,
}

impl Report {
    pub fn at(path: &str) -> Option<Self> {
        match path.trim_end_matches('/') {
            "/stats/summary" => Some(Self::Summary),
            "/metrics" => Some(Self::AgentMetrics),
            "/metrics/resource" => Some(Self::ResourceMetrics),
            "/metrics/cadvisor" => Some(Self::CadvisorMetrics),
            _ => None,
        }
    }

    /// The subresource of the node that the kubelet asks the right to.
    pub fn subresource(self) -> &'static str {
        if matches!(self, Self::Summary) { "stats" } else { "metrics" }
    }
}

pub(super) struct Reports {
    pods: Pods,
    stats: Stats,
    metrics: Metrics,
}

impl Reports {
    pub fn new(pods: Pods, metrics: Metrics) -> Self {
        Self { stats: Stats::new(pods.clone()), pods, metrics }
    }

    pub async fn serve(&self, report: Report, query: &Query) -> Result<Reply, Refusal> {
        let (body, content_type) = match report {
            Report::Summary => {
                let summary = match query.flag("only_cpu_and_memory") {
                    true => self.stats.cpu_and_memory().await,
                    false => self.stats.summary().await,
                };
                let json = serde_json::to_string(&summary.map_err(failed)?);
                (json.map_err(failed)?, "application/json")
            }
            Report::AgentMetrics => (self.metrics.render(&self.pods), PROMETHEUS_TEXT),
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

fn failed(error: impl Into<anyhow::Error>) -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
}

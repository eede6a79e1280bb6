//! The span and the metrics of one call. Messages are never recorded: they can hold credentials.

use cri_api::rpc::Request;
use cri_api::{Error, ErrorKind};
use tokio::time::Instant;
use tracing::Span;

/// Reports when dropped, so that a call whose future is dropped counts too.
pub(crate) struct Observation {
    span: Span,
    #[cfg(feature = "metrics")]
    rpc: &'static str,
    started: Instant,
    failure: Option<ErrorKind>,
}

impl Observation {
    pub fn begin(request: &Request, started: Instant) -> Self {
        // The name of an unrecognized RPC comes from a peer, and would give the metric's label
        // unbounded cardinality.
        let rpc = request.rpc().map_or("other", |rpc| rpc.name());
        let span = tracing::debug_span!(
            "cri_client_call",
            rpc,
            container = request.container_id(),
            sandbox = request.sandbox_id()
        );
        Self {
            span,
            #[cfg(feature = "metrics")]
            rpc,
            started,
            failure: Some(ErrorKind::Cancelled),
        }
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn end(mut self, error: Option<&Error>) {
        self.failure = error.map(Error::kind);
    }

    fn outcome(&self) -> std::borrow::Cow<'static, str> {
        self.failure.map_or("Ok".into(), |kind| format!("{kind:?}").into())
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        tracing::debug!(parent: &self.span, outcome = %self.outcome(), elapsed = ?self.started.elapsed(), "call ended");
        #[cfg(feature = "metrics")]
        {
            metrics::counter!("cri_client_calls_total", "rpc" => self.rpc, "code" => self.outcome()).increment(1);
            metrics::histogram!("cri_client_call_duration_seconds", "rpc" => self.rpc)
                .record(self.started.elapsed());
        }
    }
}

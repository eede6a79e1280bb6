//! The span, log line and metrics of each call. None of them holds any part of a request.

use cri_api::rpc::Rpc;
use cri_api::{ErrorKind, Peer, Result};
use tokio::time::Instant;
use tracing::Span;

/// Records a call when dropped, so that one cut off with its connection is counted too.
pub(super) struct CallRecord {
    rpc: Option<Rpc>,
    span: Span,
    started: Instant,
    failure: Option<ErrorKind>,
}

impl CallRecord {
    pub fn begin(rpc: Option<Rpc>, peer: Option<&Peer>) -> Self {
        #[cfg(feature = "metrics")]
        metrics::gauge!("cri_server_calls_in_flight").increment(1);
        let pid = peer.and_then(|peer| peer.pid);
        let span = tracing::info_span!("cri_server_call", rpc = label(rpc), pid);
        Self { rpc, span, started: Instant::now(), failure: Some(ErrorKind::Cancelled) }
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn end(&mut self, outcome: &Result<()>) {
        self.failure = outcome.as_ref().err().map(|error| error.kind());
        let Err(error) = outcome else { return };
        let (rpc, kind, error) = (label(self.rpc), error.kind(), error.message());
        if is_worth_a_warning(self.rpc, kind) {
            tracing::warn!(rpc, ?kind, error, "call failed");
        } else {
            tracing::debug!(rpc, ?kind, error, "call failed");
        }
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        let (rpc, elapsed) = (label(self.rpc), self.started.elapsed());
        tracing::debug!(rpc, ?elapsed, failure = ?self.failure, "call ended");
        #[cfg(feature = "metrics")]
        {
            let code: metrics::SharedString =
                self.failure.map_or("Ok".into(), |kind| format!("{kind:?}").into());
            metrics::gauge!("cri_server_calls_in_flight").decrement(1);
            metrics::counter!("cri_server_calls_total", "rpc" => rpc, "code" => code).increment(1);
            metrics::histogram!("cri_server_call_duration_seconds", "rpc" => rpc).record(elapsed);
        }
    }
}

/// A client chooses the path, so unknown ones share one label.
fn label(rpc: Option<Rpc>) -> &'static str {
    rpc.map_or("other", |rpc| rpc.name())
}

/// A healthy kubelet probes for optional RPCs and asks about things that have just gone.
fn is_worth_a_warning(rpc: Option<Rpc>, kind: ErrorKind) -> bool {
    match kind {
        ErrorKind::Cancelled | ErrorKind::Unimplemented => false,
        ErrorKind::NotFound | ErrorKind::Unavailable => rpc.is_some_and(|rpc| !rpc.is_read_only()),
        _ => true,
    }
}

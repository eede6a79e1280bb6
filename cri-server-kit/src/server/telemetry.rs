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
        let rpc = label(self.rpc);
        let kind = error.kind();
        let error = error.message();
        if is_worth_a_warning(self.rpc, kind) {
            tracing::warn!(rpc, ?kind, error, "call failed");
        } else {
            tracing::debug!(rpc, ?kind, error, "call failed");
        }
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        let rpc = label(self.rpc);
        let elapsed = self.started.elapsed();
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

/// Unknown RPCs share one label. A client chooses the path, and could otherwise create any number
/// of metric series.
fn label(rpc: Option<Rpc>) -> &'static str {
    rpc.map_or("other", |rpc| rpc.name())
}

/// False for the failures that a healthy kubelet causes: it probes for optional RPCs, and reads the
/// status of things that have just been removed.
fn is_worth_a_warning(rpc: Option<Rpc>, kind: ErrorKind) -> bool {
    match kind {
        ErrorKind::Cancelled | ErrorKind::Unimplemented => false,
        ErrorKind::NotFound | ErrorKind::Unavailable => rpc.is_some_and(|rpc| !rpc.is_read_only()),
        _ => true,
    }
}

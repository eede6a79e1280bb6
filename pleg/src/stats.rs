//! Statistics about the engine's work, and their export through `metrics`.

use std::time::Duration;

use crate::health::Health;

/// Statistics about the engine's work. Counts run from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Stats {
    /// Full relists that succeeded.
    pub relists: u64,
    /// Full relists that failed or timed out.
    pub relist_failures: u64,
    /// How long the last successful relist took, without the inspections that it caused.
    pub last_relist: Duration,
    /// The time since the last successful relist ended.
    pub since_relist: Option<Duration>,
    /// Inspections of one pod that succeeded.
    pub inspections: u64,
    /// Inspections of one pod that failed or timed out.
    pub inspection_failures: u64,
    /// Pods that are being inspected or are queued for it.
    pub backlog: usize,
    /// Messages read from the runtime's event stream.
    pub hints: u64,
    /// Events produced, whatever the number of subscribers.
    pub events: u64,
    /// For the latest event, the time from the hint or relist that showed it to its delivery.
    pub last_lag: Duration,
    /// The greatest such time.
    pub max_lag: Duration,
    /// Times that a subscriber's buffer filled up.
    pub overflows: u64,
}

impl Stats {
    pub(crate) fn record_relist(&mut self, took: Duration, succeeded: bool) {
        if succeeded {
            self.relists += 1;
            self.last_relist = took;
        } else {
            self.relist_failures += 1;
        }
        #[cfg(feature = "metrics")]
        metrics::histogram!("pleg_relist_duration_seconds", "result" => outcome(succeeded))
            .record(took);
    }

    pub(crate) fn record_inspection(&mut self, took: Duration, succeeded: bool) {
        *if succeeded { &mut self.inspections } else { &mut self.inspection_failures } += 1;
        tracing::trace!(?took, succeeded, "inspected a pod");
        #[cfg(feature = "metrics")]
        metrics::histogram!("pleg_inspection_duration_seconds", "result" => outcome(succeeded))
            .record(took);
    }

    pub(crate) fn record_hint(&mut self) {
        self.hints += 1;
        #[cfg(feature = "metrics")]
        metrics::counter!("pleg_hints_total").increment(1);
    }

    pub(crate) fn record_events(&mut self, count: usize, lag: Duration) {
        self.events += count as u64;
        self.last_lag = lag;
        self.max_lag = self.max_lag.max(lag);
        #[cfg(feature = "metrics")]
        {
            metrics::counter!("pleg_events_total").increment(count as u64);
            metrics::histogram!("pleg_event_lag_seconds").record(lag);
        }
    }

    pub(crate) fn record_overflow(&mut self) {
        self.overflows += 1;
        #[cfg(feature = "metrics")]
        metrics::counter!("pleg_overflows_total").increment(1);
    }
}

pub(crate) fn record_health(health: &Health) {
    tracing::debug!(%health, "health changed");
    #[cfg(feature = "metrics")]
    {
        metrics::gauge!("pleg_runtime_reachable").set(u8::from(health.is_healthy()));
        metrics::gauge!("pleg_stream_open").set(u8::from(health.streaming));
        metrics::gauge!("pleg_stale_pods").set(health.stale.len() as f64);
    }
}

#[cfg(feature = "metrics")]
fn outcome(succeeded: bool) -> &'static str {
    if succeeded { "ok" } else { "error" }
}

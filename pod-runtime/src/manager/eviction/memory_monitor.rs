//! Decides when memory is measured next, from the headroom and from the kernel's notifications.

use std::collections::BTreeMap;
use std::time::Duration;

use cri_server_kit::cgroup::Hierarchy;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::measure::Meter;
use super::notifier::Notifier;
use super::threshold::Signal;
use crate::pods::Pods;
use crate::util::unblock;

/// The fastest that the node's processes are assumed to allocate memory, in bytes a second.
const FILL_RATE: f64 = (2_u64 << 30) as f64;
pub(super) const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The kubelet's `evictionMonitoringPeriod`.
pub(super) const MONITORING_PERIOD: Duration = Duration::from_secs(10);
/// Registering a new threshold makes the kernel synchronise every CPU. So the old one is kept until
/// it is off by this many bytes.
const MAX_DRIFT: u64 = 8 << 20;
/// The least time between two measurements. Usage that hovers at a threshold fires the notifier
/// over and over.
const DEBOUNCE: Duration = Duration::from_millis(20);

/// How soon the headroom could be used up.
///
/// Polling is needed beside the notifier, which sees only total usage and not the working set. When
/// page cache is reclaimed for a growing process, usage stays flat and no notification comes.
fn poll_interval(headroom: u64) -> Duration {
    Duration::from_secs_f64(headroom as f64 / FILL_RATE).clamp(MIN_POLL_INTERVAL, MONITORING_PERIOD)
}

pub(super) struct MemoryMonitor {
    pods: Pods,
    /// Each with the usage at which it fires.
    notifiers: BTreeMap<Signal, (u64, Notifier)>,
    /// Whether the kernel takes usage thresholds. False on cgroup v2, and once it has refused one.
    has_usage_thresholds: bool,
}

impl MemoryMonitor {
    pub(super) async fn new(pods: Pods) -> Self {
        let stalls = unblock(|| Hierarchy::detect().is_unified().then(Notifier::on_stalls)).await;
        let has_usage_thresholds = stalls.is_none();
        let stalls = stalls.and_then(|stalls| stalls.inspect_err(log_polling_only).ok());
        let notifiers = stalls.map(|it| (Signal::MemoryAvailable, (0, it))).into_iter().collect();
        Self { pods, notifiers, has_usage_thresholds }
    }

    /// Waits until one of the headrooms may have been used up, or for `limit`.
    pub(super) async fn wait(&mut self, headrooms: &[(Signal, u64)], limit: Duration) {
        let poll_interval =
            sleep(headrooms.iter().map(|it| poll_interval(it.1)).fold(limit, Duration::min));
        let soonest = sleep(DEBOUNCE);
        for &(signal, headroom) in headrooms {
            self.update_threshold(signal, headroom).await;
        }
        soonest.await;
        let mut fired = FuturesUnordered::new();
        for (_, notifier) in self.notifiers.values() {
            fired.push(notifier.fired());
        }
        tokio::select! {
            () = poll_interval => {}
            Some(Ok(())) = fired.next() => {}
        }
    }

    async fn update_threshold(&mut self, signal: Signal, headroom: u64) {
        if !self.has_usage_thresholds {
            return;
        }
        let pods = self.pods.clone();
        let armed = self.notifiers.get(&signal).map(|(level, _)| *level);
        let moved = unblock(move || {
            let cgroup = Meter::memory_cgroup(&pods, signal)?;
            // Set just past the eviction threshold, so that the measurement which follows finds it
            // met.
            let level = cgroup.memory().ok()?.usage_bytes?.value + headroom + MAX_DRIFT;
            let has_drifted = armed.is_none_or(|armed| armed.abs_diff(level) >= MAX_DRIFT);
            has_drifted.then(|| Notifier::at_usage(&cgroup, level).map(|it| (level, it)))
        });
        match moved.await {
            Some(Ok(notifier)) => drop(self.notifiers.insert(signal, notifier)),
            Some(Err(error)) => {
                log_polling_only(&error);
                self.has_usage_thresholds = false;
            }
            None => {}
        }
    }
}

fn log_polling_only(error: &std::io::Error) {
    tracing::info!(%error, "the kernel gives no notice of low memory, so it is only polled");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_follows_the_headroom() {
        let pauses = [0, 1 << 30, u64::MAX].map(|headroom| poll_interval(headroom).as_millis());
        assert_eq!(pauses, [100, 500, 10_000]);
    }
}

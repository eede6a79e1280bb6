//! Decides when memory is looked at next.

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

/// Bytes a second that a node's processes are assumed to take at most.
const FILL_RATE: f64 = (2_u64 << 30) as f64;
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The kubelet's `evictionMonitoringPeriod`.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Moving a level makes the kernel wait for every CPU, so a small drift is left.
const DRIFT: u64 = 8 << 20;
/// Usage that hovers round a level crosses it without end.
const DEBOUNCE: Duration = Duration::from_millis(20);

/// The kernel knows nothing of working sets: where page cache gives way to a growing process, usage
/// stays flat and no level is crossed. So a look is also due when the headroom could be used up.
fn pause(headroom: u64) -> Duration {
    Duration::from_secs_f64(headroom as f64 / FILL_RATE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

pub(super) struct Alarm {
    pods: Pods,
    /// Each with the usage at which it fires.
    notifiers: BTreeMap<Signal, (u64, Notifier)>,
    /// False on v2, and once the kernel has refused one.
    takes_levels: bool,
}

impl Alarm {
    pub(super) async fn new(pods: Pods) -> Self {
        let stalls = unblock(|| Hierarchy::detect().is_unified().then(Notifier::on_stalls)).await;
        let takes_levels = stalls.is_none();
        let stalls = stalls.and_then(|stalls| stalls.inspect_err(do_without).ok());
        let notifiers = stalls.map(|it| (Signal::MemoryAvailable, (0, it))).into_iter().collect();
        Self { pods, notifiers, takes_levels }
    }

    /// Waits until one of the headrooms may have been used up, or for `limit`.
    pub(super) async fn wait(&mut self, headrooms: &[(Signal, u64)], limit: Duration) {
        let pause = sleep(headrooms.iter().map(|it| pause(it.1)).fold(limit, Duration::min));
        let soonest = sleep(DEBOUNCE);
        for &(signal, headroom) in headrooms {
            self.move_level(signal, headroom).await;
        }
        soonest.await;
        let mut fired = FuturesUnordered::new();
        for (_, notifier) in self.notifiers.values() {
            fired.push(notifier.fired());
        }
        tokio::select! {
            () = pause => {}
            Some(Ok(())) = fired.next() => {}
        }
    }

    async fn move_level(&mut self, signal: Signal, headroom: u64) {
        if !self.takes_levels {
            return;
        }
        let pods = self.pods.clone();
        let armed = self.notifiers.get(&signal).map(|(level, _)| *level);
        let moved = unblock(move || {
            let cgroup = Meter::memory_cgroup(&pods, signal)?;
            // Just past the threshold, so that the look which follows finds it met.
            let level = cgroup.memory().ok()?.usage_bytes?.value + headroom + DRIFT;
            let has_drifted = armed.is_none_or(|armed| armed.abs_diff(level) >= DRIFT);
            has_drifted.then(|| Notifier::at_usage(&cgroup, level).map(|it| (level, it)))
        });
        match moved.await {
            Some(Ok(notifier)) => drop(self.notifiers.insert(signal, notifier)),
            Some(Err(error)) => {
                do_without(&error);
                self.takes_levels = false;
            }
            None => {}
        }
    }
}

fn do_without(error: &std::io::Error) {
    tracing::info!(%error, "the kernel gives no notice of low memory, so it is only polled");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_follows_the_headroom() {
        let pauses = [0, 1 << 30, u64::MAX].map(|headroom| pause(headroom).as_millis());
        assert_eq!(pauses, [100, 500, 10_000]);
    }
}

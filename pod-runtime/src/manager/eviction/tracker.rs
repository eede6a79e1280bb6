//! From readings over time to pressure conditions and the threshold to act on. Nothing here does
//! I/O or reads a clock.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::threshold::{Pressure, Signal, Threshold};

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub available: u64,
    pub capacity: u64,
}

/// A signal that cannot be read is absent, and meets no threshold.
pub(super) type Readings = BTreeMap<Signal, Reading>;

/// A threshold that has been met for its grace period.
#[derive(Clone, Copy, Debug)]
pub(super) struct Breach {
    pub threshold: Threshold,
    pub available: u64,
    /// What must be available for evictions to end: the threshold plus its minimum reclaim.
    pub goal: u64,
}

pub(super) struct Tracker {
    entries: Vec<Entry>,
    transition_period: Duration,
    last_met: BTreeMap<Pressure, Instant>,
    last_observed: Option<Instant>,
}

struct Entry {
    threshold: Threshold,
    met_since: Option<Instant>,
    is_breached: bool,
}

impl Tracker {
    pub(super) fn new(
        thresholds: impl Iterator<Item = Threshold>,
        transition_period: Duration,
    ) -> Self {
        let entry = |threshold| Entry { threshold, met_since: None, is_breached: false };
        Self {
            entries: thresholds.map(entry).collect(),
            transition_period,
            last_met: BTreeMap::new(),
            last_observed: None,
        }
    }

    /// Returns the most urgent breach: hard before soft, and then in the order of the signals.
    pub(super) fn observe(&mut self, now: Instant, readings: &Readings) -> Option<Breach> {
        self.last_observed = Some(now);
        let mut breaches = Vec::new();
        for entry in &mut self.entries {
            let threshold = entry.threshold;
            let met = readings.get(&threshold.signal).and_then(|reading| {
                let level = threshold.amount.of(reading.capacity);
                let extra = threshold.minimum_reclaim.map_or(0, |it| it.of(reading.capacity));
                let goal = level.saturating_add(extra);
                let is_met = reading.available < if entry.is_breached { goal } else { level };
                is_met.then_some(Breach { threshold, available: reading.available, goal })
            });
            entry.met_since = met.map(|_| entry.met_since.unwrap_or(now));
            let grace = threshold.grace_period.unwrap_or_default();
            entry.is_breached = entry.met_since.is_some_and(|since| now - since >= grace);
            if met.is_some() {
                self.last_met.insert(threshold.signal.pressure(), now);
            }
            breaches.extend(met.filter(|_| entry.is_breached));
        }
        breaches.into_iter().min_by_key(|it| (!it.threshold.is_hard(), it.threshold.signal))
    }

    /// Whether the condition holds. It stays for the transition period after its threshold was last
    /// met, so that it does not flap.
    pub(super) fn has(&self, pressure: Pressure) -> bool {
        let times = self.last_met.get(&pressure).zip(self.last_observed);
        times.is_some_and(|(met, now)| *met == now || now - *met < self.transition_period)
    }

    /// How much more of the signal can be used before another threshold is met.
    pub(super) fn headroom(&self, signal: Signal, readings: &Readings) -> Option<u64> {
        let reading = readings.get(&signal)?;
        let unmet = self
            .entries
            .iter()
            .filter(|it| it.threshold.signal == signal && it.met_since.is_none());
        unmet
            .map(|it| reading.available.saturating_sub(it.threshold.amount.of(reading.capacity)))
            .min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grace_minimum_reclaim_and_the_transition_period() {
        let signal = Signal::MemoryAvailable;
        let amount = |text: &str| text.parse().unwrap();
        let thresholds = [
            Threshold::soft(signal, amount("30%"), Duration::from_secs(20)),
            Threshold {
                minimum_reclaim: Some(amount("5")),
                ..Threshold::hard(signal, amount("10"))
            },
        ];
        let mut tracker = Tracker::new(thresholds.into_iter(), Duration::from_secs(30));
        let start = Instant::now();
        for (second, available, pressure, action, headroom) in [
            (0, Some(30), false, "", Some(0)),
            (10, Some(29), true, "", Some(19)),
            (20, Some(50), true, "", Some(20)),
            (30, Some(12), true, "", Some(2)),
            (50, Some(12), true, "soft", Some(2)),
            (60, Some(9), true, "hard", None),
            (70, Some(14), true, "hard", None),
            (80, Some(15), true, "soft", Some(5)),
            (90, None, true, "", None),
            (110, Some(90), false, "", Some(60)),
        ] {
            let reading = available.map(|available| (signal, Reading { available, capacity: 100 }));
            let readings = Readings::from_iter(reading);
            let breach = tracker.observe(start + Duration::from_secs(second), &readings);
            let taken =
                breach.map_or("", |it| if it.threshold.is_hard() { "hard" } else { "soft" });
            let seen = (tracker.has(Pressure::Memory), taken, tracker.headroom(signal, &readings));
            assert_eq!(seen, (pressure, action, headroom), "at {second} s");
            assert!(!tracker.has(Pressure::Disk));
        }
    }
}

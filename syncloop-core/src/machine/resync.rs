//! Picks the time of each periodic resync.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::{jittered, later};

/// How many keys may share one time. On an idle loop, waking up with cold caches costs several
/// times as much CPU as a resync that finds nothing to do. A small batch shares that cost, and the
/// jitter between batches still spreads the load.
const BATCH_SIZE: usize = 16;

#[derive(Default)]
pub(super) struct Resyncs {
    /// The time of the newest batch, and how many keys have joined it.
    batch: Option<(Instant, usize)>,
}

impl Resyncs {
    /// A time that is `period` from now, plus up to a quarter of it.
    pub fn next(&mut self, now: Instant, period: Duration, rng: &mut fastrand::Rng) -> Instant {
        match &mut self.batch {
            Some((due, size)) if *size < BATCH_SIZE && *due >= later(now, period) => {
                *size += 1;
                *due
            }
            batch => batch.insert((later(now, jittered(period, rng)), 1)).0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn keys_share_times_in_small_batches_and_stay_within_the_jitter() {
        let period = Duration::from_secs(60);
        let start = Instant::now();
        let mut rng = fastrand::Rng::with_seed(1);
        for gap in [0, 1, 500, 20_000].map(Duration::from_millis) {
            let mut resyncs = Resyncs::default();
            let mut sizes = BTreeMap::<_, usize>::new();
            for now in (0..320).map(|key| start + gap * key) {
                let due = resyncs.next(now, period, &mut rng);
                assert!((period..=period * 5 / 4).contains(&(due - now)), "{:?}", due - now);
                *sizes.entry(due).or_default() += 1;
            }
            assert!(sizes.values().all(|size| *size <= BATCH_SIZE), "{sizes:?}");
            if gap < Duration::from_secs(1) {
                assert!(sizes.len() <= 40, "{} wake-ups with a gap of {gap:?}", sizes.len());
            }
        }
    }
}

use std::time::Duration;

use tokio::time::Instant;

/// Longer delays are cut to this, so that adding one to an `Instant` cannot overflow.
const MAX_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A delay that doubles with each failure in a row, up to a maximum.
///
/// The loop adds up to a quarter of the delay as jitter. It counts failures from zero again after a
/// success, or after an attempt that ran for longer than the maximum delay before it failed.
///
/// ```
/// # use std::time::Duration;
/// let backoff = syncloop_core::Backoff::new(Duration::from_secs(10), Duration::from_secs(300));
/// assert_eq!([0, 1, 2, 3, 9].map(|failures| backoff.delay(failures).as_secs()), [0, 10, 20, 40, 300]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
}

impl Backoff {
    /// Waits `initial` after the first failure, and never longer than `max`.
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max }
    }

    /// The delay after this many failures in a row, without jitter.
    pub fn delay(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        (0..doublings.min(96)).fold(self.initial, |delay, _| delay.saturating_mul(2)).min(self.max)
    }

    /// The count of failures after one more, by an attempt that took `ran_for`.
    pub(crate) fn count(&self, failures: u32, ran_for: Duration) -> u32 {
        if ran_for > self.max { 1 } else { failures.saturating_add(1) }
    }
}

/// One second, doubling to one minute.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(60))
    }
}

/// `now + delay`, for any delay up to `Duration::MAX`.
pub(crate) fn later(now: Instant, delay: Duration) -> Instant {
    now + delay.min(MAX_DELAY)
}

/// Adds up to a quarter of `delay`, at random.
pub(crate) fn jittered(delay: Duration, rng: &mut fastrand::Rng) -> Duration {
    let nanos = delay.min(MAX_DELAY).as_nanos() as u64;
    Duration::from_nanos(nanos + rng.u64(..=nanos / 4))
}

//! Fixed bounds and delays. `docs/agents/pleg.md` lists them.

use std::time::Duration;

/// Container names per pod whose last exit is kept after removal.
pub(crate) const REMOVED_NAMES_PER_POD: usize = 256;
/// Pods whose last status is kept after they have left the runtime.
pub(crate) const ABSENT_PODS: usize = 4096;
/// Removed ids that are remembered, so that a late hint cannot report one again.
pub(crate) const TOMBSTONES: usize = 16_384;
/// Hints that no list has confirmed yet. Further ones only bring the next relist forward.
pub(crate) const PENDING_HINTS: usize = 16_384;
/// A status can carry annotations of any size, so each queue of statuses is also limited in bytes.
pub(crate) const QUEUE_BYTES: usize = 16 << 20;
/// Lists in one inspection, when things keep vanishing between list and status.
pub(crate) const LISTS_PER_INSPECTION: usize = 3;
/// Up to this many new sandboxes are looked up by id; more are read from one full list.
pub(crate) const LOOKUPS_BY_ID: usize = 4;

/// A relist that no caller waits for begins at least this long after the last one began, so that a
/// burst of causes shares one.
pub(crate) const MIN_RELIST_GAP: Duration = Duration::from_millis(20);
/// The first delay before an inspection or a subscription is tried again.
pub(crate) const FIRST_RETRY: Duration = Duration::from_millis(100);
/// A silent event stream counts as open once it has gone this long without failing.
pub(crate) const STREAM_SETTLE: Duration = Duration::from_millis(250);
/// How often a runtime without an event stream is asked again, in case it was upgraded.
pub(crate) const UNIMPLEMENTED_RETRY: Duration = Duration::from_secs(60);
/// How long relists stay frequent after one found a change that the stream did not announce.
/// A stream that has also been silent for this long is replaced.
pub(crate) const DISTRUST: Duration = Duration::from_secs(30);

/// Keeps a configured duration clear of busy loops and of overflow when added to an instant.
pub(crate) fn clamp(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), Duration::from_secs(365 * 24 * 3600))
}

/// The delay after `failures` failures in a row.
pub(crate) fn backoff(failures: u32, max: Duration) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(max)
}

//! Converts the CRI's stats to the summary's, and sums containers' stats for their pod.

use cri_api::v1::{CpuUsage, MemoryUsage, SwapUsage, UInt64Value};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::summary::{CpuStats, MemoryStats, SwapStats};

pub(super) fn now() -> Option<Time> {
    Some(Time(Timestamp::now()))
}

/// The CRI writes 0 for no time.
pub(super) fn time(nanos: i64) -> Option<Time> {
    Timestamp::from_nanosecond(nanos.into()).ok().filter(|_| nanos > 0).map(Time)
}

pub(super) fn value(wrapped: &Option<UInt64Value>) -> Option<u64> {
    wrapped.as_ref().map(|wrapped| wrapped.value)
}

pub(super) fn cpu(usage: &CpuUsage) -> CpuStats {
    CpuStats {
        time: time(usage.timestamp).or_else(now),
        usage_nano_cores: value(&usage.usage_nano_cores),
        usage_core_nano_seconds: value(&usage.usage_core_nano_seconds),
    }
}

pub(super) fn memory(usage: &MemoryUsage) -> MemoryStats {
    MemoryStats {
        time: time(usage.timestamp).or_else(now),
        available_bytes: value(&usage.available_bytes),
        usage_bytes: value(&usage.usage_bytes),
        working_set_bytes: value(&usage.working_set_bytes),
        rss_bytes: value(&usage.rss_bytes),
        page_faults: value(&usage.page_faults),
        major_page_faults: value(&usage.major_page_faults),
    }
}

pub(super) fn swap(usage: &SwapUsage) -> SwapStats {
    SwapStats {
        time: time(usage.timestamp).or_else(now),
        swap_available_bytes: value(&usage.swap_available_bytes),
        swap_usage_bytes: value(&usage.swap_usage_bytes),
    }
}

/// The sum of one field, or `None` if no part has it.
pub(super) fn sum<T>(parts: &[T], field: impl Fn(&T) -> Option<u64>) -> Option<u64> {
    parts.iter().filter_map(field).reduce(u64::saturating_add)
}

pub(super) fn total_cpu(parts: &[&CpuStats]) -> Option<CpuStats> {
    Some(CpuStats {
        time: parts.first()?.time.clone(),
        usage_nano_cores: sum(parts, |it| it.usage_nano_cores),
        usage_core_nano_seconds: sum(parts, |it| it.usage_core_nano_seconds),
    })
}

pub(super) fn total_memory(parts: &[&MemoryStats]) -> Option<MemoryStats> {
    Some(MemoryStats {
        time: parts.first()?.time.clone(),
        available_bytes: None,
        usage_bytes: sum(parts, |it| it.usage_bytes),
        working_set_bytes: sum(parts, |it| it.working_set_bytes),
        rss_bytes: sum(parts, |it| it.rss_bytes),
        page_faults: sum(parts, |it| it.page_faults),
        major_page_faults: sum(parts, |it| it.major_page_faults),
    })
}

/// Nanoseconds of CPU for each second between two samples. `None` if the counter started again.
pub(super) fn rate(earlier: &CpuStats, later: &CpuStats) -> Option<u64> {
    let elapsed = later.time.as_ref()?.0.duration_since(earlier.time.as_ref()?.0);
    let used = later.usage_core_nano_seconds?.checked_sub(earlier.usage_core_nano_seconds?)?;
    elapsed.is_positive().then(|| (used as f64 / elapsed.as_secs_f64()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_time_to_have_passed_and_a_counter_that_went_on() {
        let at = |seconds: i64, used| CpuStats {
            time: time(seconds * 1_000_000_000),
            usage_core_nano_seconds: Some(used),
            ..CpuStats::default()
        };
        assert_eq!(rate(&at(10, 1_000), &at(14, 3_000)), Some(500));
        assert_eq!(rate(&at(10, 1_000), &at(10, 3_000)), None);
        assert_eq!(rate(&at(10, 3_000), &at(14, 1_000)), None);
    }
}

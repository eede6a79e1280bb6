//! What can be set on a cgroup, in terms that suit both versions.

/// Lifts a limit, here as in the CRI and in cgroup v1.
pub(crate) const NO_LIMIT: i64 = -1;

/// The kubelet's `MinShares` and `MaxShares`.
const MIN_SHARES: i64 = 2;
pub(crate) const MAX_SHARES: i64 = 262_144;

/// The kubelet's `MilliCPUToShares`.
pub(crate) fn shares(cpu_millis: i64) -> i64 {
    (cpu_millis.saturating_mul(1024) / 1000).clamp(MIN_SHARES, MAX_SHARES)
}

/// Settings of one cgroup. What is absent is left as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    pub cpu_shares: Option<i64>,
    pub cpu_quota: Option<Quota>,
    pub memory: Option<i64>,
    pub pids: Option<i64>,
    /// Bytes, by the kernel's name for the page size, such as `2MB`.
    pub huge_pages: Vec<(String, u64)>,
}

/// The CFS quota: microseconds of CPU time in each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quota {
    pub micros: i64,
    pub period: i64,
}

impl Limits {
    /// The shares as a weight for cgroup v2: the kubelet's `getCPUWeight`.
    pub(super) fn cpu_weight(&self) -> Option<i64> {
        self.cpu_shares.map(|shares| 1 + (shares - 2) * 9999 / 262_142)
    }

    /// These settings, but with no limit below the one in force.
    pub(crate) fn no_tighter_than(&self, current: &Self) -> Self {
        let wider =
            |a: i64, b: i64| if a == NO_LIMIT || b == NO_LIMIT { NO_LIMIT } else { a.max(b) };
        let quota = |new: Quota| {
            let micros = current.cpu_quota.map_or(new.micros, |old| wider(new.micros, old.micros));
            Quota { micros, ..new }
        };
        Self {
            cpu_quota: self.cpu_quota.map(quota),
            memory: self.memory.map(|new| current.memory.map_or(new, |old| wider(new, old))),
            ..self.clone()
        }
    }
}

/// A limit as text, with the given word for none.
pub(super) fn spell(limit: i64, none: &str) -> String {
    if limit == NO_LIMIT { none.into() } else { limit.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_become_the_kubelets_weights() {
        let weight = |shares| Limits { cpu_shares: Some(shares), ..Limits::default() }.cpu_weight();
        assert_eq!([2, 102, 1024, 262_144].map(weight), [1, 4, 39, 10_000].map(Some));
    }

    #[test]
    fn each_limit_widens_on_its_own() {
        let limits = |micros, memory| Limits {
            cpu_quota: Some(Quota { micros, period: 100_000 }),
            memory: Some(memory),
            ..Limits::default()
        };
        assert_eq!(limits(1, 9).no_tighter_than(&limits(5, 5)), limits(5, 9));
        assert_eq!(limits(-1, 9).no_tighter_than(&limits(5, -1)), limits(-1, -1));
    }
}

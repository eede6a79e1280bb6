//! How far this process can shield its children from the OOM killer.

use std::fs;

const CAP_SYS_RESOURCE: u32 = 24;

/// The lowest `oom_score_adj` that this process can be sure to give to one that it starts: -1000
/// with `CAP_SYS_RESOURCE`, and otherwise its own.
///
/// The kubelet asks for scores down to -997, and an OCI runtime fails the start if the kernel
/// refuses one. So a backend raises what it is asked for to this.
pub fn lowest_oom_score_adj() -> i64 {
    let own = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    lowest(&own("status"), &own("oom_score_adj"))
}

fn lowest(status: &str, own_score: &str) -> i64 {
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    match effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()) {
        Some(capabilities) if capabilities & (1 << CAP_SYS_RESOURCE) != 0 => -1000,
        _ => own_score.trim().parse().unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_capability_allows_a_score_below_our_own() {
        let status = |hex| format!("CapPrm:\t000001ffffffffff\nCapEff:\t{hex}\n");
        assert_eq!(lowest(&status("0000000001000000"), "5\n"), -1000);
        assert_eq!(lowest(&status("000001fffeffffff"), "-500\n"), -500);
        assert_eq!(lowest("", ""), 0);
    }
}

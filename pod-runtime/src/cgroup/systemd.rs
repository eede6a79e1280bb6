//! Creates slices and sets their limits through systemd. Writing only the cgroup files is not
//! enough, because systemd resets them at each reload.

use anyhow::Result;

use super::limits::{Limits, NO_LIMIT, spell};
use crate::util::{run, unblock};

/// Where `systemctl set-property --runtime` keeps its drop-ins, until the next boot.
const DROP_INS: &str = "/run/systemd/system.control";
const DEFAULT_PERIOD: i64 = 100_000;

pub(super) async fn set(unit: &str, limits: &Limits, unified: bool) -> Result<()> {
    let properties = properties(limits, unified);
    let mut args = vec!["set-property", "--runtime", "--", unit];
    args.extend(properties.iter().map(String::as_str));
    run("systemctl", &args).await.map(drop)
}

pub(super) async fn start(slice: &str) -> Result<()> {
    run("systemctl", &["start", "--", slice]).await.map(drop)
}

pub(super) async fn remove(slice: &str) -> Result<()> {
    run("systemctl", &["stop", "--", slice]).await?;
    // `systemctl revert` would do this too, and then reload every unit.
    let drop_ins = format!("{DROP_INS}/{slice}.d");
    Ok(unblock(move || cri_fs::remove_all(drop_ins)).await?)
}

fn properties(limits: &Limits, unified: bool) -> Vec<String> {
    let mut properties = vec!["MemoryAccounting=yes".to_owned(), "TasksAccounting=yes".to_owned()];
    properties.extend(match unified {
        true => limits.cpu_weight().map(|weight| format!("CPUWeight={weight}")),
        false => limits.cpu_shares.map(|shares| format!("CPUShares={shares}")),
    });
    if let Some(quota) = limits.cpu_quota {
        // Older releases take only whole percent.
        let hundredfold = quota.micros.unsigned_abs().saturating_mul(100);
        let percent = hundredfold.div_ceil(quota.period.unsigned_abs());
        properties.push(match quota.micros {
            NO_LIMIT => "CPUQuota=".into(),
            _ => format!("CPUQuota={percent}%"),
        });
        if quota.period != DEFAULT_PERIOD {
            properties.push(format!("CPUQuotaPeriodSec={}us", quota.period));
        }
    }
    let memory = if unified { "MemoryMax" } else { "MemoryLimit" };
    properties.extend(limits.memory.map(|bytes| format!("{memory}={}", spell(bytes, "infinity"))));
    properties.extend(limits.pids.map(|count| format!("TasksMax={}", spell(count, "infinity"))));
    properties
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::Quota;

    #[test]
    fn limits_become_properties() {
        let limits = |micros, period, memory| Limits {
            cpu_shares: Some(1024),
            cpu_quota: Some(Quota { micros, period }),
            memory: Some(memory),
            ..Limits::default()
        };
        assert_eq!(
            properties(&limits(15_500, 100_000, NO_LIMIT), true)[2..],
            ["CPUWeight=39", "CPUQuota=16%", "MemoryMax=infinity"]
        );
        assert_eq!(
            properties(&limits(NO_LIMIT, 5000, 4096), false)[2..],
            ["CPUShares=1024", "CPUQuota=", "CPUQuotaPeriodSec=5000us", "MemoryLimit=4096"]
        );
    }
}

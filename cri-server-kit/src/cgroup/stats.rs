//! Reads a cgroup's stats. Most files and keys are named differently in v1 and v2.

use std::time::Duration;

use cri_api::time::now_nanos;
use cri_api::v1::{
    CpuUsage, IoUsage, MemoryUsage, ProcessUsage, PsiData, PsiStats, SwapUsage, UInt64Value,
};
use cri_api::{Error, Result};

use super::hierarchy::{Cgroup, read};

/// A limit at or above this counts as none, since v1 reports "no limit" as a number just under
/// 2^63.
const UNLIMITED: u64 = 1 << 62;

/// How much a cgroup's CPU quota has held it back.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Throttling {
    /// Enforcement periods that have passed.
    pub periods: u64,
    /// Periods in which the quota ran out.
    pub throttled_periods: u64,
    /// Time spent waiting for the next period.
    pub throttled: Duration,
}

impl Cgroup {
    /// The cgroups directly below; on v1, those of the memory controller.
    pub fn children(&self) -> Vec<Self> {
        let mut dir = self.hierarchy.root.join(self.pick("memory", ""));
        dir.extend(self.path.components().skip(1));
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| Self::new(self.hierarchy.clone(), self.path.join(entry.file_name())))
            .collect()
    }

    /// Cumulative CPU time, and on v2 CPU pressure.
    ///
    /// # Errors
    ///
    /// `NotFound` if the cgroup does not exist.
    pub fn cpu(&self) -> Result<CpuUsage> {
        let nanos = if self.hierarchy.unified {
            field(&self.read("cpu.stat")?, "usage_usec").map(|micros| micros.saturating_mul(1000))
        } else {
            self.number("cpuacct.usage")?
        };
        let mut cpu = CpuUsage::new().with_timestamp(now_nanos());
        cpu.usage_core_nano_seconds = wrap(nanos);
        cpu.psi = self.pressure("cpu.pressure");
        Ok(cpu)
    }

    /// Memory use. The working set is the usage less inactive file pages, and the available memory
    /// is the limit, if there is one, less the working set.
    ///
    /// # Errors
    ///
    /// `NotFound` if the cgroup does not exist or has no memory controller.
    pub fn memory(&self) -> Result<MemoryUsage> {
        let limit = self.limit(self.pick("memory.limit_in_bytes", "memory.max"));
        let table = self.read("memory.stat")?;
        let stat = |v1, v2| field(&table, self.pick(v1, v2));
        let usage = match self.number(self.pick("memory.usage_in_bytes", "memory.current")) {
            // On v2 the root cgroup has no `memory.current`. runc and the kubelet use `anon` +
            // `file` there.
            Err(_) if self.hierarchy.unified && self.parent().is_none() => {
                field(&table, "anon").zip(field(&table, "file")).map(|(anon, file)| anon + file)
            }
            usage => usage?,
        };
        let inactive = stat("total_inactive_file", "inactive_file").unwrap_or(0);
        let working_set = usage.map(|usage| usage.saturating_sub(inactive));
        let mut memory = MemoryUsage::new().with_timestamp(now_nanos());
        memory.usage_bytes = wrap(usage);
        memory.working_set_bytes = wrap(working_set);
        memory.available_bytes = wrap(subtract(limit, working_set));
        memory.rss_bytes = wrap(stat("total_rss", "anon"));
        memory.page_faults = wrap(stat("total_pgfault", "pgfault"));
        memory.major_page_faults = wrap(stat("total_pgmajfault", "pgmajfault"));
        memory.psi = self.pressure("memory.pressure");
        Ok(memory)
    }

    /// Swap use, if the kernel accounts for it.
    pub fn swap(&self) -> Option<SwapUsage> {
        let (usage, limit) = if self.hierarchy.unified {
            (self.number("memory.swap.current").ok()??, self.limit("memory.swap.max"))
        } else {
            let limit = subtract(
                self.limit("memory.memsw.limit_in_bytes"),
                self.limit("memory.limit_in_bytes"),
            );
            (field(&self.read("memory.stat").ok()?, "total_swap")?, limit)
        };
        let mut swap = SwapUsage::new().with_timestamp(now_nanos());
        swap.swap_usage_bytes = wrap(Some(usage));
        swap.swap_available_bytes = wrap(subtract(limit, Some(usage)));
        Some(swap)
    }

    /// I/O pressure, which only v2 has.
    pub fn io(&self) -> Option<IoUsage> {
        Some(IoUsage::new().with_psi(self.pressure("io.pressure")?).with_timestamp(now_nanos()))
    }

    /// The number of tasks, threads included, which is what a PID limit counts.
    pub fn processes(&self) -> Option<ProcessUsage> {
        let count = wrap(self.number("pids.current").ok()?)?;
        Some(ProcessUsage::new().with_timestamp(now_nanos()).with_process_count(count))
    }

    /// The effect of the CPU quota, if the cgroup has the CPU controller.
    pub fn throttling(&self) -> Option<Throttling> {
        let table = self.read("cpu.stat").ok()?;
        let waited = field(&table, self.pick("throttled_time", "throttled_usec"))?;
        Some(Throttling {
            periods: field(&table, "nr_periods")?,
            throttled_periods: field(&table, "nr_throttled")?,
            throttled: if self.hierarchy.unified {
                Duration::from_micros(waited)
            } else {
                Duration::from_nanos(waited)
            },
        })
    }

    /// How many processes the OOM killer has ended here; on v1, not counting cgroups below.
    ///
    /// Read it before the cgroup is removed. A count above zero may be due to a child, so report a
    /// container as OOM-killed only if it also ended with code 137.
    ///
    /// # Errors
    ///
    /// `NotFound` if the cgroup does not exist or has no such counter.
    pub fn oom_kills(&self) -> Result<u64> {
        field(&self.read(self.pick("memory.oom_control", "memory.events"))?, "oom_kill").ok_or_else(
            || Error::not_found(format!("cgroup {} has no OOM counter", self.path.display())),
        )
    }

    fn pick(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.hierarchy.unified { v2 } else { v1 }
    }

    fn read(&self, file: &str) -> Result<String> {
        let mut path = self.hierarchy.root.clone();
        if !self.hierarchy.unified {
            // On v1 each controller has its own tree, named like the prefix of its files:
            // `memory.stat` is under `memory/`.
            path.extend(file.split('.').next());
        }
        path.extend(self.path.components().skip(1));
        read(&path.join(file))
    }

    fn number(&self, file: &str) -> Result<Option<u64>> {
        Ok(self.read(file)?.trim().parse().ok())
    }

    fn limit(&self, file: &str) -> Option<u64> {
        self.number(file).ok()?.filter(|limit| *limit < UNLIMITED)
    }

    fn pressure(&self, file: &str) -> Option<PsiStats> {
        let table = self.hierarchy.unified.then(|| self.read(file))?.ok()?;
        let row = |name: &str| {
            let row = table.lines().find_map(|line| line.strip_prefix(name))?;
            let cell = |key: &str| row.split_whitespace().find_map(|cell| cell.strip_prefix(key));
            let average = |key| cell(key)?.parse::<f64>().ok();
            let nanos = cell("total=")?.parse::<u64>().ok()?.saturating_mul(1000);
            let data = PsiData::new().with_total(nanos).with_avg10(average("avg10=")?);
            Some(data.with_avg60(average("avg60=")?).with_avg300(average("avg300=")?))
        };
        let mut pressure = PsiStats::new();
        (pressure.some, pressure.full) = (row("some"), row("full"));
        Some(pressure)
    }
}

/// Looks `key` up in lines of the form `key value`.
fn field(table: &str, key: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

fn subtract(whole: Option<u64>, part: Option<u64>) -> Option<u64> {
    Some(whole?.saturating_sub(part?))
}

fn wrap(value: Option<u64>) -> Option<UInt64Value> {
    value.map(|value| UInt64Value::new().with_value(value))
}

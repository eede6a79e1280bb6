//! What the three long-lived processes hold, and how much more counts as growth.

use std::fs;

use anyhow::{Context, Result};

/// One figure of one process.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    what: &'static str,
    value: u64,
    /// The rise that is put down to noise. It does not depend on the length of the run.
    slack: u64,
}

impl Reading {
    pub fn tasks(value: u64) -> Self {
        Self { what: "tokio tasks", value, slack: 2 }
    }

    fn limit(self) -> u64 {
        self.value + self.slack
    }
}

pub fn of_process(pid: u32) -> Result<Vec<Reading>> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let number = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
        number.with_context(|| format!("process {pid} has no {name}"))
    };
    // Pages of the program's file come and go with the page cache, and cannot leak.
    let memory = field("RssAnon:")? + field("VmSwap:")?;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64;
    Ok(vec![
        // The allocator keeps some of what the busiest moment so far needed.
        Reading { what: "memory, KiB", value: memory, slack: 512 + memory / 4 },
        Reading { what: "descriptors", value: descriptors, slack: 2 },
        Reading { what: "threads", value: field("Threads:")?, slack: 2 },
    ])
}

#[derive(Debug)]
pub struct Usage {
    pub agent: Vec<Reading>,
    pub shim: Vec<Reading>,
    pub keeper: Vec<Reading>,
}

impl Usage {
    /// Keeps the lower of each figure: a leak stays, and periodic work does not.
    pub fn lower_to(&mut self, other: &Self) {
        let own = self.agent.iter_mut().chain(&mut self.shim).chain(&mut self.keeper);
        for (own, (_, other)) in own.zip(other.readings()) {
            if other.value < own.value {
                *own = other;
            }
        }
    }

    pub fn growth_since(&self, baseline: &Self) -> Vec<String> {
        (self.readings().zip(baseline.readings()))
            .filter(|((_, now), (_, then))| now.value > then.limit())
            .map(|((process, now), (_, then))| {
                format!("the {process} grew from {} to {} ({})", then.value, now.value, now.what)
            })
            .collect()
    }

    pub fn table(&self, baseline: &Self) -> String {
        let rows = self.readings().zip(baseline.readings()).map(|((process, now), (_, then))| {
            let what = now.what;
            let limit = then.limit();
            format!("| {process} | {what} | {} | {} | {limit} |\n", then.value, now.value)
        });
        let head = "| Process | Figure | Baseline | End | Limit |\n|---|---|--:|--:|--:|\n";
        head.to_owned() + &rows.collect::<String>()
    }

    fn readings(&self) -> impl Iterator<Item = (&'static str, Reading)> {
        [("agent", &self.agent), ("shim", &self.shim), ("keeper", &self.keeper)]
            .into_iter()
            .flat_map(|(process, readings)| readings.iter().map(move |&reading| (process, reading)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(values: [u64; 3]) -> Usage {
        let [agent, shim, keeper] = values.map(|value| vec![Reading::tasks(value)]);
        Usage { agent, shim, keeper }
    }

    #[test]
    fn only_a_lasting_rise_beyond_the_slack_is_growth() {
        let mut end = usage([12, 50, 13]);
        end.lower_to(&usage([40, 9, 14]));
        assert_eq!(
            end.growth_since(&usage([10, 10, 10])),
            ["the keeper grew from 10 to 13 (tokio tasks)"]
        );
    }
}

//! Counts requests in the API server's audit log.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

pub const LOG: &str = "/var/lib/lab/audit.log";
/// One line for each request of the two users, when it arrives.
pub const POLICY: &str = "---
{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [
  {level: Metadata, users: [agent, kubelet], omitStages: [ResponseStarted, ResponseComplete]}]}";

/// A stretch of the log.
pub struct Window {
    began: Instant,
    lines: std::io::Lines<BufReader<File>>,
}

impl Window {
    pub fn open() -> Result<Self> {
        let mut lines = BufReader::new(File::open(LOG)?).lines();
        lines.by_ref().for_each(drop);
        Ok(Self { began: Instant::now(), lines })
    }

    /// Prints the requests per node and minute, and says whether an agent made no more than the kubelet.
    pub fn report(self, title: &str, agents: usize) -> Result<bool> {
        let minutes = self.began.elapsed().as_secs_f64() / 60.0;
        let mut counts = [BTreeMap::<String, f64>::new(), BTreeMap::new()];
        for line in self.lines {
            // The server may be halfway through a line at either end.
            let Ok(event) = serde_json::from_str::<Value>(&line?) else { continue };
            let parts = [
                &event["verb"],
                &event["objectRef"]["resource"],
                &event["objectRef"]["subresource"],
            ];
            let kind = Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ");
            let is_kubelet = event["user"]["username"] == "kubelet";
            let nodes = if is_kubelet { 1 } else { agents };
            *counts[usize::from(is_kubelet)].entry(kind).or_default() += 1.0 / nodes as f64;
        }
        println!("\n{title}, {minutes:.1} min: requests per node and minute");
        println!("{:<32} {:>9} {:>9}", "", "agent", "kubelet");
        let row = |name: &str, [agent, kubelet]: [f64; 2]| {
            println!("{name:<32} {agent:>9.2} {kubelet:>9.2}")
        };
        for kind in BTreeSet::from_iter(counts.iter().flat_map(BTreeMap::keys)) {
            row(kind, counts.each_ref().map(|it| it.get(kind).unwrap_or(&0.0) / minutes));
        }
        let totals = counts.map(|it| it.values().sum::<f64>());
        row("all", totals.map(|total| total / minutes));
        row("all, per node in the whole time", totals);
        Ok(totals[0] <= totals[1])
    }
}

//! A trace of one pod start and one restart on our node, with all of the time given to steps.
//!
//! `node-agent` and `oci-shim` log each step at the debug level, with the time that it took. Of
//! nine starts and nine restarts, the trace is of the one with the median duration.

mod picture;
mod steps;

use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::picture::svg;
pub use self::steps::Step;
use crate::benchmark::{Side, Trial};
use crate::node::{Node, Span, millis};

/// The `RUST_LOG` under which the two programs log their steps.
pub const LOG_FILTER: &str = "info,cri_server_kit=debug,pod_runtime=debug";
const SAMPLES: usize = 9;

#[derive(Debug, Deserialize, Serialize)]
pub struct Trace {
    pub title: String,
    pub steps: Vec<Step>,
}

impl Trace {
    pub fn millis(&self) -> f64 {
        self.steps.iter().map(|step| step.millis).sum()
    }
}

/// Runs in a lab. The samples are taken after `pods` pods have started.
pub async fn record(pods: usize) -> Result<Vec<Trace>> {
    let mut node =
        Node::start(Trial { side: Side::Ours, default_runtime: true, quick: false }).await?;
    node.add(pods).await?;
    let mut starts = Vec::new();
    let mut restarts = Vec::new();
    for index in 0..SAMPLES {
        starts.push(node.add(1).await?);
        restarts.push(node.restart(index).await?);
    }
    let logs = fs::read_to_string("/run/lab/node-agent.log")?
        + &fs::read_to_string("/run/lab/oci-shim.log")?;
    let trace = |title: &str, first_step, mut samples: Vec<Span>| {
        samples.sort_by(|a, b| millis(a).total_cmp(&millis(b)));
        let steps = steps::attribute(&logs, &samples[SAMPLES / 2], first_step);
        Trace { title: title.into(), steps }
    };
    Ok(vec![
        trace("Manifest to first output", "agent: read and admit the manifest", starts),
        trace("Kill to restarted container", "keeper: reap the process, flush its log", restarts),
    ])
}

pub fn table(traces: &[Trace]) -> String {
    let mut text = String::new();
    for trace in traces {
        text += &format!("{:7.2} ms  {}\n", trace.millis(), trace.title);
        for step in &trace.steps {
            text += &format!("{:9.2}     {}\n", step.millis, step.name);
        }
    }
    text
}

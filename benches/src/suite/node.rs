//! `node-agent` on `oci-shim` against the kubelet on containerd 2; `crate::node` describes both.
//!
//! One trial does all of this in turn:
//!
//! - Start: the median of nine pods, each from its manifest's arrival to its first output.
//! - Restart: the median of nine, from SIGKILL to the next container's first output. The kills are
//!   spread evenly over the kubelet's one-second relist period.
//! - Burst: from the arrival of 100 manifests to the last pod's first output.
//! - Idle CPU: that of the whole lab, over a minute in which each of the 110 pods has its periodic
//!   resync. Memory is read after it.
//! - Exec probe: ten more pods each run `sh -c 'echo >>/probes'` every second. The figure is the
//!   lab's CPU time above the idle rate, divided by the number of lines that they wrote.
//!
//! `node-scale` compares our node at 1,100 pods with itself at 110, on the default OCI runtime.
//! Both sizes use the `ptp` CNI plugin, because a Linux bridge has only 1,023 ports.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::FutureExt;
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};
use crate::node::{Node, millis};

pub const NAME: &str = "node";
const PTP: &str = r#"{"cniVersion": "1.0.0", "name": "lab", "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}},
    {"type": "portmap", "capabilities": {"portMappings": true}}]}"#;

const fn at_most(work: &'static str, unit: &'static str, ratio: f64) -> Figure {
    Figure { work, unit, target: Target::AtMost(ratio) }
}

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: NAME,
        peer: "kubelet and containerd",
        needs_lab: true,
        figures: &[
            at_most("Manifest to first output", "ms", 0.3),
            at_most("Kill to restarted container", "ms", 0.15),
            at_most("Burst of 100 pods", "s", 0.15),
            at_most("Memory at 110 pods, PSS", "MiB", 0.045),
            Figure { work: "The agent's part of that", unit: "MiB", target: Target::None },
            at_most("Idle CPU at 110 pods", "ms/s", 0.01),
            at_most("CPU for one exec probe", "ms", 0.3),
        ],
        measure: |trial| whole_node(trial).boxed_local(),
    },
    Benchmark {
        name: "node-scale",
        peer: "our node at 110 pods",
        needs_lab: true,
        figures: &[
            at_most("At 1,100 pods, start one more", "ms", 1.5),
            at_most("At 1,100 pods, list, for each pod", "µs", 1.5),
            at_most("At 1,100 pods, idle CPU for each pod", "µs/s", 1.5),
            at_most("At 1,100 pods, memory for each pod", "KiB", 1.5),
        ],
        measure: |trial| scale(trial).boxed_local(),
    },
];

async fn whole_node(trial: Trial) -> Result<Vec<f64>> {
    let mut node = Node::start(trial).await?;
    let singles = trial.size(9, 3);
    let start = median_start(&mut node, singles).await?;
    let restart = median_restart(&node, singles).await?;
    let burst = millis(&node.add(trial.size(100, 10)).await?) / 1e3;
    let idle = idle_cpu(&node, trial).await?;
    let memory = node.memory()?;
    let probe = probe_cpu(&mut node, idle, trial).await?;
    Ok(vec![start, restart, burst, memory.agent + memory.runtime, memory.agent, idle, probe])
}

async fn scale(trial: Trial) -> Result<Vec<f64>> {
    fs::write("/etc/cni/net.d/10-lab.conflist", PTP)?;
    let mut node = Node::start(Trial { side: Side::Ours, default_runtime: true, ..trial }).await?;
    let pods = trial.size(110, 11) * if trial.side == Side::Ours { 10 } else { 1 };
    node.add(pods - node.pods).await?;
    let idle = idle_cpu(&node, trial).await?;
    let memory = node.memory()?;
    let mut lists = Vec::new();
    for _ in 0..51 {
        let began = Instant::now();
        let listed = node.client.containers().await?.len();
        lists.push(began.elapsed().as_secs_f64() * 1e6);
        ensure!(listed == pods, "{listed} of {pods} containers are listed");
    }
    let start = median_start(&mut node, trial.size(9, 3)).await?;
    let kibibytes = (memory.agent + memory.runtime) * 1024.0;
    let pods = pods as f64;
    Ok(vec![start, median(&lists) / pods, idle * 1e3 / pods, kibibytes / pods])
}

async fn median_start(node: &mut Node, count: usize) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..count {
        times.push(millis(&node.add(1).await?));
    }
    Ok(median(&times))
}

async fn median_restart(node: &Node, count: usize) -> Result<f64> {
    let began = tokio::time::Instant::now() + Duration::from_secs(1);
    let restart = async |index: usize| {
        let offset = index as f64 * (1.0 + 1.0 / count as f64);
        sleep_until(began + Duration::from_secs_f64(offset)).await;
        node.restart(index).await.map(|span| millis(&span))
    };
    Ok(median(&futures::future::try_join_all((0..count).map(restart)).await?))
}

/// Our agent resyncs a pod 60 to 75 s after its last sync, which the window must not miss.
async fn idle_cpu(node: &Node, trial: Trial) -> Result<f64> {
    sleep(Duration::from_secs(trial.size(16, 2))).await;
    node.cpu_rate(Duration::from_secs(trial.size(60, 2))).await
}

async fn probe_cpu(node: &mut Node, idle: f64, trial: Trial) -> Result<f64> {
    let first = node.pods;
    node.add_with(10, |container| {
        let exec = json!({"command": ["sh", "-c", "echo >>/probes"]});
        container["livenessProbe"] = json!({"exec": exec, "periodSeconds": 1, "timeoutSeconds": 9});
    })
    .await?;
    let mut counters = Vec::new();
    for index in first..node.pods {
        counters.push(format!("/proc/{}/root/probes", node.container_pid(index).await?));
    }
    let count = || counters.iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>();
    sleep(Duration::from_secs(3)).await;
    let window = Duration::from_secs(trial.size(10, 3));
    let before = count();
    let rate = node.cpu_rate(window).await?;
    let probes = count() - before;
    ensure!(probes > 0, "no probe ran");
    Ok((rate - idle) * window.as_secs_f64() / probes as f64)
}

//! node-agent beside the kubelet, each alone on containerd 2 with a manifest folder and no API
//! server. Every pod is one `sleep` in `busybox:1.36` on the bridge network, with the image present.
//! Both read the same configuration, so the agent runs its managers. It is built with the profile
//! `small`.
//!
//! - Restart: from SIGKILL to the start time that the runtime gives the next container. Each pod is
//!   killed once, so that no backoff applies, and the kills are spread over the kubelet's
//!   one-second relist period.
//! - Burst: from writing the manifests to the latest of the containers' start times.
//! - Memory is the resident set, and CPU the user and system time over a quiet window, of the
//!   agent's or kubelet's own process. The runtime's share is not counted.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use cri_client::{Client, Container};
use cri_e2e::{Containerd, Daemon, MANIFESTS, eventually_within};
use futures::FutureExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/lab/config/kubelet.yaml");
const PEER: &str = "kubelet 1.34";
const TICKS_PER_SECOND: f64 = 100.0;

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "agent-restart",
        peer: PEER,
        needs_lab: true,
        figures: &[Figure {
            work: "Kill to restarted container, median",
            unit: "ms",
            target: Target::AtMost(0.4),
        }],
        measure: |trial| restart(trial).boxed_local(),
    },
    Benchmark {
        name: "agent-density",
        peer: PEER,
        needs_lab: true,
        figures: &[
            Figure { work: "Start a burst of 100 pods", unit: "s", target: Target::AtMost(1.0) },
            Figure { work: "Agent memory at 110 pods", unit: "MiB", target: Target::AtMost(0.15) },
            Figure {
                work: "Agent idle CPU at 110 pods",
                unit: "ms/s",
                target: Target::AtMost(0.05),
            },
        ],
        measure: |trial| density(trial).boxed_local(),
    },
];

async fn restart(trial: Trial) -> Result<Vec<f64>> {
    let pods = trial.size(7, 2);
    let node = Node::start(trial.side, pods).await?;
    let victims = node.running(pods).await;
    // Let the syncs that follow the start die down.
    sleep(Duration::from_secs(2)).await;
    let (began, mut samples) = (tokio::time::Instant::now(), Vec::new());
    for (index, victim) in victims.iter().enumerate() {
        let pid = Pid::from_raw(node.client.container_pid(&victim.id).await?.try_into()?);
        let offset = index as f64 * (1.0 + 1.0 / pods as f64);
        tokio::time::sleep_until(began + Duration::from_secs_f64(offset)).await;
        let killed = SystemTime::now();
        kill_process(pid.context("the container has no process")?, Signal::KILL)?;
        samples.push((victim, killed));
    }
    sleep(Duration::from_secs(2)).await;
    let successors = node.running(pods).await;
    let mut times = Vec::new();
    for (victim, killed) in samples {
        let next = successors.iter().find(|next| next.sandbox_id == victim.sandbox_id);
        let started = node.started(next.context("the pod lost its sandbox")?).await?;
        times.push(started.duration_since(killed)?.as_secs_f64() * 1000.0);
    }
    Ok(vec![median(&times)])
}

async fn density(trial: Trial) -> Result<Vec<f64>> {
    let (first, total) = trial.size((10, 110), (1, 4));
    let node = Node::start(trial.side, first).await?;
    node.running(first).await;

    let written = SystemTime::now();
    (first..total).try_for_each(write_pod)?;
    let mut last = written;
    for container in node.running(total).await {
        last = last.max(node.started(&container).await?);
    }

    sleep(Duration::from_secs(trial.size(5, 1))).await;
    let (began, before) = (Instant::now(), node.cpu_seconds()?);
    sleep(Duration::from_secs(trial.size(20, 1))).await;
    let idle = (node.cpu_seconds()? - before) * 1000.0 / began.elapsed().as_secs_f64();
    Ok(vec![last.duration_since(written)?.as_secs_f64(), node.resident_mib()?, idle])
}

struct Node {
    client: Client,
    agent: Daemon,
}

impl Node {
    async fn start(side: Side, pods: usize) -> Result<Self> {
        let containerd = Daemon::containerd(Containerd::V2).await;
        let (socket, client) = (containerd.socket(), Client::connect(containerd.socket()).await?);
        client.pull("busybox:1.36").await?;
        (0..pods).try_for_each(write_pod)?;
        let flags = ["--config", CONFIG, "--container-runtime-endpoint", socket];
        let agent = match side {
            Side::Ours => Daemon::start("../small/node-agent", &flags).await,
            Side::Peer => Daemon::kubelet(socket, &[]).await,
        };
        Ok(Self { client, agent })
    }

    async fn running(&self, count: usize) -> Vec<Container> {
        eventually_within(Duration::from_secs(240), "the pods", async || {
            sleep(Duration::from_millis(500)).await;
            self.client.containers().running().await.ok().filter(|found| found.len() == count)
        })
        .await
    }

    async fn started(&self, container: &Container) -> Result<SystemTime> {
        self.client.container_status(&container.id).await?.started_at.context("no start time")
    }

    fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.agent.pid()))?;
        let fields = stat.rsplit_once(')').context("no name in stat")?.1.split_whitespace();
        let ticks: Result<f64, _> = fields.skip(11).take(2).map(str::parse::<f64>).sum();
        Ok(ticks? / TICKS_PER_SECOND)
    }

    fn resident_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.agent.pid()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

/// Writes under a name that both agents pass over, so that neither reads half a file.
fn write_pod(index: usize) -> std::io::Result<()> {
    let pod = serde_json::json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{index}")},
        "spec": {"containers": [{"name": "app", "image": "busybox:1.36", "command": ["sleep", "3600"]}]},
    });
    let draft = format!("{MANIFESTS}/.draft");
    fs::write(&draft, pod.to_string())?;
    fs::rename(draft, format!("{MANIFESTS}/pod-{index}.json"))
}

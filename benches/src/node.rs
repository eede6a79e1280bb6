//! A whole node in the lab, ours or the peer's, that runs static pods with no API server.
//!
//! Both sides read the same configuration, which switches on every manager that needs no systemd.
//! Each pod is one `busybox:1.36` container that prints a line and sleeps, and the image is
//! present. A container counts as started at the timestamp of that line.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use cri_api::log::Record;
use cri_client::Client;
use cri_e2e::{Containerd, Daemon, MANIFESTS, REGISTRY, eventually_within, hide_cgroup_v2, sh};
use cri_server_kit::cgroup::Hierarchy;
use procfs::process::{Process, all_processes};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::benchmark::{Side, Trial};

const IMAGE: &str = "busybox:1.36";
const LAB_CONFIG: &str = include_str!("../../tests/e2e/lab/config/kubelet.yaml");
const MANAGERS: &str = "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\npodPidsLimit: 4096\n";
const CONFIG: &str = "/run/lab/node.yaml";
/// How long the node is left alone after a change, so that looking for the result does not slow it.
const UNDISTURBED: Duration = Duration::from_millis(400);
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Node {
    pub client: Client,
    agent: Daemon,
    /// The processes from before the node started: the lab's own, and this program.
    others: BTreeSet<i32>,
    /// How many pods have been added.
    pub pods: usize,
}

/// When something was asked of the node, and when the container then printed its line.
pub type Span = Range<SystemTime>;

pub fn millis(span: &Span) -> f64 {
    span.end.duration_since(span.start).unwrap_or_default().as_secs_f64() * 1e3
}

/// PSS in MiB.
pub struct Memory {
    pub agent: f64,
    /// The runtime with its helpers: shims, the keeper, its guardian and pause processes.
    pub runtime: f64,
}

impl Node {
    /// Starts the node with one pod, which makes the bridge and has containerd pull its pause image.
    pub async fn start(trial: Trial) -> Result<Self> {
        hide_cgroup_v2().await;
        let others = all_processes()?.flatten().map(|process| process.pid).collect();
        fs::write(CONFIG, LAB_CONFIG.replace("maxPods: 250", "maxPods: 1200") + MANAGERS)?;
        let runtime = match (trial.side, trial.default_runtime) {
            (Side::Peer, _) => Daemon::containerd(Containerd::V2).await,
            (Side::Ours, true) => Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await,
            (Side::Ours, false) => {
                Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY, "--runtime", "runc"])
                    .await
            }
        };
        let client = Client::connect(runtime.socket()).await?;
        client.pull(IMAGE).await?;
        let flags = ["--config", CONFIG, "--container-runtime-endpoint", runtime.socket()];
        let agent = match trial.side {
            Side::Ours => Daemon::start("node-agent", &flags).await,
            Side::Peer => Daemon::kubelet(runtime.socket(), &flags[..2]).await,
        };
        let mut node = Self { client, agent, others, pods: 0 };
        node.add(1).await?;
        // The registry is no longer needed, and its CPU time would count in `cpu_rate`.
        sh("kill $(cat /run/lab/registry.pid)").await;
        Ok(node)
    }

    /// Adds pods all at once. The span ends when the last of them has started.
    pub async fn add(&mut self, count: usize) -> Result<Span> {
        self.add_with(count, |_| {}).await
    }

    /// As [`add`](Self::add), with a change to each pod's container.
    pub async fn add_with(&mut self, count: usize, change: fn(&mut Value)) -> Result<Span> {
        let new = self.pods..self.pods + count;
        self.pods = new.end;
        // Written elsewhere and renamed into place, so that neither agent reads half a file.
        let draft = |index| format!("{MANIFESTS}/../pod-{index}.json");
        for index in new.clone() {
            let command = ["sh", "-c", "echo up; exec sleep 3600"];
            let mut container = json!({"name": "main", "image": IMAGE, "command": command});
            change(&mut container);
            let pod = json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": format!("pod-{index}")},
                "spec": {"containers": [container]},
            });
            fs::write(draft(index), pod.to_string())?;
        }
        let start = SystemTime::now();
        for index in new.clone() {
            fs::rename(draft(index), format!("{MANIFESTS}/pod-{index}.json"))?;
        }
        sleep(UNDISTURBED).await;
        let mut end = start;
        for index in new.rev() {
            end = end.max(first_output(index, 0).await);
        }
        Ok(start..end)
    }

    /// Kills a pod's container, and waits for the next one. The first restart has no backoff.
    pub async fn restart(&self, index: usize) -> Result<Span> {
        let pid = Pid::from_raw(self.container_pid(index).await?.try_into()?);
        let start = SystemTime::now();
        kill_process(pid.context("the container has no process")?, Signal::KILL)?;
        sleep(UNDISTURBED).await;
        Ok(start..first_output(index, 1).await)
    }

    pub async fn container_pid(&self, index: usize) -> Result<u32> {
        let name = format!("pod-{index}-{}", cri_e2e::NODE_NAME);
        let running = self.client.containers().running().await?;
        let container = running.iter().find(|it| it.labels[cri_api::labels::POD_NAME] == name);
        Ok(self.client.container_pid(&container.context("the pod does not run")?.id).await?)
    }

    /// The CPU time of everything in the lab, in milliseconds a second, over the next `window`.
    pub async fn cpu_rate(&self, window: Duration) -> Result<f64> {
        let lab = Hierarchy::detect().cgroup("/")?;
        let used = || anyhow::Ok(lab.cpu()?.usage_core_nano_seconds().value as f64 / 1e6);
        let began = Instant::now();
        let before = used()?;
        sleep(window).await;
        Ok((used()? - before) / began.elapsed().as_secs_f64())
    }

    /// The memory of every process that the node has added, but for the containers' own.
    pub fn memory(&self) -> Result<Memory> {
        let mut memory = Memory { agent: 0.0, runtime: 0.0 };
        for process in all_processes()?.flatten() {
            let is_workload = process.stat().is_ok_and(|stat| stat.comm == "sleep");
            if process.pid == self.agent.pid().cast_signed() {
                memory.agent = pss(&process).context("the agent has ended")?;
            } else if !is_workload && !self.others.contains(&process.pid) {
                memory.runtime += pss(&process).unwrap_or_default();
            }
        }
        Ok(memory)
    }
}

/// In MiB, or `None` if the process has ended.
fn pss(process: &Process) -> Option<f64> {
    let rollup = process.smaps_rollup().ok()?.memory_map_rollup;
    Some(*rollup.0.first()?.extension.map.get("Pss")? as f64 / f64::from(1 << 20))
}

/// Waits for the first line of one run of a pod's container, and returns its timestamp.
async fn first_output(index: usize, attempt: u32) -> SystemTime {
    let read = || {
        let log = fs::read(log_directory(index)?.join(format!("main/{attempt}.log"))).ok()?;
        Some(Record::parse(log.strip_suffix(b"\n")?).ok()?.time)
    };
    eventually_within(PATIENCE, "a container's first output", async || {
        let time = read();
        if time.is_none() {
            sleep(UNDISTURBED).await;
        }
        time
    })
    .await
}

fn log_directory(index: usize) -> Option<PathBuf> {
    let prefix = format!("default_pod-{index}-");
    let mut entries = fs::read_dir("/var/log/pods").ok()?.flatten();
    Some(entries.find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))?.path())
}

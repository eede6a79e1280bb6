//! `oci-shim` against containerd 2, on the same runc, CNI plugins and image, which is pulled first.
//!
//! Pod start: the real kubelet gets one static pod at a time. The figure is the median time from
//! the manifest's arrival in the folder to the timestamp of the container's first log line. The
//! first pod, which makes the bridge, is left out.
//!
//! Memory: pods with one idle container each are made through the CRI as the kubelet would ask for
//! them, and listed with their stats. The figure is the PSS of every process that the runtime has
//! added to the node, except the containers' own programs: so shims, the keeper and pause processes
//! all count.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use cri_api::Context;
use cri_api::log::Record;
use cri_api::v1::{
    LinuxContainerConfig, LinuxContainerSecurityContext, LinuxPodSandboxConfig,
    LinuxSandboxSecurityContext, ListContainerStatsRequest, NamespaceMode, NamespaceOption,
};
use cri_client::Client;
use cri_e2e::{Containerd, Daemon, MANIFESTS, REGISTRY, eventually};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde_json::json;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

const IMAGE: &str = "busybox:1.36";
/// Lets the kubelet finish with one pod before the next is timed.
const SETTLE: Duration = Duration::from_millis(500);

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "pod-start",
        peer: "containerd",
        needs_lab: true,
        figures: &[Figure {
            work: "Manifest to first output, under the kubelet",
            unit: "ms",
            target: Target::AtMost(0.7),
        }],
        measure: |trial| pod_start(trial).boxed_local(),
    },
    Benchmark {
        name: "runtime-memory",
        peer: "containerd",
        needs_lab: true,
        figures: &[Figure {
            work: "Runtime and helpers at 110 pods, PSS",
            unit: "MiB",
            target: Target::AtMost(0.15),
        }],
        measure: |trial| memory(trial).boxed_local(),
    },
];

async fn start(side: Side) -> Result<(Daemon, Client)> {
    let runtime = match side {
        Side::Ours => Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await,
        Side::Peer => Daemon::containerd(Containerd::V2).await,
    };
    let cri = Client::connect(runtime.socket()).await?;
    cri.pull(IMAGE).await?;
    Ok((runtime, cri))
}

async fn pod_start(trial: Trial) -> Result<Vec<f64>> {
    let (runtime, _) = start(trial.side).await?;
    Daemon::kubelet(runtime.socket(), &[]).await;
    let mut times = Vec::new();
    for index in 0..=trial.size(11, 3) {
        let name = format!("timed-{index}");
        let container = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", "echo up; exec sleep 600"]});
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {"containers": [container]},
        });
        let draft = format!("{MANIFESTS}/../{name}.json");
        fs::write(&draft, pod.to_string())?;
        let began = SystemTime::now();
        fs::rename(draft, format!("{MANIFESTS}/{name}.json"))?;
        let logged = eventually("the first output", async || first_output(&name)).await;
        times.push(logged.duration_since(began)?.as_secs_f64() * 1e3);
        tokio::time::sleep(SETTLE).await;
    }
    Ok(vec![median(&times[1..])])
}

fn first_output(pod: &str) -> Option<SystemTime> {
    let prefix = format!("default_{pod}-");
    let mut folders = fs::read_dir("/var/log/pods").ok()?.flatten();
    let folder =
        folders.find(|folder| folder.file_name().to_string_lossy().starts_with(&prefix))?;
    let log = fs::read(folder.path().join("main/0.log")).ok()?;
    Some(Record::parse(log.strip_suffix(b"\n")?).ok()?.time)
}

async fn memory(trial: Trial) -> Result<Vec<f64>> {
    let pods = trial.size(110, 5);
    let mut not_counted = processes()?;
    let (_runtime, cri) = start(trial.side).await?;
    let namespaces = NamespaceOption::new().with_pid(NamespaceMode::Container);
    let pod = LinuxSandboxSecurityContext::new().with_namespace_options(namespaces.clone());
    let container = LinuxContainerSecurityContext::new().with_namespace_options(namespaces);
    let run = async |index: usize| {
        let run = cri.run(IMAGE).name(format!("idle-{index}")).command([
            "sh",
            "-c",
            "echo up; exec sleep 600",
        ]);
        let started = run
            .log_directory(format!("/var/log/pods/idle-{index}"))
            .sandbox(|config| {
                config.with_linux(LinuxPodSandboxConfig::new().with_security_context(pod.clone()))
            })
            .container(|config| {
                config.with_linux(
                    LinuxContainerConfig::new().with_security_context(container.clone()),
                )
            })
            .await?;
        cri.container_pid(&started.container_id).await
    };
    let workloads: Vec<u32> =
        futures::stream::iter(0..pods).map(run).buffer_unordered(4).try_collect().await?;
    not_counted.extend(workloads);
    let stats = cri
        .raw()
        .list_container_stats(&Context::new(), ListContainerStatsRequest::new())
        .await?
        .stats;
    ensure!(stats.len() == pods, "{} of {pods} containers run", stats.len());

    let kibibytes: u64 = processes()?.difference(&not_counted).filter_map(|pid| pss(*pid)).sum();
    Ok(vec![kibibytes as f64 / 1024.0])
}

fn processes() -> Result<BTreeSet<u32>> {
    let entries = fs::read_dir("/proc").context("listing processes")?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// In KiB, or `None` if the process has ended.
fn pss(pid: u32) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    rollup
        .lines()
        .find_map(|line| line.strip_prefix("Pss:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

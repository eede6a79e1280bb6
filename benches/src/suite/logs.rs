//! Writing and reading a container's log. Rates count the container's output, not the records around it.
//!
//! A container runs busybox's `cat` on a million lines of 100 bytes.
//!
//! - `log-write`: `process-shim`, which uses the kit's log writer, against containerd. The time runs from
//!   the first record's timestamp to the last one's, so starting the container is left out on both sides.
//! - `log-read`: the `logs` example against `crictl logs`, on the file that containerd wrote, from the page
//!   cache to `/dev/null`. The time is the whole program's. An untimed run first checks every byte.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cri_benches::output::{self, LINE_SIZE};
use cri_client::logs::Logs;
use cri_client::{Client, ContainerStatus, v1};
use cri_e2e::{Containerd, Daemon, SCRATCH, eventually, program, sh};
use futures::FutureExt;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial};

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "log-write",
        peer: "containerd",
        needs_lab: true,
        figures: &[Figure { work: "Log write", unit: "MiB/s", target: Target::AtLeast(2.0) }],
        measure: |trial| write(trial).boxed_local(),
    },
    Benchmark {
        name: "log-read",
        peer: "crictl",
        needs_lab: true,
        figures: &[Figure { work: "Log read", unit: "MiB/s", target: Target::AtLeast(2.0) }],
        measure: |trial| read(trial).boxed_local(),
    },
];

fn lines(trial: Trial) -> usize {
    trial.size(1_000_000, 20_000)
}

fn rate(trial: Trial, seconds: f64) -> Vec<f64> {
    vec![(lines(trial) * LINE_SIZE) as f64 / f64::from(1 << 20) / seconds]
}

fn input() -> String {
    format!("{SCRATCH}/lines")
}

/// Runs the container to its end, on `process-shim` or on containerd.
async fn print_lines(trial: Trial, writer: Side) -> Result<(Daemon, ContainerStatus)> {
    std::fs::write(input(), output::text(lines(trial)))?;
    let runtime = match writer {
        Side::Ours => Daemon::shim("process-shim", &[]).await,
        Side::Peer => Daemon::containerd(Containerd::V2).await,
    };
    let cri = eventually("the runtime", async || Client::connect(runtime.socket()).await).await;
    let run = match writer {
        Side::Ours => cri.run("host").command(["busybox", "cat", &input()]),
        Side::Peer => {
            let mount = v1::Mount::new().with_host_path(input()).with_container_path("/lines");
            cri.run("busybox:1.36")
                .command(["cat", "/lines"])
                .container(|config| config.with_mounts([mount]))
        }
    };
    let started = run.host_network().log_directory(Path::new(SCRATCH).join("logs")).await?;
    let status = cri.wait_for_exit(&started.container_id).await?;
    ensure!(status.exit_code == Some(0), "{status:?}");
    // containerd can report the exit before its last write.
    eventually("the last line", async || {
        let last = cri.logs(&status.id).tail(1).await?.next_batch().await?.unwrap_or_default();
        ensure!(last.iter().any(|line| line.text().starts_with(&format!("{}x", lines(trial) - 1))));
        anyhow::Ok(())
    })
    .await;
    Ok((runtime, status))
}

async fn write(trial: Trial) -> Result<Vec<f64>> {
    let (_runtime, status) = print_lines(trial, trial.side).await?;
    let mut log = Logs::from_file(status.log_path.context("no log")?).await?;
    let mut span = None;
    let mut count = 0;
    while let Some(batch) = log.next_batch().await? {
        span.get_or_insert((batch[0].time, batch[0].time)).1 = batch[batch.len() - 1].time;
        count += batch.len();
    }
    ensure!(count == lines(trial), "the log has {count} lines");
    let (first, last) = span.context("the log is empty")?;
    Ok(rate(trial, last.duration_since(first)?.as_secs_f64()))
}

async fn read(trial: Trial) -> Result<Vec<f64>> {
    let (runtime, status) = print_lines(trial, Side::Peer).await?;
    let reader = match trial.side {
        Side::Ours => program("examples/logs").display().to_string(),
        Side::Peer => "crictl logs".into(),
    };
    let command =
        format!("CONTAINER_RUNTIME_ENDPOINT=unix://{} {reader} {}", runtime.socket(), status.id);
    sh(&format!("{command} | cmp - {}", input())).await;
    let started = Instant::now();
    sh(&format!("{command} >/dev/null")).await;
    Ok(rate(trial, started.elapsed().as_secs_f64()))
}

//! Exec and port-forward throughput: `oci-shim` against containerd, with one client.
//!
//! The client is `cri-client` over SPDY. In a busybox container with its own network, `dd` writes
//! zeros to the exec's stdout, or to a TCP socket that `nc` hands it, or reads them from that
//! socket. The clock runs from the request until the last byte has arrived, and the byte count is
//! checked.

use std::time::Instant;

use anyhow::{Result, ensure};
use cri_client::Client;
use cri_client::streaming::PortForwarder;
use cri_e2e::{Containerd, Daemon, REGISTRY, eventually};
use tokio::io::{AsyncBufRead, AsyncWriteExt};

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial};

const MIB: usize = 1 << 20;
const SOURCE_PORT: u16 = 9000;
const SINK_PORT: u16 = 9001;

pub const BENCHMARKS: &[Benchmark] = &[Benchmark {
    name: "streaming",
    peer: "containerd",
    needs_lab: true,
    figures: &[
        Figure { work: "Exec stdout", unit: "MiB/s", target: Target::AtLeast(1.25) },
        Figure { work: "Port-forward, from the pod", unit: "MiB/s", target: Target::AtLeast(1.25) },
        Figure { work: "Port-forward, to the pod", unit: "MiB/s", target: Target::AtLeast(1.25) },
    ],
    measure: |trial| Box::pin(measure(trial)),
}];

async fn measure(trial: Trial) -> Result<Vec<f64>> {
    let mebibytes = trial.size(1024, 32);
    let runtime = match trial.side {
        Side::Ours => Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await,
        Side::Peer => Daemon::containerd(Containerd::V2).await,
    };
    let cri = Client::connect(runtime.socket()).await?;
    let source = format!("dd if=/dev/zero bs=1M count={mebibytes} status=none");
    let sink = format!(
        "sh -c 'dd of=/dev/null bs=1M count={mebibytes} iflag=fullblock status=none && echo'"
    );
    let servers = format!("nc -ll -p {SOURCE_PORT} -e {source} & nc -ll -p {SINK_PORT} -e {sink}");
    let pod = cri.run("busybox:1.36").command(["sh", "-c", &servers]).await?;
    eventually("both listeners", async || {
        let sockets = cri.exec(&pod.container_id, ["netstat", "-ltn"]).output().await;
        sockets.is_ok_and(|sockets| {
            String::from_utf8_lossy(&sockets.stdout).matches("LISTEN").count() == 2
        })
    })
    .await;
    let forwarder = cri.port_forward(&pod.sandbox_id).await?;

    let exec = async {
        let mut child = cri.exec(&pod.container_id, source.split(' ')).await?;
        receive(child.stdout.take().expect("stdout is on by default"), mebibytes * MIB).await
    };
    let download = async { receive(forwarder.connect(SOURCE_PORT).await?, mebibytes * MIB).await };
    Ok(vec![
        rate(mebibytes, exec).await?,
        rate(mebibytes, download).await?,
        rate(mebibytes, upload(&forwarder, mebibytes)).await?,
    ])
}

async fn rate(mebibytes: usize, transfer: impl Future<Output = Result<()>>) -> Result<f64> {
    let began = Instant::now();
    transfer.await?;
    Ok(mebibytes as f64 / began.elapsed().as_secs_f64())
}

/// Stops at the last byte: containerd takes another second to end a forward.
async fn receive(from: impl AsyncBufRead + Unpin, len: usize) -> Result<()> {
    let mut from = tokio::io::AsyncReadExt::take(from, len as u64);
    let received = tokio::io::copy_buf(&mut from, &mut tokio::io::sink()).await?;
    ensure!(received == len as u64, "{received} of {len} bytes arrived");
    Ok(())
}

async fn upload(forwarder: &PortForwarder, mebibytes: usize) -> Result<()> {
    let mut stream = forwarder.connect(SINK_PORT).await?;
    let block = vec![0; MIB];
    for _ in 0..mebibytes {
        stream.write_all(&block).await?;
    }
    // The pod writes a newline once it has read everything.
    receive(stream, 1).await
}

//! Cold pulls from the lab's registry, by `oci-shim` and by containerd 2.
//!
//! Each trial starts a runtime with no images, flushes the disk, and times one `PullImage`. Ours
//! includes flushing the image; containerd, as it is configured by default, does not flush its
//! unpacked files. Memory is the daemon's peak resident size since it started.
//!
//! The large image has ten layers of fifty 1 MB files, which gzip about halves. The other has one
//! layer of 50,000 files of up to 4,000 bytes, a hundred to a directory. The first trial pushes
//! them, and the registry keeps them.

use std::time::Instant;

use anyhow::{Context as _, Result};
use cri_client::Client;
use cri_e2e::{Containerd, Daemon, REGISTRY, has_image, push_image, sh};
use futures::FutureExt;
use tar::{EntryType, Header};

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial};

const FILES_IN_A_DIRECTORY: usize = 100;

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "pull-large",
        peer: "containerd",
        needs_lab: true,
        figures: &[
            Figure {
                work: "Pull of 500 MB in 10 layers",
                unit: "ms",
                target: Target::AtMost(0.25),
            },
            Figure { work: "Peak memory in that pull", unit: "MiB", target: Target::Under(32.0) },
        ],
        measure: |trial| pull(trial, "large", 10, trial.size(50, 1), |_| 1_000_000).boxed_local(),
    },
    Benchmark {
        name: "pull-small-files",
        peer: "containerd",
        needs_lab: true,
        figures: &[
            Figure { work: "Pull of 50,000 small files", unit: "ms", target: Target::AtMost(0.35) },
            Figure { work: "Peak memory in that pull", unit: "MiB", target: Target::Under(32.0) },
        ],
        measure: |trial| {
            pull(trial, "small-files", 1, trial.size(50_000, 200), |random| random.usize(1..=4000))
                .boxed_local()
        },
    },
];

type FileSize = fn(&mut fastrand::Rng) -> usize;

async fn pull(
    trial: Trial,
    name: &str,
    layers: u64,
    files: usize,
    size: FileSize,
) -> Result<Vec<f64>> {
    let repository = format!("bench/{name}");
    let tag = format!("{layers}x{files}");
    if !has_image(&repository, &tag).await {
        push_image(&repository, &tag, (0..layers).map(|seed| layer(seed, files, size))).await;
    }
    let runtime = match trial.side {
        Side::Ours => Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await,
        Side::Peer => Daemon::containerd(Containerd::V2).await,
    };
    let cri = Client::connect(runtime.socket()).await?;
    sh("sync").await;
    let began = Instant::now();
    cri.pull(format!("{repository}:{tag}").as_str()).await?;
    Ok(vec![began.elapsed().as_secs_f64() * 1e3, peak_kibibytes(runtime.pid())? / 1024.0])
}

fn layer(seed: u64, files: usize, size: FileSize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut tar = tar::Builder::new(Vec::new());
    let mut append = |kind: EntryType, path: &str, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, path, content).expect("it is written to memory");
    };
    for index in 0..files {
        let directory = format!("{seed}-{}", index / FILES_IN_A_DIRECTORY);
        if index % FILES_IN_A_DIRECTORY == 0 {
            append(EntryType::Directory, &directory, b"");
        }
        let mut content = vec![b' '; size(&mut random)];
        content.chunks_mut(64).step_by(2).for_each(|piece| random.fill(piece));
        append(EntryType::Regular, &format!("{directory}/{index}"), &content);
    }
    tar.into_inner().expect("it is written to memory")
}

fn peak_kibibytes(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

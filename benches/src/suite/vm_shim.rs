//! `vm-shim` under emulation.
//!
//! Boot: `RunPodSandbox` for a pod as the kubelet would ask for it, which returns once the guest
//! has set up the pod's network. Bare QEMU boots the same kernel, with the same machine type,
//! processor, memory and kernel arguments, but no devices, to an init that exits at once. Each
//! figure is the median of several, after one that is left out.
//!
//! Memory: pods with one idle container each are added to a shim that has one already. The figure
//! is the growth, for each pod, of the PSS of all processes but QEMU and virtiofsd. For
//! containerd, which runs the same pods with no machines, the containers' programs are left out.

use std::time::Instant;

use anyhow::{Result, ensure};
use cri_api::v1::{
    LinuxPodSandboxConfig, LinuxSandboxSecurityContext, NamespaceMode, NamespaceOption,
    PodSandboxConfig, PodSandboxMetadata,
};
use cri_client::Client;
use cri_e2e::{Containerd, Daemon, REGISTRY, SCRATCH, make_vm_image, run, sh};
use futures::FutureExt;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

const BARE_MACHINE: &str = "-machine q35,sata=off,smbus=off,memory-backend=ram \
    -accel tcg,tb-size=128 \
    -cpu Nehalem-v1,+rdrand -m 672M -object memory-backend-memfd,id=ram,size=672M,share=on \
    -nodefaults -no-user-config -display none -no-reboot -serial stdio";
const BARE_ARGUMENTS: &str =
    "console=ttyS0 quiet panic=-1 reboot=t no_timer_check cryptomgr.notests -- --version";

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "vm-boot",
        peer: "bare QEMU",
        needs_lab: true,
        figures: &[Figure {
            work: "`RunPodSandbox` on an emulated machine",
            unit: "ms",
            target: Target::AtMost(1.25),
        }],
        measure: |trial| boot(trial).boxed_local(),
    },
    Benchmark {
        name: "vm-memory",
        peer: "containerd",
        needs_lab: true,
        figures: &[Figure {
            work: "Each pod beside QEMU and virtiofsd, PSS",
            unit: "MiB",
            target: Target::Under(5.0),
        }],
        measure: |trial| memory(trial).boxed_local(),
    },
];

async fn start_shim() -> Daemon {
    let kernel = make_vm_image().await;
    Daemon::shim("vm-shim", &["--registry-mirror", REGISTRY, "--kernel", &kernel, "--accel", "tcg"])
        .await
}

async fn boot(trial: Trial) -> Result<Vec<f64>> {
    let count = trial.size(5, 1);
    let times = match trial.side {
        Side::Ours => sandbox_boots(count).await?,
        Side::Peer => bare_boots(count).await?,
    };
    Ok(vec![median(&times[1..])])
}

async fn sandbox_boots(count: usize) -> Result<Vec<f64>> {
    let cri = Client::connect(start_shim().await.socket()).await?;
    let namespaces = NamespaceOption::new().with_pid(NamespaceMode::Container);
    let security = LinuxSandboxSecurityContext::new().with_namespace_options(namespaces);
    let linux = LinuxPodSandboxConfig::new().with_security_context(security);
    let mut times = Vec::new();
    for _ in 0..=count {
        let names = PodSandboxMetadata::new().with_name("a").with_namespace("a").with_uid("a");
        let config = PodSandboxConfig::new().with_metadata(names).with_linux(linux.clone());
        let began = Instant::now();
        let id = cri.run_sandbox(config, "").await?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
        cri.remove_sandbox(id).await?;
    }
    Ok(times)
}

async fn memory(trial: Trial) -> Result<Vec<f64>> {
    let count = trial.size(5, 1);
    let runtime = match trial.side {
        Side::Ours => start_shim().await,
        Side::Peer => Daemon::containerd(Containerd::V2).await,
    };
    let cri = Client::connect(runtime.socket()).await?;
    let mut memory = Vec::new();
    for index in 0..=count {
        let pod = cri.run("busybox:1.36").command(["sh", "-c", "echo up; exec sleep 600"]);
        pod.log_directory(format!("/var/log/pods/idle-{index}")).await?;
        memory.push(pss_beside_machines().await?);
    }
    Ok(vec![(memory[count] - memory[0]) / count as f64])
}

/// In MiB. It leaves out this program and the shell that measures.
async fn pss_beside_machines() -> Result<f64> {
    let own = std::process::id();
    let script = format!(
        "for pid in $(pgrep --inverse '^(qemu-system|virtiofsd|sleep|bash|pgrep|awk|docker-registry)'); do
            [ $pid = {own} ] || cat /proc/$pid/smaps_rollup 2>/dev/null || true
        done | awk '/^Pss:/ {{ total += $2 }} END {{ print total / 1024 }}'"
    );
    Ok(sh(&script).await.parse()?)
}

async fn bare_boots(count: usize) -> Result<Vec<f64>> {
    let kernel = make_vm_image().await;
    let initrd = format!("{SCRATCH}/bare.img");
    let pack = "cp /usr/bin/catatonit init; echo init | busybox cpio -o -H newc";
    sh(&format!("cd {SCRATCH}; {pack} >{initrd}")).await;
    let mut arguments: Vec<_> = BARE_MACHINE.split_whitespace().collect();
    arguments.extend(["-kernel", &kernel, "-initrd", &initrd, "-append", BARE_ARGUMENTS]);
    let mut times = Vec::new();
    for _ in 0..=count {
        let began = Instant::now();
        let console = run("qemu-system-x86_64", &arguments, b"").await;
        times.push(began.elapsed().as_secs_f64() * 1e3);
        ensure!(console.stdout.contains("exitcode=0x00000000"), "init did not run: {console:?}");
    }
    Ok(times)
}

//! `cri-node` and the `cri` command. Pods use the host's network.
//!
//! **node-logs**, on `oci-shim`: one `cri logs -f` follows 250 containers. Each has printed 2,000
//! lines of 100 bytes, and one a million. The peer is `crictl logs -f`, which takes one container, so
//! it gets that last one alone. The rate counts the containers' output, from the start of the program
//! to its last byte in a pipe. Its inotify instances and peak resident memory are read after that. A
//! second run goes through a proxy, which counts the calls in 3 idle seconds but for the PLEG's lists.
//!
//! **index-lookup**, on `oci-shim` with 250 containers: the mean time of `by_cgroup_id` over all their
//! cgroups. The peer is `Client::container_of_pid` on their first processes.
//!
//! **cri-ps**, on containerd 2 with 110 containers: the median time of the whole program, of 30 runs.

use std::fs;
use std::hint::black_box;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use cri_api::rpc::Rpc;
use cri_api::v1::*;
use cri_benches::output::{self, LINE_SIZE};
use cri_client::layer::Call;
use cri_client::{Client, ContainerId};
use cri_e2e::{Containerd, Daemon, REGISTRY, SCRATCH, eventually, program};
use cri_node::ProcessIndex;
use cri_server_kit::Server;
use futures::FutureExt;
use pleg::Pleg;
use tower::util::MapRequestLayer;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

const IMAGE: &str = "busybox:1.36";
const PODS: usize = 10;
const PROXY: &str = "/run/counting.sock";

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "node-logs",
        peer: "crictl, following one container",
        needs_lab: true,
        figures: &[
            Figure {
                work: "Following 250 containers, read",
                unit: "MiB/s",
                target: Target::AtLeast(5.0),
            },
            Figure {
                work: "Following 250 containers, inotify",
                unit: "instances",
                target: Target::Under(1.0),
            },
            Figure {
                work: "Following 250 containers, peak RSS",
                unit: "MiB",
                target: Target::Under(20.0),
            },
            Figure {
                work: "Following 250 containers, idle for 3 s",
                unit: "RPCs",
                target: Target::Under(0.0),
            },
        ],
        measure: |trial| follow(trial).boxed_local(),
    },
    Benchmark {
        name: "index-lookup",
        peer: "container_of_pid",
        needs_lab: true,
        figures: &[Figure { work: "Lookup by cgroup id", unit: "µs", target: Target::Under(1.0) }],
        measure: |trial| lookup(trial).boxed_local(),
    },
    Benchmark {
        name: "cri-ps",
        peer: "crictl",
        needs_lab: true,
        figures: &[Figure {
            work: "`ps` of 110 containers",
            unit: "ms",
            target: Target::AtMost(0.5),
        }],
        measure: |trial| ps(trial).boxed_local(),
    },
];

async fn oci_shim() -> Daemon {
    Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await
}

/// Starts so many containers, spread over the pods. `script` gets the index of each.
async fn fill(
    runtime: &Daemon,
    count: usize,
    script: impl Fn(usize) -> String,
) -> Result<(Client, Vec<ContainerId>)> {
    let cri = eventually("the runtime", async || Client::connect(runtime.socket()).await).await;
    cri.pull(IMAGE).await?;
    let shared = format!("{SCRATCH}/shared");
    fs::create_dir_all(&shared)?;
    let namespaces =
        NamespaceOption::new().with_network(NamespaceMode::Node).with_pid(NamespaceMode::Container);
    let fill_pod = async |pod: usize| {
        let name = format!("pod-{pod}");
        let security =
            LinuxSandboxSecurityContext::new().with_namespace_options(namespaces.clone());
        let config = PodSandboxConfig::new()
            .with_metadata(
                PodSandboxMetadata::new().with_name(&name).with_namespace("bench").with_uid(&name),
            )
            .with_log_directory(format!("/var/log/pods/{name}"))
            .with_linux(LinuxPodSandboxConfig::new().with_security_context(security));
        let sandbox = cri.run_sandbox(config.clone(), "").await?;
        let mut ids = Vec::new();
        for index in (pod..count).step_by(PODS) {
            let security =
                LinuxContainerSecurityContext::new().with_namespace_options(namespaces.clone());
            let container = ContainerConfig::new()
                .with_metadata(ContainerMetadata::new().with_name(format!("c{index}")))
                .with_image(IMAGE)
                .with_command(["sh", "-c", &format!("{}; exec sleep 1000", script(index))])
                .with_mounts([Mount::new().with_host_path(&shared).with_container_path("/shared")])
                .with_log_path(format!("c{index}/0.log"))
                .with_linux(LinuxContainerConfig::new().with_security_context(security));
            let id = cri.create_container(&sandbox, container, config.clone()).await?;
            cri.start_container(&id).await?;
            ids.push(id);
        }
        anyhow::Ok(ids)
    };
    let ids = futures::future::try_join_all((0..PODS).map(fill_pod)).await?.concat();
    Ok((cri, ids))
}

fn tool(side: Side, socket: &str) -> Command {
    let mut command =
        Command::new(if side == Side::Ours { program("cri") } else { "crictl".into() });
    for variable in ["CONTAINER_RUNTIME_ENDPOINT", "IMAGE_SERVICE_ENDPOINT"] {
        command.env(variable, format!("unix://{socket}"));
    }
    // crictl warns on stderr that it has no config file.
    command.stderr(Stdio::null());
    command
}

async fn follow(trial: Trial) -> Result<Vec<f64>> {
    let lines = |index| if index == 0 { trial.size(1_000_000, 20_000) } else { 2_000 };
    fs::create_dir_all(format!("{SCRATCH}/shared"))?;
    for count in [lines(0), lines(1)] {
        fs::write(format!("{SCRATCH}/shared/{count}"), output::text(count))?;
    }
    let runtime = oci_shim().await;
    let script = |index| format!("cat /shared/{}", lines(index));
    let (cri, ids) = fill(&runtime, trial.size(250, 10), script).await?;
    for id in &ids {
        let last = format!("{}x", lines(usize::from(*id != ids[0])) - 1);
        eventually("the last line", async || {
            let batch = cri.logs(id).tail(1).await.ok()?.next_batch().await.ok()??;
            batch[0].text().starts_with(&last).then_some(())
        })
        .await;
    }
    let (target, bytes) = match trial.side {
        Side::Ours => ("--raw", (0..ids.len()).map(lines).sum::<usize>() * LINE_SIZE),
        Side::Peer => (ids[0].as_str(), lines(0) * LINE_SIZE),
    };
    let began = Instant::now();
    let mut follower = catch_up(tool(trial.side, runtime.socket()), target, bytes)?;
    let rate = bytes as f64 / f64::from(1 << 20) / began.elapsed().as_secs_f64();
    // A follower may create its inotify instance only once it has reached the end of the log.
    tokio::time::sleep(Duration::from_millis(500)).await;
    let instances = inotify_instances(follower.id())?;
    let peak = peak_rss_mib(follower.id())?;
    follower.kill()?;
    follower.wait()?;

    let calls = serve_counting_proxy(runtime.socket()).await?;
    let mut follower = catch_up(tool(trial.side, PROXY), target, bytes)?;
    let before = calls.load(Ordering::Relaxed);
    tokio::time::sleep(Duration::from_secs(3)).await;
    let idle_calls = calls.load(Ordering::Relaxed) - before;
    ensure!(follower.try_wait()?.is_none(), "the follower has ended");
    follower.kill()?;
    follower.wait()?;
    Ok(vec![rate, instances as f64, peak, idle_calls as f64])
}

/// Starts a follower, and reads the bytes that the logs hold.
fn catch_up(mut tool: Command, target: &str, bytes: usize) -> Result<Child> {
    let mut follower = tool.args(["logs", "-f", target]).stdout(Stdio::piped()).spawn()?;
    let output = follower.stdout.as_mut().context("no pipe")?;
    let mut buffer = vec![0; 1 << 20];
    let mut received = 0;
    while received < bytes {
        let count = output.read(&mut buffer)?;
        ensure!(count > 0, "the output ended after {received} of {bytes} bytes");
        received += count;
    }
    ensure!(received == bytes, "{received} bytes came, not {bytes}");
    Ok(follower)
}

async fn serve_counting_proxy(socket: &str) -> Result<Arc<AtomicUsize>> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let count = MapRequestLayer::new(move |call: Call| {
        use Rpc::{ListContainers, ListPodSandbox, StreamContainers, StreamPodSandboxes};
        let is_relist = matches!(
            call.request.rpc(),
            Some(ListContainers | ListPodSandbox | StreamContainers | StreamPodSandboxes)
        );
        counter.fetch_add(usize::from(!is_relist), Ordering::Relaxed);
        call
    });
    let server =
        Server::new(Client::builder(socket).layer(count).connect().await?).bind(PROXY).await?;
    tokio::spawn(server.serve(std::future::pending()));
    Ok(calls)
}

fn inotify_instances(pid: u32) -> Result<usize> {
    let targets =
        fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().flat_map(|fd| fd.path().read_link());
    Ok(targets.filter(|target| target == Path::new("anon_inode:inotify")).count())
}

fn peak_rss_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

async fn lookup(trial: Trial) -> Result<Vec<f64>> {
    let runtime = oci_shim().await;
    let (cri, ids) = fill(&runtime, trial.size(250, 10), |_| "true".into()).await?;
    let mut keys = Vec::new();
    for id in ids {
        let pid = cri.container_pid(&id).await?;
        keys.push((id, pid, cgroup_id(pid)?));
    }
    let index = ProcessIndex::start(&cri, &Pleg::spawn(cri.clone())).await?;
    let rounds = if trial.side == Side::Ours { trial.size(4_000, 10) } else { 2 };
    let began = Instant::now();
    for (id, pid, cgroup) in std::iter::repeat_n(&keys, rounds).flatten() {
        let is_right = match trial.side {
            Side::Ours => (index.by_cgroup_id(black_box(*cgroup)))
                .is_some_and(|owner| owner.container.as_ref().is_some_and(|it| it.id == *id)),
            Side::Peer => cri.container_of_pid(*pid).await?.is_some_and(|it| it.id == *id),
        };
        ensure!(is_right, "{id} was not found");
    }
    Ok(vec![began.elapsed().as_secs_f64() * 1e6 / (rounds * keys.len()) as f64])
}

fn cgroup_id(pid: u32) -> Result<u64> {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::")).context("no v2 cgroup")?;
    let hybrid = fs::metadata(format!("/sys/fs/cgroup/unified{path}"));
    Ok(hybrid.or_else(|_| fs::metadata(format!("/sys/fs/cgroup{path}")))?.ino())
}

async fn ps(trial: Trial) -> Result<Vec<f64>> {
    let runtime = Daemon::containerd(Containerd::V2).await;
    let (_, ids) = fill(&runtime, trial.size(110, 10), |_| "true".into()).await?;
    let mut times = Vec::new();
    for _ in 0..trial.size(30, 3) {
        let began = Instant::now();
        let output = tool(trial.side, runtime.socket()).arg("ps").output()?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
        let table = String::from_utf8(output.stdout)?;
        ensure!(
            ids.iter().all(|id| table.contains(id.short())),
            "containers are missing:\n{table}"
        );
    }
    Ok(vec![median(&times)])
}

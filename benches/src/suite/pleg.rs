//! The PLEG.
//!
//! **pleg-kill**, on containerd 2.x: the median time from SIGKILL to the container's `Died` event,
//! with 20 pods on the node. The peer is the runtime's raw event stream, read by the same client.
//!
//! **pleg-idle**: the CPU time of one relist that finds nothing new, from the bytes of the two list
//! replies onwards, so without the socket. Pods have four containers with a kubelet's labels and
//! annotations. The peer does what the kubelet's PLEG does, in Rust: it decodes both lists in full,
//! groups them by pod and compares every state with the last. Ours is timed through
//! `fresh_snapshot`, and so also pays for a snapshot that a periodic relist does not take.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use cri_api::v1::*;
use cri_api::{Context, Message, labels};
use cri_benches::lists::Node;
use cri_client::Client;
use cri_e2e::{Containerd, Daemon};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use pleg::{EventKind, Options, Pleg, Update};
use rustix::process::{Pid, Signal, kill_process};
use rustix::time::{ClockId, clock_gettime};

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "pleg-kill",
        peer: "containerd's raw event stream",
        needs_lab: true,
        figures: &[Figure { work: "Kill to PLEG event", unit: "ms", target: Target::AtMost(1.25) }],
        measure: |trial| kill_to_event(trial).boxed_local(),
    },
    Benchmark {
        name: "pleg-idle",
        peer: "full decode and diff",
        needs_lab: false,
        figures: &[
            Figure {
                work: "Idle relist, 1,000 containers",
                unit: "ms CPU",
                target: Target::AtMost(0.2),
            },
            Figure { work: "Idle relist, 10,000 containers", unit: "ms CPU", target: Target::None },
            Figure {
                work: "Idle relist cost per container, 10,000 over 1,000",
                unit: "x",
                target: Target::Under(1.5),
            },
        ],
        measure: |trial| idle(trial).boxed_local(),
    },
];

async fn kill_to_event(trial: Trial) -> Result<Vec<f64>> {
    let containerd = Daemon::containerd(Containerd::V2).await;
    let client = Client::connect(containerd.socket()).await?;
    let mut victims = Vec::new();
    for _ in 0..trial.size(20, 3) {
        let started = client.run("busybox:1.36").host_network().command(["sleep", "1000"]).await?;
        let pid = client.container_pid(&started.container_id).await?;
        victims.push((started.container_id, Pid::from_raw(pid.try_into()?).context("no pid")?));
    }
    let mut deaths = deaths(trial.side, &client).await?;
    let mut times = Vec::new();
    for (id, pid) in victims {
        // Lets the runtime finish with the last death, and the stream deliver its backlog.
        let quiet = tokio::time::timeout(Duration::from_millis(150), deaths.next()).await;
        ensure!(quiet.is_err(), "a death that nobody caused");
        let killed = Instant::now();
        kill_process(pid, Signal::KILL)?;
        let dead = tokio::time::timeout(Duration::from_secs(30), deaths.next()).await?;
        times.push(killed.elapsed().as_secs_f64() * 1e3);
        ensure!(dead.as_deref() == Some(&*id), "{dead:?} died instead of {id}");
    }
    Ok(vec![median(&times)])
}

async fn deaths(side: Side, client: &Client) -> Result<BoxStream<'static, String>> {
    Ok(match side {
        Side::Ours => {
            let pleg = Pleg::spawn(client.clone());
            pleg.cache().fresh_snapshot().await?;
            let updates = pleg.subscribe(Options::new().kinds([EventKind::Died]));
            let id = async |update| match update {
                Update::Event(event) => Some(event.subject.id().to_owned()),
                _ => None,
            };
            updates.filter_map(id).boxed()
        }
        Side::Peer => {
            let cx = Context::new();
            let events = client.raw().get_container_events(&cx, GetEventsRequest::new()).await?;
            let id = async |event: cri_api::Result<ContainerEventResponse>| {
                let event = event.ok()?;
                let stopped = event.container_event_type == ContainerEventType::Stopped;
                stopped.then_some(event.container_id)
            };
            events.filter_map(id).boxed()
        }
    })
}

async fn idle(trial: Trial) -> Result<Vec<f64>> {
    let small = trial.size(1000, 100);
    let rounds = trial.size(300, 10);
    let one = idle_relist(trial.side, small, rounds).await?;
    let ten = idle_relist(trial.side, small * 10, rounds / 5).await?;
    Ok(vec![one, ten, ten / one / 10.0])
}

async fn idle_relist(side: Side, containers: usize, rounds: u32) -> Result<f64> {
    let cpu_ms = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
    };
    let node = Arc::new(Node::new(containers));
    match side {
        Side::Ours => {
            let pleg = Pleg::builder(node).relist_period(Duration::MAX).spawn();
            ensure!(pleg.cache().fresh_snapshot().await?.len() == containers / 4);
            let before = pleg.stats();
            let began = cpu_ms();
            for _ in 0..rounds {
                pleg.cache().fresh_snapshot().await?;
            }
            let spent = cpu_ms() - began;
            let after = pleg.stats();
            ensure!(after.relists == before.relists + u64::from(rounds));
            ensure!(after.inspections == before.inspections, "the node was not idle");
            Ok(spent / f64::from(rounds))
        }
        Side::Peer => {
            let mut last = HashMap::new();
            ensure!(full_relist(&node, &mut last)? == containers / 4);
            let began = cpu_ms();
            for _ in 0..rounds {
                ensure!(full_relist(&node, &mut last)? == 0, "the node was not idle");
            }
            Ok((cpu_ms() - began) / f64::from(rounds))
        }
    }
}

type States = HashMap<String, HashMap<String, i32>>;

/// Returns how many pods changed.
fn full_relist(node: &Node, last: &mut States) -> Result<usize> {
    let mut pods = States::new();
    for sandbox in ListPodSandboxResponse::from_bytes(&node.sandbox_list)?.items {
        let pod = pods.entry(sandbox.metadata.unwrap_or_default().uid).or_default();
        pod.insert(sandbox.id, sandbox.state.number());
    }
    for mut container in ListContainersResponse::from_bytes(&node.container_list)?.containers {
        let pod = pods.entry(container.labels.remove(labels::POD_UID).unwrap_or_default());
        pod.or_default().insert(container.id, container.state.number());
    }
    let changed = pods.iter().filter(|(uid, states)| last.get(*uid) != Some(states)).count();
    let gone = last.keys().filter(|uid| !pods.contains_key(*uid)).count();
    *last = pods;
    Ok(changed + gone)
}

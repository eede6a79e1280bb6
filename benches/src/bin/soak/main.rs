//! Pod churn under `node-agent` on `oci-shim`, with both killed at random. `benches/soak` builds
//! everything and starts this in a lab.
//!
//! A kill resets what a process has leaked, so the run ends with a long stretch that has none.
//! Usage is compared between rests, when only the same few resident pods are on the node.

mod node;
mod pod;
mod usage;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use fastrand::Rng;
use futures::FutureExt;
use futures::future::{try_join, try_join_all};
use tokio::time::sleep;

use crate::node::Node;
use crate::pod::Pod;
use crate::usage::Usage;

/// How many pods come and go at once.
const LANES: usize = 6;
const RESIDENTS: usize = 3;
/// Long enough for tokio to end its idle threads, which it does after 10 s.
const FULL_REST: Duration = Duration::from_secs(12);
/// How long usage may take to come back down at the end.
const LAST_REST: Duration = Duration::from_secs(30);

/// Churns pods while killing the agent and the shim, and fails on growth, a container that ran
/// twice, or anything left behind.
#[derive(Debug, Parser)]
struct Args {
    /// How long pods churn, not counting the rests
    #[arg(default_value_t = 600, value_parser = clap::value_parser!(u64).range(20..=86_400))]
    seconds: u64,
    /// Decides the pods, their lifetimes and the kills
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(
        std::env::var_os("IN_LAB").is_some(),
        "this needs the lab: start it through benches/soak"
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The lab's helpers fail by panicking.
    match runtime.block_on(AssertUnwindSafe(soak(&args)).catch_unwind()) {
        Ok(Ok(faults)) if faults.is_empty() => {
            println!("passed: usage is flat, no container ran twice, and nothing is left");
            return Ok(ExitCode::SUCCESS);
        }
        Ok(Ok(faults)) => faults.iter().for_each(|fault| println!("FAULT: {fault}")),
        Ok(Err(error)) => println!("FAULT: {error:#}"),
        Err(_) => {}
    }
    let logs = runtime.block_on(node::save_logs())?;
    println!("failed with seed {}; the logs are in {}", args.seed, logs.display());
    Ok(ExitCode::FAILURE)
}

/// Returns the faults that did not stop the run.
async fn soak(args: &Args) -> Result<Vec<String>> {
    let share = |percent| Duration::from_secs(args.seconds) * percent / 100;
    let rest = FULL_REST.min(share(5));
    let mut rng = Rng::with_seed(args.seed);
    let mut node = Node::start().await?;
    let residents: Vec<_> = (0..RESIDENTS).map(Pod::resident).collect();
    try_join_all(residents.iter().map(Pod::add_and_settle)).await?;
    node.check_that_traces_are_seen().await?;

    let mut pods = churn("warm", share(10), rng.fork()).await?;
    let before_kills = node.rest(RESIDENTS, rest, |_| false).await?;

    let churning = churn("kills", share(40), rng.fork());
    pods.extend(try_join(churning, kill(&mut node, share(40), rng.fork())).await?.0);

    pods.extend(churn("rewarm", share(15), rng.fork()).await?);
    let mut baseline = node.rest(RESIDENTS, rest, |_| false).await?;
    // The keeper is never killed, so its baseline is from before the kills. Anything that they made
    // it leak then counts as growth.
    baseline.keeper = before_kills.keeper;

    pods.extend(churn("calm", share(35), rng.fork()).await?);
    let is_flat = |usage: &Usage| usage.growth_since(&baseline).is_empty();
    let last = node.rest(RESIDENTS, LAST_REST, is_flat).await?;
    print!("{}", last.table(&baseline));
    let mut faults = last.growth_since(&baseline);

    residents.iter().try_for_each(Pod::remove)?;
    faults.extend(node.stop().await.err().map(|error| format!("{error:#}")));
    pods.extend(residents);
    let mut starts = 0;
    for pod in &pods {
        match pod.audit() {
            Ok(count) => starts += count,
            Err(error) => faults.push(format!("{error:#}")),
        }
    }
    println!("{} pods, {starts} container starts", pods.len());
    Ok(faults)
}

/// Adds and removes pods for `length`, and returns them all.
async fn churn(stretch: &str, length: Duration, mut rng: Rng) -> Result<Vec<Pod>> {
    eprintln!("{stretch}: churning for {length:.0?}");
    let began = Instant::now();
    let lane = async |lane: usize, mut rng: Rng| {
        let mut pods = Vec::new();
        while began.elapsed() < length {
            let pod = Pod::random(format!("{stretch}-{lane}-{}", pods.len()), &mut rng);
            pod.live(&mut rng).await?;
            pods.push(pod);
        }
        anyhow::Ok(pods)
    };
    let lanes = try_join_all((0..LANES).map(|number| lane(number, rng.fork()))).await?;
    let pods: Vec<_> = lanes.into_iter().flatten().collect();
    eprintln!("{stretch}: {} pods came and went", pods.len());
    Ok(pods)
}

/// Kills the shim, the agent or both every few seconds, and leaves them down for up to a second.
async fn kill(node: &mut Node, length: Duration, mut rng: Rng) -> Result<()> {
    let began = Instant::now();
    let mut turns = Vec::new();
    let mut shim_kills = 0;
    let mut agent_kills = 0;
    // However short the run, each is killed.
    while began.elapsed() < length || shim_kills == 0 || agent_kills == 0 {
        sleep(Duration::from_millis(rng.u64(100..4000))).await;
        if turns.is_empty() {
            turns = vec![(true, false), (false, true), (true, true)];
            rng.shuffle(&mut turns);
        }
        let (shim, agent) = turns.remove(0);
        node.crash(shim, agent, Duration::from_millis(rng.u64(..1000))).await?;
        shim_kills += u32::from(shim);
        agent_kills += u32::from(agent);
    }
    eprintln!("kills: {shim_kills} of the shim, {agent_kills} of the agent");
    Ok(())
}

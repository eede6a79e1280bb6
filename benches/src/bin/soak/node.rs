//! The agent, the shim and its keeper, in the lab.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cri_client::Client;
use cri_e2e::{
    Daemon, MANIFESTS, REGISTRY, eventually, keeper_pid, oci_shim_leftovers, run, try_sh,
};
use tokio::time::sleep;

use crate::usage::{self, Reading, Usage};

pub const IMAGE: &str = "busybox:1.36";
pub const AGENT_ROOT: &str = "/var/lib/lab/node-agent";
pub const LEDGERS: &str = "/var/lib/lab/ledgers";
const LOGS: &str = "/run/lab/{node-agent,oci-shim}.log /run/oci-shim/*/keeper.log";
const HEALTH_PORT: &str = "10248";
/// How long clean-up may take. It covers one pass of the agent's container collector.
const CLEAN_UP: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(250);

pub struct Node {
    agent: Daemon,
    shim: Daemon,
    keeper: u32,
    cri: Client,
    /// The processes that the lab had before ours.
    bystanders: BTreeSet<u32>,
}

impl Node {
    pub async fn start() -> Result<Self> {
        let bystanders = processes()?;
        fs::create_dir(LEDGERS)?;
        let shim = Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await;
        let cri = Client::connect(shim.socket()).await?;
        cri.pull(IMAGE).await?;
        let flags = [
            ["--runtime-endpoint", shim.socket()],
            ["--manifests", MANIFESTS],
            ["--root", AGENT_ROOT],
            ["--health-port", HEALTH_PORT],
        ];
        let agent = Daemon::start("node-agent", flags.as_flattened()).await;
        Ok(Self { agent, shim, keeper: keeper_pid().await, cri, bystanders })
    }

    /// Sends SIGKILL to those chosen, and starts them again after `downtime`.
    pub async fn crash(&mut self, shim: bool, agent: bool, downtime: Duration) -> Result<()> {
        self.check_alive()?;
        // An agent that finds no runtime as it starts exits, as the kubelet does. So the shim comes
        // back first, and is not killed under an agent that is still starting.
        if !agent {
            eventually("the agent to serve", async || metrics().await).await;
        }
        let chosen = [shim.then_some(&mut self.shim), agent.then_some(&mut self.agent)];
        let victims: Vec<_> = chosen.into_iter().flatten().collect();
        futures::future::join_all(victims.iter().map(|victim| victim.kill())).await;
        sleep(downtime).await;
        for victim in victims {
            victim.start_again().await;
        }
        Ok(())
    }

    /// Waits until only `residents` pods are left. Then gives the lowest usage seen in `length`, or
    /// sooner once that is `low_enough`.
    pub async fn rest(
        &self,
        residents: usize,
        length: Duration,
        low_enough: impl Fn(&Usage) -> bool,
    ) -> Result<Usage> {
        eventually("only the resident pods to be left", async || {
            let sandboxes = self.cri.sandboxes().await?;
            ensure!(sandboxes.len() == residents, "there are {sandboxes:?}");
            anyhow::Ok(())
        })
        .await;
        let began = Instant::now();
        let mut lowest = self.usage().await?;
        while began.elapsed() < length && !low_enough(&lowest) {
            sleep(POLL).await;
            lowest.lower_to(&self.usage().await?);
        }
        Ok(lowest)
    }

    /// Checks, while pods run, that `traces` finds every kind of resource. Otherwise an empty
    /// result at the end would not prove that nothing is left.
    pub async fn check_that_traces_are_seen(&self) -> Result<()> {
        let traces = traces().await;
        let of_shim = ["process", "namespace", "mount", "veth", "cgroup", "lease", "state"];
        for kind in of_shim.into_iter().chain(["volume", "agent state", "log"]) {
            let is_seen = traces.lines().any(|line| line.starts_with(&format!("{kind}: ")));
            ensure!(is_seen, "the search for leftovers finds no {kind} of running pods");
        }
        Ok(())
    }

    /// Call it once the last manifest is removed. Checks that no pod's resources are left, stops
    /// the agent and the shim, and checks that no process is left.
    pub async fn stop(self) -> Result<()> {
        until_empty(async || Ok(traces().await)).await?;
        self.check_alive()?;
        for (name, daemon) in self.daemons() {
            let code = daemon.terminate().await;
            ensure!(code == Some(0), "the {name} answered SIGTERM with exit code {code:?}");
        }
        until_empty(async || {
            let describe = |pid| {
                let command = fs::read_to_string(format!("/proc/{pid}/cmdline"));
                format!("process: {pid} {}\n", command.unwrap_or_default().replace('\0', " "))
            };
            Ok(processes()?.difference(&self.bystanders).map(describe).collect())
        })
        .await?;
        let panics = try_sh(&format!("grep -A1 'panicked at' {LOGS}")).await.stdout;
        ensure!(panics.is_empty(), "a task panicked:\n{panics}");
        Ok(())
    }

    fn daemons(&self) -> [(&str, &Daemon); 2] {
        [("agent", &self.agent), ("shim", &self.shim)]
    }

    fn check_alive(&self) -> Result<()> {
        for (name, daemon) in self.daemons() {
            ensure!(daemon.is_running(), "the {name} ended by itself");
        }
        Ok(())
    }

    async fn usage(&self) -> Result<Usage> {
        self.check_alive()?;
        let metrics = metrics().await?;
        let tasks = metrics.lines().find_map(|line| line.strip_prefix("node_agent_tasks "));
        let mut agent = usage::of_process(self.agent.pid())?;
        agent.push(Reading::tasks(tasks.context("the agent reports no tasks")?.parse()?));
        let keeper = usage::of_process(self.keeper).context("the keeper ended")?;
        Ok(Usage { agent, shim: usage::of_process(self.shim.pid())?, keeper })
    }
}

/// Copies the logs out of the lab, to a directory beside this program.
pub async fn save_logs() -> Result<PathBuf> {
    let directory = std::env::current_exe()?.with_file_name("soak-logs");
    fs::create_dir_all(&directory)?;
    run("bash", &["-c", &format!(r#"cp {LOGS} "$0""#), &directory.to_string_lossy()], b"").await;
    Ok(directory)
}

async fn metrics() -> Result<String> {
    let url = format!("http://127.0.0.1:{HEALTH_PORT}/metrics");
    let outcome = run("curl", &["-sSf", "--max-time", "10", "--noproxy", "*", &url], b"").await;
    ensure!(outcome.success(), "cannot read the agent's metrics: {}", outcome.stderr);
    Ok(outcome.stdout)
}

/// One line for each thing that the shim or the agent holds for some pod.
async fn traces() -> String {
    let of_agent = format!(
        "sed -n '\\|{AGENT_ROOT}/|s/^/volume: /p' /proc/self/mountinfo
        find {AGENT_ROOT}/{{pods,status}} -mindepth 1 -maxdepth 1 -printf 'agent state: %p\\n'
        find /var/log/pods -mindepth 1 -maxdepth 1 -printf 'log: %p\\n'"
    );
    format!("{}\n{}", oci_shim_leftovers().await, try_sh(&of_agent).await.stdout).trim().into()
}

async fn until_empty(leftovers: impl AsyncFn() -> Result<String>) -> Result<()> {
    let began = Instant::now();
    loop {
        let left = leftovers().await?;
        if left.is_empty() {
            return Ok(());
        }
        ensure!(began.elapsed() < CLEAN_UP, "these are left:\n{left}");
        sleep(POLL).await;
    }
}

fn processes() -> Result<BTreeSet<u32>> {
    let entries = fs::read_dir("/proc")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

//! The load that nodes put on an API server: many agents on the fake runtime, in this process, beside
//! one real kubelet on containerd. `benches/fleet` builds everything and starts this in a lab.
//!
//! Each node has one Deployment, whose pods mount a token and a ConfigMap as nearly all pods do. The API
//! server's audit log is counted while nothing changes, and while every Deployment replaces its pods.

mod audit;

use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use cri_e2e::{
    CLIENT_CA, Containerd, Daemon, NODE_IP, NODE_NAME, SCRATCH, eventually_within, run, sh, try_sh,
};
use cri_server_kit::fake::FakeRuntime;
use node_agent::console::Console;
use node_agent::{Agent, Options, Root};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::audit::Window;

const PATIENCE: Duration = Duration::from_secs(3600);
/// How long to wait after a rollout, for the last pod statuses and Events to be sent.
const SETTLE: Duration = Duration::from_secs(20);

/// Counts the requests of agents and of a kubelet, and fails if an agent makes more.
#[derive(Debug, Parser)]
struct Args {
    /// How many agents run
    #[arg(long, default_value_t = 200)]
    agents: usize,
    /// How many pods each node has
    #[arg(long, default_value_t = 25)]
    pods: usize,
    /// How long the idle stretch lasts. Watches are renewed within 20 minutes.
    #[arg(long, default_value_t = 1200)]
    idle_seconds: u64,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(
        std::env::var_os("IN_LAB").is_some(),
        "this needs the lab: start it through benches/fleet"
    );
    let is_no_more = tokio::runtime::Runtime::new()?.block_on(compare(&args))?;
    println!(
        "\nan agent makes {} requests than the kubelet",
        if is_no_more { "no more" } else { "MORE" }
    );
    Ok(if is_no_more { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn compare(args: &Args) -> Result<bool> {
    start_control_plane().await?;
    let containerd = Daemon::containerd(Containerd::V2).await;
    Daemon::kubelet(containerd.socket(), &["--kubeconfig", "/run/lab/kubelet.kubeconfig"]).await;
    let mut nodes = vec![NODE_NAME.to_owned()];
    for number in 0..args.agents {
        let name = format!("agent-{number}");
        start_agent(&name).await?;
        nodes.push(name);
    }

    roll_out(&nodes, args.pods, "1").await?;
    println!("{} agents and a kubelet run {} pods", args.agents, nodes.len() * args.pods);
    let window = Window::open()?;
    sleep(Duration::from_secs(args.idle_seconds)).await;
    let idle = window.report("Idle", args.agents)?;
    let window = Window::open()?;
    roll_out(&nodes, args.pods, "2").await?;
    Ok(window.report("A rollout of every pod", args.agents)? && idle)
}

async fn start_control_plane() -> Result<()> {
    fs::write("/run/lab/audit.yaml", audit::POLICY)?;
    sh(&format!(
        "lab apiserver --client-ca-file {CLIENT_CA} --audit-policy-file /run/lab/audit.yaml \
          --audit-log-path {} --audit-log-maxsize 100000
        lab controllers deployment,replicaset --kube-api-qps 200 --kube-api-burst 200
        kubectl create serviceaccount default
        kubectl create configmap settings --from-literal colour=teal
        cd /run/lab
        for user in agent kubelet; do
          openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -CA ca.crt -CAkey ca.key \
            -subj /O=system:masters/CN=$user -keyout $user.key -out $user.crt
          export KUBECONFIG=$user.kubeconfig
          kubectl config set-cluster lab --server https://127.0.0.1:6443 --insecure-skip-tls-verify
          kubectl config set-credentials $user --client-certificate $user.crt --client-key $user.key
          kubectl config set-context lab --cluster lab --user $user
          kubectl config use-context lab
        done",
        audit::LOG
    ))
    .await;
    Ok(())
}

async fn start_agent(name: &str) -> Result<()> {
    let root = format!("{SCRATCH}/{name}");
    #[rustfmt::skip]
    let options = Options::parse_from([
        "node-agent", "--kubeconfig", "/run/lab/agent.kubeconfig", "--node-name", name, "--node-ip", NODE_IP,
        "--root", &root, "--pod-logs-dir", &format!("{root}/logs"),
    ]);
    let client = cri_client::Client::from_service(FakeRuntime::new());
    let root = Root::open(&options)?;
    let agent = Agent::new(&options, &root, client, Console::new(std::io::sink())).await?;
    tokio::spawn(agent.run(std::future::pending()));
    Ok(())
}

/// Returns once every node has only pods of this version, all of them ready.
async fn roll_out(nodes: &[String], pods: usize, version: &str) -> Result<()> {
    let items = Vec::from_iter(nodes.iter().map(|node| deployment(node, pods, version)));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let applied = run("kubectl", &["apply", "--server-side", "-f", "-"], list.as_bytes()).await;
    ensure!(applied.success(), "{}", applied.stderr);
    let done = format!(
        "kubectl get replicasets -l version={version} -o json | jq -e '[.items[].status.readyReplicas // 0] | add == {}' &&
        kubectl get --raw '/api/v1/pods?limit=1&labelSelector=version!%3D{version}' | jq -e '.items == []'",
        nodes.len() * pods
    );
    eventually_within(PATIENCE, "the rollout", async || {
        sleep(Duration::from_secs(5)).await;
        try_sh(&done).await.success()
    })
    .await;
    sleep(SETTLE).await;
    Ok(())
}

fn deployment(node: &str, replicas: usize, version: &str) -> Value {
    let sources =
        json!([{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "settings"}}]);
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": node},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"node": node}},
            "template": {
                "metadata": {"labels": {"node": node, "version": version}},
                "spec": {
                    "nodeName": node,
                    "serviceAccountName": "default",
                    // Otherwise the kubelet keeps warning that the lab has no cluster DNS.
                    "dnsPolicy": "Default",
                    "terminationGracePeriodSeconds": 1,
                    "volumes": [{"name": "access", "projected": {"sources": sources}}],
                    "containers": [{
                        "name": "app",
                        "image": "busybox:1.36",
                        "command": ["sh", "-c", "trap exit TERM; sleep 99999 & wait"],
                        "volumeMounts": [{"name": "access", "mountPath": "/access"}],
                    }],
                },
            },
        },
    })
}

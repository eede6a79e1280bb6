//! `cri`: the pods, logs and processes of a node, from its container runtime's socket.

mod commands;
mod output;
mod select;
mod table;
mod terminal;

use std::path::PathBuf;
use std::process::exit;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use cri_client::{Client, Discovery};

use crate::commands::{check, events, exec, logs, ps, pull, top, whois};
use crate::output::Output;

/// Looks at the pods, logs and processes of a Kubernetes node, through its container runtime.
#[derive(Debug, Parser)]
#[command(name = "cri", version, after_help = AFTER_HELP)]
struct Args {
    #[command(subcommand)]
    command: Command,
    /// The runtime's socket, as a path or unix:// URL [default: found automatically]
    #[arg(long, short = 'r', global = true, value_name = "SOCK", help_heading = "Global options")]
    endpoint: Option<String>,
    /// Where the host's root directory is mounted, when this runs in a container
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    host_root: Option<PathBuf>,
    /// Print JSON, one object on each line
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
}

const AFTER_HELP: &str = "\
Without --endpoint, the socket is $CONTAINER_RUNTIME_ENDPOINT, or the one in /etc/crictl.yaml, or the
first to answer among those of k3s, k0s, MicroK8s, containerd, CRI-O and cri-dockerd. It usually
belongs to root.

Examples:
  cri ps -n kube-system
  cri logs -f -l app=web
  cri exec -it web -- sh
  cri whois 4711";

#[derive(Debug, Subcommand)]
enum Command {
    /// List containers
    Ps(ps::Args),
    /// Show the CPU and memory use of each pod, live
    Top(top::Args),
    /// Print the logs of a pod, a container, a label or the whole node
    Logs(logs::Args),
    /// Print containers' and sandboxes' starts and ends as they happen
    Events(events::Args),
    /// Run a command in a container
    Exec(exec::Args),
    /// Say which container and pod a process of the host belongs to
    Whois(whois::Args),
    /// Pull an image
    Pull(pull::Args),
    /// Test whether the runtime keeps the rules that the kubelet relies on
    Check(check::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(cri completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() {
    let args = Args::try_parse().unwrap_or_else(|error| usage_error(&error));
    let code = start(args).unwrap_or_else(|error| {
        // The reader of the pipe, such as `head`, has exited. That is not a failure.
        if error.is::<output::Closed>() {
            return 0;
        }
        output::warn(format_args!("{error:#}"));
        1
    });
    exit(code);
}

/// A bad command line gets one line: the first paragraph of clap's report.
fn usage_error(error: &clap::Error) -> ! {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let report = error.to_string();
    let problem = report.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let problem: Vec<_> = problem.lines().map(str::trim).collect();
    output::warn(format_args!("{} (see --help)", problem.join(" ")));
    exit(2);
}

fn start(args: Args) -> Result<i32> {
    let _log = std::env::var_os("RUST_LOG").map(|_| cri_server_kit::logging::init()).transpose()?;
    // Commands write to the output from this thread. The worker keeps reading the runtime's event
    // stream meanwhile, since containerd stalls for a subscriber that does not.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(run(args));
    // Dropping it would wait for the thread that is blocked reading stdin.
    runtime.shutdown_background();
    outcome
}

/// Gives the exit status.
async fn run(args: Args) -> Result<i32> {
    let Args { command, endpoint, host_root, json } = args;
    let connect = connect(endpoint, host_root);
    let out = Output { json };
    match command {
        Command::Ps(args) => ps::run(&connect.await?, args, out).await,
        Command::Top(args) => top::run(&connect.await?, args, out).await,
        Command::Logs(args) => output::until_closed(logs::run(&connect.await?, args, out)).await,
        Command::Events(args) => {
            output::until_closed(events::run(&connect.await?, args, out)).await
        }
        Command::Exec(args) => exec::run(&connect.await?, args, out).await,
        Command::Whois(args) => whois::run(&connect.await?, args, out).await,
        Command::Pull(args) => pull::run(&connect.await?, args, out).await,
        Command::Check(args) => check::run(&connect.await?, args, out).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "cri", &mut script);
            out.write(&script).map(|()| 0)
        }
    }
}

async fn connect(endpoint: Option<String>, host_root: Option<PathBuf>) -> Result<Client> {
    let mut builder = match (endpoint, &host_root) {
        (Some(endpoint), _) => Client::builder(endpoint.as_str()),
        (None, Some(root)) => Discovery::new().host_root(root).find().await?,
        (None, None) => Discovery::new().find().await?,
    };
    if let Some(root) = host_root {
        builder = builder.host_root(root);
    }
    Ok(builder.connect().await?)
}

//! `cri exec`.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use cri_client::streaming::{Child, ChildOutput, Terminal};
use cri_client::v1::ContainerState;
use cri_client::{Client, ContainerId};
use serde_json::json;
use tokio::io::{AsyncWrite, copy, copy_buf, stderr, stdin, stdout};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::Output;
use crate::select::{Selector, Target};
use crate::terminal;

/// What a shell reports for a command that SIGPIPE ended. The command's own status is unknown.
const CLOSED_PIPE: i32 = 141;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit status is the command's. With --json, its output is collected and printed when it has ended.

Examples:
  cri exec web -- cat /etc/hosts
  cri exec -it -c nginx shop/web -- sh")]
pub struct Args {
    /// Pass standard input on to the command
    #[arg(long = "stdin", short = 'i')]
    stdin: bool,
    /// Give the command a terminal
    #[arg(long, short)]
    tty: bool,
    /// The container, if the pod has several
    #[arg(long, short, value_name = "NAME")]
    container: Option<String>,
    #[command(flatten)]
    selector: Selector,
    /// POD, NAMESPACE/POD or the start of a container's id
    target: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    ensure!(!(args.tty && out.json), "--json collects the output, so it cannot be used with --tty");
    let id = choose(cri, &args).await?;
    let mut child = cri.exec(id, &args.command).stdin(args.stdin).tty(args.tty).await?;
    if let Some(mut input) = child.stdin.take() {
        tokio::spawn(async move { copy(&mut stdin(), &mut input).await });
    }
    if out.json {
        let output = child.wait_with_output().await?;
        out.objects([json!({
            "exit_code": output.status.code(),
            "stdout": String::from_utf8_lossy(&output.stdout),
            "stderr": String::from_utf8_lossy(&output.stderr),
        })])?;
        return Ok(output.status.code());
    }

    let shutdown = terminal::shutdown_signal()?;
    let is_interactive = args.tty && args.stdin && io::stdin().is_terminal();
    let _raw = is_interactive.then(terminal::raw_mode).transpose()?;
    if let Some(terminal) = child.terminal() {
        tokio::spawn(follow_size(terminal));
    }
    tokio::select! {
        status = relay(child) => status,
        status = shutdown => Ok(status),
    }
}

async fn choose(cri: &Client, args: &Args) -> Result<ContainerId> {
    let mut target = Target::find(cri, &args.target, &args.selector).await?;
    target.narrow(args.container.as_deref())?;
    target.containers.retain(|container| container.state == ContainerState::Running);
    match (&target.containers[..], &args.container) {
        ([container], _) => Ok(container.id.clone()),
        ([], _) if target.is_container => {
            bail!("container {} of {target} is not running", args.target)
        }
        ([], Some(name)) => bail!("container {name:?} of {target} is not running"),
        ([], None) => bail!("{target} has no running container"),
        _ => bail!("{target} runs several containers; choose one with -c: {}", target.names()),
    }
}

async fn relay(mut child: Child) -> Result<i32> {
    match tokio::try_join!(show(child.stdout.take(), stdout()), show(child.stderr.take(), stderr()))
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(CLOSED_PIPE),
        Err(error) => Err(error.into()),
        Ok(_) => Ok(child.wait().await?.code()),
    }
}

async fn show(output: Option<ChildOutput>, mut to: impl AsyncWrite + Unpin) -> io::Result<u64> {
    match output {
        Some(mut output) => copy_buf(&mut output, &mut to).await,
        None => Ok(0),
    }
}

async fn follow_size(remote: Terminal) -> Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    loop {
        let (columns, rows) = terminal::size();
        remote.resize(columns, rows).await?;
        changes.recv().await;
    }
}

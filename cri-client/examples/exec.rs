//! Runs a command in a container: `exec ID CMD...`, on a terminal if this program is on one.
//! It reads `CONTAINER_RUNTIME_ENDPOINT`, or finds the runtime.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::process::exit;

use cri_client::Client;
use cri_client::streaming::{ChildOutput, Terminal};
use termion::raw::IntoRawMode;
use tokio::io::{AsyncWrite, copy, copy_buf, stderr, stdin, stdout};
use tokio::signal::unix::{SignalKind, signal};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned()).collect();
    let result = match arguments.as_slice() {
        [id, command @ ..] if !id.starts_with('-') && !command.is_empty() => run(id, command).await,
        _ => Err("usage: exec ID CMD...".into()),
    };
    // Returning would wait for the thread that is blocked reading stdin.
    exit(result.inspect_err(|error| eprintln!("{error}")).unwrap_or(1));
}

async fn run(id: &str, command: &[String]) -> Result<i32> {
    let tty = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut child = Client::discover().await?.exec(id, command).stdin(true).tty(tty).await?;

    let mut terminated = signal(SignalKind::terminate())?;
    let _raw = tty.then(|| io::stdout().into_raw_mode()).transpose()?;
    if let Some(terminal) = child.terminal() {
        tokio::spawn(follow_size(terminal));
    }
    if let Some(mut input) = child.stdin.take() {
        tokio::spawn(async move { copy(&mut stdin(), &mut input).await });
    }
    let out = show(child.stdout.take(), stdout());
    let err = show(child.stderr.take(), stderr());
    let finish = async {
        tokio::try_join!(out, err)?;
        Ok(child.wait().await?.code())
    };
    tokio::select! {
        code = finish => code,
        _ = terminated.recv() => Ok(128 + SignalKind::terminate().as_raw_value()),
    }
}

async fn show(output: Option<ChildOutput>, mut to: impl AsyncWrite + Unpin) -> io::Result<u64> {
    match output {
        Some(mut output) => copy_buf(&mut output, &mut to).await,
        None => Ok(0),
    }
}

async fn follow_size(terminal: Terminal) -> Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    loop {
        let (columns, rows) = termion::terminal_size()?;
        terminal.resize(columns, rows).await?;
        changes.recv().await;
    }
}

//! Runs a command in a container: `exec ID CMD...`, on a terminal if this program is on one.
//! It reads `CONTAINER_RUNTIME_ENDPOINT`, or finds the runtime.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::process::exit;

use cri_client::Client;
use cri_client::streaming::{ChildOutput, Terminal};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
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
    let _raw = tty.then(RawMode::enter).transpose()?;
    if let Some(terminal) = child.terminal() {
        tokio::spawn(follow_size(terminal));
    }
    if let Some(mut input) = child.stdin.take() {
        tokio::spawn(async move { copy(&mut stdin(), &mut input).await });
    }
    let (out, err) = (show(child.stdout.take(), stdout()), show(child.stderr.take(), stderr()));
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
        let size = tcgetwinsize(io::stdout())?;
        terminal.resize(size.ws_col, size.ws_row).await?;
        changes.recv().await;
    }
}

/// Passes every key on untouched, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

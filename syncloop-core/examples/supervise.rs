//! Keeps the programs named in a directory running: `supervise DIRECTORY`.
//!
//! Each file is one service and holds its shell command, such as `exec python3 -m http.server`.
//! Add a file to start a service, edit it to replace the service, and delete it to stop it. A
//! program that exits is started again with backoff. Ctrl-C or SIGTERM stops them all.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use futures_util::future::select;
use rustix::process::{Pid, Signal, kill_process_group};
use syncloop_core::{Ending, Handler, Manager, Outcome, Step, SyncLoop, Update};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

/// The command is part of the key, so an edit ends one instance and begins another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Service {
    name: String,
    command: String,
}

/// A program and the process group that it leads. Dropping it kills whatever is left of the group.
struct Program {
    child: Child,
    group: Pid,
}

impl Program {
    fn start(command: &str) -> io::Result<Self> {
        let mut shell = Command::new("sh");
        let child = shell.args(["-c", command]).stdin(Stdio::null()).process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { child, group: group.ok_or(io::Error::other("the program has no process id"))? })
    }

    fn signal(&self, signal: Signal) {
        _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

struct Supervisor;

impl Handler for Supervisor {
    type Key = Service;
    type Spec = ();
    type State = Option<Program>;
    type Error = io::Error;

    /// The new version of a service starts when the old one has stopped.
    fn exclusive_name(service: &Service, (): &()) -> Option<String> {
        Some(service.name.clone())
    }

    /// Lasts as long as the program runs. Its exit is an error, so the loop restarts it with
    /// backoff.
    async fn sync(&self, step: &Step<Self>, state: &mut Self::State) -> io::Result<Outcome> {
        let program = state.insert(Program::start(&step.key().command)?);
        tracing::info!(pid = program.child.id(), "started");
        let status = program.child.wait().await;
        *state = None;
        Err(io::Error::other(format!("ended with {}", status?)))
    }

    async fn terminate(&self, ending: &Ending<Self>, state: &mut Self::State) -> io::Result<()> {
        let Some(program) = state else { return Ok(()) };
        program.signal(Signal::TERM);
        select(Box::pin(program.child.wait()), Box::pin(ending.grace().expired())).await;
        program.signal(Signal::KILL);
        let status = program.child.wait().await?;
        tracing::info!(cause = %ending.cause(), "stopped with {status}");
        Ok(())
    }
}

async fn read_services(dir: &Path) -> io::Result<Vec<(Service, ())>> {
    let mut services = Vec::new();
    let mut entries = tokio::fs::read_dir(dir).await?;
    while let Some(entry) = entries.next_entry().await? {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_editors = name.starts_with(['.', '#']) || name.ends_with('~');
        if is_editors || !tokio::fs::metadata(entry.path()).await.is_ok_and(|it| it.is_file()) {
            continue;
        }
        let text = tokio::fs::read_to_string(entry.path()).await;
        let text = text.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        let command = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim().to_owned();
        if !command.is_empty() {
            services.push((Service { name, command }, ()));
        }
    }
    Ok(services)
}

pub(crate) async fn supervise(dir: PathBuf, shutdown: impl Future) -> io::Result<()> {
    let unreadable = |error| io::Error::other(format!("{}: {error}", dir.display()));
    read_services(&dir).await.map_err(unreadable)?;

    let mut services = SyncLoop::new().name("services");
    let feed = services.feed("directory");
    // A scan that fails sends nothing, so the services stay as they are.
    let scan = Manager::periodic(Duration::from_millis(500), move || {
        let dir = dir.clone();
        let feed = feed.clone();
        async move { read_services(&dir).await.map(|services| feed.send(Update::set(services))) }
    });
    let services = services.manager("scan", scan).grace_period(Duration::from_secs(5));
    services.terminate_on_shutdown(true).run(Supervisor, shutdown).await.map_err(io::Error::other)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<ExitCode> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = select(Box::pin(interrupt.recv()), Box::pin(terminate.recv()));
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match &arguments[..] {
        [dir] if dir != "--help" => supervise(dir.into(), shutdown).await,
        _ => Err(io::Error::other("usage: supervise DIRECTORY (each file holds a shell command)")),
    };
    let result = result.inspect_err(|error| eprintln!("{error}"));
    Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

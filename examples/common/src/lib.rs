//! What the example programs share: flags, logging, signals, the exit status and a few helpers.

pub mod heap;
#[cfg(target_os = "linux")]
mod mount;
mod util;

use std::fmt;
use std::io::Write;
use std::pin::Pin;
use std::process::ExitCode;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use clap::Parser;
use cri_server_kit::cri_api::escape_controls;
use cri_server_kit::logging;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

#[cfg(target_os = "linux")]
pub use self::mount::mount_setattr;
pub use self::util::{if_present, lock, unblock};

/// How long the exit waits for blocking tasks that are still running.
const BLOCKING_TASK_GRACE: Duration = Duration::from_secs(2);

/// Completes on the first SIGTERM or SIGINT. Every clone completes.
#[derive(Clone)]
pub struct Shutdown(Shared<BoxFuture<'static, ()>>);

impl Shutdown {
    /// Installs the handlers at once, so that a signal during start-up is not missed.
    fn listen() -> std::io::Result<Self> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let first_signal = async move {
            let signal = tokio::select! {
                _ = terminate.recv() => "SIGTERM",
                _ = interrupt.recv() => "SIGINT",
            };
            tracing::info!(signal, "shutting down");
        };
        Ok(Self(first_signal.boxed().shared()))
    }
}

impl Future for Shutdown {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").finish_non_exhaustive()
    }
}

/// Runs `program` on a multi-threaded runtime, logging to stderr as `RUST_LOG` says (default
/// `info`).
///
/// A bad flag gives one line on stderr and status 2; an error from `program`, one line and status
/// 1.
pub fn run<A, F>(program: impl FnOnce(A, Shutdown) -> F) -> ExitCode
where
    A: Parser,
    F: Future<Output = anyhow::Result<()>>,
{
    run_with(|_| Builder::new_multi_thread(), program)
}

/// Like [`run`], on the runtime that `runtime` describes. I/O and timers are switched on for it.
pub fn run_with<A, F>(
    runtime: impl FnOnce(&A) -> Builder,
    program: impl FnOnce(A, Shutdown) -> F,
) -> ExitCode
where
    A: Parser,
    F: Future<Output = anyhow::Result<()>>,
{
    let args = match A::try_parse() {
        Ok(args) => args,
        Err(error) if error.use_stderr() => return fail::<A>(&flag_error(&error), 2),
        Err(help_or_version) => help_or_version.exit(),
    };
    heap::use_one_arena();
    let log = match logging::init() {
        Ok(log) => log,
        Err(error) => return fail::<A>(&error.to_string(), 1),
    };

    let runtime = runtime(&args).enable_all().build().context("cannot start the async runtime");
    let outcome = runtime.and_then(|runtime| {
        runtime.spawn(heap::trim_periodically());
        let outcome = runtime.block_on(async {
            program(args, Shutdown::listen().context("cannot listen for signals")?).await
        });
        runtime.shutdown_timeout(BLOCKING_TASK_GRACE);
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log.print(&last_line::<A>(&with_causes(&error)));
            ExitCode::FAILURE
        }
    }
}

fn fail<A: Parser>(message: &str, status: u8) -> ExitCode {
    // With stderr closed, the status is all that is left to report with.
    let _ = writeln!(std::io::stderr(), "{}", last_line::<A>(message));
    ExitCode::from(status)
}

fn last_line<A: Parser>(message: &str) -> String {
    format!("{}: {}", A::command().get_name(), escape_controls(&one_line(message)))
}

/// The first paragraph of clap's report, without the usage that follows it.
fn flag_error(error: &clap::Error) -> String {
    let report = error.to_string();
    let problem = report.split("\n\n").next().unwrap_or_default();
    format!("{} (see --help)", problem.trim_start_matches("error: ").trim_end())
}

/// Like anyhow's `{:#}`, but leaves out causes that an outer message already quotes, as kube's do.
fn with_causes(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

fn one_line(text: &str) -> String {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Parser)]
    struct Args {
        #[arg(long)]
        listen: String,
    }

    #[test]
    fn a_missing_flag_is_named_on_one_line() {
        let error = Args::try_parse_from(["program"]).unwrap_err();
        assert_eq!(
            one_line(&flag_error(&error)),
            "the following required arguments were not provided: --listen <LISTEN> (see --help)"
        );
    }

    #[test]
    fn each_cause_appears_once() {
        let error = anyhow::anyhow!("disk full").context("writing: disk full").context("starting");
        assert_eq!(with_causes(&error), "starting: writing: disk full");
    }
}

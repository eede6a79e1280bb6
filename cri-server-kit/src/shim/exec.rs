//! Commands run in a container: each is reaped, and killed first if its client leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cri_api::v1::{ExecSyncRequest, ExecSyncResponse, Signal};
use cri_api::{Context, Error, ErrorKind, Result, async_trait, time};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::containers::wait_for_exit;
use super::core::Core;
use super::error::{ok_if_gone, shutting_down};
use super::output::Drain;
use super::task::catch_panic;
use crate::backend::{Container, ExecSpec, Exit, Process, Reader, Sandbox, Spawned};

/// For both streams together, so that the reply fits the client's 16 MiB message limit.
const OUTPUT_LIMIT: usize = (16 << 20) - 1024;
/// How long a timed-out `ExecSync` or a closing shim waits to see a killed process go.
const REAP_WAIT: Duration = Duration::from_secs(2);

impl Core {
    pub(crate) fn running_container(&self, id: &str) -> Result<Container> {
        let container = self.index.container(id)?;
        container.0.require_running()?;
        Ok(container)
    }

    pub(crate) fn ready_sandbox(&self, id: &str) -> Result<Sandbox> {
        let sandbox = self.index.sandbox(id)?;
        sandbox.0.require_ready()?;
        Ok(sandbox)
    }

    /// Starts a command. Dropping the result's `process`, or this call, kills it. Its
    /// [`Process::wait`] is cancel safe and may be called any number of times.
    pub(crate) async fn exec(
        self: &Arc<Self>,
        container: &Container,
        spec: ExecSpec,
    ) -> Result<Spawned> {
        container.0.require_running()?;
        if spec.command.is_empty() {
            return Err(Error::invalid_argument("cmd is empty"));
        }
        let container = container.clone();
        self.mutate(&Context::new(), |op| async move {
            let spawned =
                op.hook("starting the command", op.backend.exec(&container, &spec)).await?;
            Ok(Spawned::new(op.reap(spawned.process)).with_stdio(spawned.stdio))
        })
        .await
    }

    fn reap(&self, process: Arc<dyn Process>) -> Command {
        let (report, exit) = watch::channel(None);
        let command = Command { process: process.clone(), exit };
        let closed = self.closed.clone();
        // Not `self.spawn`, which would drop the task when the shim closes. The command must be
        // killed then, because the next shim will not know of it.
        self.tasks.spawn(async move {
            let kill_if_abandoned = async {
                closed.run_until_cancelled(report.closed()).await;
                if let Err(error) = ok_if_gone(catch_panic(process.signal(Signal::Sigkill)).await) {
                    tracing::warn!(%error, "cannot kill an abandoned command");
                }
                std::future::pending().await
            };
            let out_of_time = async {
                closed.cancelled().await;
                tokio::time::sleep(REAP_WAIT).await;
            };
            let exit = tokio::select! {
                biased;
                exit = wait_for_exit(&*process) => exit,
                never = kill_if_abandoned => never,
                () = out_of_time => return,
            };
            // If the shim is closing, the exit comes from our own `SIGKILL`, and is not reported as
            // the command's result.
            if !closed.is_cancelled() {
                report.send_replace(Some(exit));
            }
        });
        command
    }

    pub(super) async fn exec_sync(
        self: &Arc<Self>,
        request: ExecSyncRequest,
    ) -> Result<ExecSyncResponse> {
        let container = self.running_container(&request.container_id)?;
        let limit =
            if request.timeout > 0 { time::from_seconds(request.timeout) } else { Duration::MAX };
        let timed_out =
            || Error::new(ErrorKind::TimedOut, format!("the command timed out after {limit:?}"));
        let expiry = tokio::time::sleep(limit);
        tokio::pin!(expiry);

        let Spawned { process, stdio, .. } = tokio::select! {
            biased;
            started = self.exec(&container, ExecSpec::new(request.cmd)) => started?,
            () = &mut expiry => return Err(timed_out()),
        };
        drop(stdio.stdin);
        let ended = CancellationToken::new();
        let room = AtomicUsize::new(OUTPUT_LIMIT);
        let wait = async {
            let exit = tokio::select! {
                biased;
                exit = process.wait() => exit?,
                () = &mut expiry => {
                    let kill = async { process.signal(Signal::Sigkill).await.and(process.wait().await) };
                    // If this fails, dropping the process tries again in the background.
                    let _ = timeout(REAP_WAIT, kill).await;
                    return Err(timed_out());
                }
            };
            ended.cancel();
            Ok(exit)
        };
        let stdout = collect(stdio.stdout, &ended, &room);
        let stderr = collect(stdio.stderr, &ended, &room);
        let (exit, stdout, stderr) = tokio::try_join!(wait, stdout, stderr)?;

        let mut response = ExecSyncResponse::new().with_exit_code(exit.code);
        (response.stdout, response.stderr) = (stdout, stderr);
        Ok(response)
    }
}

/// Collects output up to the `room` that both streams share. The rest is read and discarded, so
/// that the command never blocks on a full pipe.
async fn collect(
    reader: Option<Reader>,
    ended: &CancellationToken,
    room: &AtomicUsize,
) -> Result<Vec<u8>> {
    let mut drain = Drain::new(reader, ended);
    let mut kept = Vec::new();
    while let Some(chunk) = drain.next().await {
        let fits = chunk.len().min(room.load(Ordering::Relaxed));
        room.fetch_sub(fits, Ordering::Relaxed);
        kept.extend_from_slice(&chunk[..fits]);
    }
    Ok(kept)
}

/// The handle that a client gets on a command. The backend's `wait` runs in a task of the shim,
/// which publishes the exit in `exit`.
struct Command {
    process: Arc<dyn Process>,
    exit: watch::Receiver<Option<Exit>>,
}

#[async_trait]
impl Process for Command {
    async fn wait(&self) -> Result<Exit> {
        let mut exit = self.exit.clone();
        let exit = exit.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        exit.ok_or_else(shutting_down)
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal).await
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.process.resize(columns, rows).await
    }

    fn pid(&self) -> Option<u32> {
        self.process.pid()
    }
}

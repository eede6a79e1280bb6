//! Commands run in a container.

use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::exec::StartExecResults;
use bollard::models::{ExecConfig, ExecInspectResponse};
use bollard::query_parameters::ResizeExecOptions;
use cri_api::v1::Signal;
use cri_api::{Error, Result, async_trait};
use cri_server_kit::backend::{Container, ExecSpec, Exit, Process, Spawned};
use rustix::io::Errno;
use rustix::process::{Pid, kill_process, kill_process_group};

use crate::container::signal_number;
use crate::engine::Engine;
use crate::error::OrFail;
use crate::stdio;

/// Docker sends no event for an exec that fails to start, so waits also poll, ever more slowly.
const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

struct Exec {
    engine: Arc<Engine>,
    api: Docker,
    id: String,
}

pub async fn start(
    engine: &Arc<Engine>,
    container: &Container,
    spec: &ExecSpec,
) -> Result<Spawned> {
    let api = engine.api().await?;
    let name = engine.find(container.id()).await?;
    let config = ExecConfig {
        cmd: Some(spec.command.clone()),
        tty: Some(spec.tty),
        attach_stdin: Some(spec.stdin),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        detach_keys: Some(stdio::DETACH_KEYS.into()),
        ..Default::default()
    };
    let id = api.create_exec(&name, config).await.or_fail("Docker cannot create the exec")?.id;
    // `start_exec` is called without its `tty` flag, so that Docker frames the output even if the
    // exec has a terminal.
    let started = api.start_exec(&id, None).await.or_fail("Docker cannot start the exec")?;
    let StartExecResults::Attached { output, input } = started else {
        return Err(Error::internal("Docker started the exec without its streams"));
    };
    let mut stdio = stdio::split(output);
    if spec.tty {
        stdio.stderr = None;
    }
    if spec.stdin {
        stdio = stdio.with_stdin(input);
    }
    Ok(Spawned::new(Exec { engine: engine.clone(), api, id }).with_stdio(stdio))
}

impl Exec {
    async fn until(
        &self,
        reached: impl Fn(&ExecInspectResponse) -> bool,
    ) -> Result<ExecInspectResponse> {
        let waiter = self.engine.waiters.register(&self.id);
        let mut pause = FIRST_POLL;
        loop {
            let notified = waiter.notified();
            let state = self.api.inspect_exec(&self.id).await.or_fail("cannot inspect the exec")?;
            if reached(&state) {
                return Ok(state);
            }
            let _ = tokio::time::timeout(pause, notified).await;
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }
}

fn has_ended(state: &ExecInspectResponse) -> bool {
    state.running != Some(true) && state.exit_code.is_some()
}

fn pid(state: &ExecInspectResponse) -> Option<Pid> {
    // Pid 1 is refused, since signalling group 1 is `kill(-1)`, which reaches every process.
    Pid::from_raw(i32::try_from(state.pid?).ok().filter(|pid| *pid > 1)?)
}

#[async_trait]
impl Process for Exec {
    async fn wait(&self) -> Result<Exit> {
        // An exec's streams end with the Docker daemon, so the error is not `Unavailable`, which
        // would make the kit retry.
        let state = self.until(has_ended).await.map_err(|it| Error::internal(it.message()))?;
        let code = state.exit_code.and_then(|code| i32::try_from(code).ok());
        Ok(code.map_or_else(Exit::unknown, Exit::code))
    }

    /// Docker has no call for this, so the signal goes to the host process.
    async fn signal(&self, signal: Signal) -> Result<()> {
        let state = self.until(|state| has_ended(state) || pid(state).is_some()).await?;
        let Some(pid) = pid(&state).filter(|_| !has_ended(&state)) else { return Ok(()) };
        let signal = rustix::process::Signal::from_named_raw(signal_number(signal)?)
            .ok_or_else(|| Error::invalid_argument("an exec takes no real-time signals"))?;
        // The runtime makes it a group leader, so its children go too.
        match kill_process_group(pid, signal).or_else(|_| kill_process(pid, signal)) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(Error::internal(format!("cannot signal the exec: {error}"))),
        }
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let size = ResizeExecOptions { w: columns.into(), h: rows.into() };
        self.api.resize_exec(&self.id, size).await.or_fail("cannot resize the terminal")
    }
}

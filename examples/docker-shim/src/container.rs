//! A started container: its end, its signals and its terminal.

use std::sync::Arc;
use std::time::SystemTime;

use bollard::models::ContainerState;
use bollard::query_parameters::ResizeContainerTTYOptions;
use cri_api::v1::Signal;
use cri_api::{Error, Result, async_trait};
use cri_server_kit::backend::{Adopted, Container, Exit, Process, Spawned};
use tokio::sync::Mutex;

use crate::engine::{self, Engine, OrFail};
use crate::logs::LogCopier;
use crate::unified;

struct Running {
    engine: Arc<Engine>,
    container: Container,
    pid: Option<u32>,
    log: Mutex<LogCopier>,
}

pub async fn start(engine: &Arc<Engine>, container: &Container) -> Result<Spawned> {
    let state = engine.start(container.id()).await?;
    set_unified(engine, container, &state).await?;
    Ok(spawned(engine, container, &state, LogCopier::after(None)))
}

pub async fn adopt(engine: &Arc<Engine>, container: &Container) -> Result<Adopted> {
    let Some(state) = engine.state(container.id()).await? else {
        return Ok(Adopted::Exited(exit(None)));
    };
    if time(&state.started_at).is_none() && state.error.as_ref().is_none_or(String::is_empty) {
        return Ok(Adopted::Created);
    }
    let mut log = LogCopier::after(container.last_logged().await);
    if engine::is_running(Some(&state)) {
        // The last shim may have died just after the start. Failing would cost a running container.
        if let Err(error) = set_unified(engine, container, &state).await {
            tracing::warn!(container = %container.id(), %error, "while adopting it");
        }
        return Ok(Adopted::Running(spawned(engine, container, &state, log)));
    }
    log.finish(engine, container).await?;
    Ok(Adopted::Exited(exit(Some(state))))
}

async fn set_unified(engine: &Engine, container: &Container, state: &ContainerState) -> Result<()> {
    unified::apply(engine, container.id(), engine::pid(state), container.resources().unified).await
}

fn spawned(
    engine: &Arc<Engine>,
    container: &Container,
    state: &ContainerState,
    log: LogCopier,
) -> Spawned {
    let (engine, container, pid) = (engine.clone(), container.clone(), engine::pid(state));
    let mut spawned = Spawned::new(Running { engine, container, pid, log: Mutex::new(log) });
    spawned.started_at = time(&state.started_at);
    spawned
}

#[async_trait]
impl Process for Running {
    async fn wait(&self) -> Result<Exit> {
        let mut log = self.log.lock().await;
        let ended = self.engine.ended(self.container.id());
        let state = log.follow_until(&self.engine, &self.container, ended).await??;
        log.finish(&self.engine, &self.container).await?;
        Ok(exit(state))
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.engine.kill(self.container.id(), signal_number(signal)?).await
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let name = self.engine.find(self.container.id()).await?;
        let size = ResizeContainerTTYOptions { w: columns.into(), h: rows.into() };
        let resized = self.engine.api().await?.resize_container_tty(&name, size).await;
        resized.or_fail("cannot resize the terminal")
    }

    fn pid(&self) -> Option<u32> {
        self.pid
    }
}

pub fn signal_number(signal: Signal) -> Result<i32> {
    let unknown = || Error::invalid_argument(format!("this system has no signal {signal:?}"));
    signal.to_os().ok_or_else(unknown)
}

fn exit(state: Option<ContainerState>) -> Exit {
    let Some(state) = state else {
        return Exit::unknown().with_message("Docker no longer has the container");
    };
    let code = state.exit_code.and_then(|code| i32::try_from(code).ok());
    let mut exit = code.map_or_else(Exit::unknown, Exit::code);
    exit.started_at = time(&state.started_at);
    exit.finished_at = time(&state.finished_at);
    exit.with_oom_killed(state.oom_killed == Some(true))
        .with_message(state.error.unwrap_or_default())
}

/// Docker gives the year 1 for what has not happened.
fn time(text: &Option<String>) -> Option<SystemTime> {
    let time = cri_api::time::parse_rfc3339(text.as_ref()?.as_bytes())?;
    (time > SystemTime::UNIX_EPOCH).then_some(time)
}

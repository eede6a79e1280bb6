//! A started container: its end, its signals and its terminal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bollard::models::ContainerState;
use bollard::query_parameters::ResizeContainerTTYOptions;
use cri_api::v1::Signal;
use cri_api::{Error, Result, async_trait};
use cri_server_kit::backend::{Adopted, Container, Exit, Process, Spawned};
use cri_server_kit::cgroup::Hierarchy;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::cgroups::{self, OomWatch};
use crate::engine::{self, Engine};
use crate::error::OrFail;
use crate::logs::{Inotify, LogCopier};
use crate::{pause, unified};

/// How long an adoption copies the log of a container that has ended. With more left to copy, the
/// container shows as running until that is done.
const ADOPTION_COPY_TIME: Duration = Duration::from_secs(5);

/// Docker's own id for a started container.
pub struct DockerId(pub String);

struct Running {
    engine: Arc<Engine>,
    inotify: Arc<Inotify>,
    container: Container,
    pid: Option<u32>,
    log: Mutex<LogCopier>,
    oom: Option<OomWatch>,
}

pub async fn start(
    engine: &Arc<Engine>,
    inotify: &Arc<Inotify>,
    container: &Container,
) -> Result<Spawned> {
    let docker_id = engine.find(container.id()).await?;
    let log = LogCopier::new(container, container_dir(engine, &docker_id).await?, None);
    let cgroup = pause::cgroup_beside(engine, container.sandbox(), &docker_id).await;
    let oom = cgroup.ok().map(OomWatch::starting);
    let state = engine.start(container.id()).await?;
    let pid = engine::pid(&state);
    let oom = oom.map(|oom| oom.until_exit(pid));
    unified::apply(docker_id.clone(), pid, container.resources().unified).await?;
    log.check().await?;
    container.set_local(DockerId(docker_id));
    Ok(spawned(engine, inotify, container, &state, log, oom))
}

pub async fn adopt(
    engine: &Arc<Engine>,
    inotify: &Arc<Inotify>,
    container: &Container,
) -> Result<Adopted> {
    let Some(state) = engine.state(container.id()).await? else {
        return Ok(Adopted::Exited(exit(None)));
    };
    if time(&state.started_at).is_none() && state.error.as_ref().is_none_or(String::is_empty) {
        return Ok(Adopted::Created);
    }
    let docker_id = engine.find(container.id()).await?;
    let dir = container_dir(engine, &docker_id).await?;
    let mut log = LogCopier::new(container, dir, container.last_logged().await);
    let deadline = Instant::now() + ADOPTION_COPY_TIME;
    if !engine::is_running(Some(&state)) && log.finish(Some(deadline)).await {
        return Ok(Adopted::Exited(exit(Some(state))));
    }

    let pid = engine::pid(&state);
    // The last shim may have died between the start and this step, so it is repeated. A failure
    // only warns, since failing the adoption would lose a running container.
    if let Err(error) = unified::apply(docker_id.clone(), pid, container.resources().unified).await
    {
        tracing::warn!(container = %container.id(), %error, "while adopting it");
    }
    let cgroup =
        pid.and_then(|it| cgroups::of_container(&Hierarchy::detect(), it, &docker_id).ok());
    let oom = cgroup.map(|cgroup| OomWatch::starting(cgroup).until_exit(pid));
    container.set_local(DockerId(docker_id));
    Ok(Adopted::Running(spawned(engine, inotify, container, &state, log, oom)))
}

async fn container_dir(engine: &Engine, docker_id: &str) -> Result<PathBuf> {
    let session = engine.session().await?;
    let root = Path::new(session.info.docker_root_dir.as_deref().unwrap_or_default());
    Ok(root.join("containers").join(docker_id))
}

fn spawned(
    engine: &Arc<Engine>,
    inotify: &Arc<Inotify>,
    container: &Container,
    state: &ContainerState,
    log: LogCopier,
    oom: Option<OomWatch>,
) -> Spawned {
    let mut spawned = Spawned::new(Running {
        engine: engine.clone(),
        inotify: inotify.clone(),
        container: container.clone(),
        pid: engine::pid(state),
        log: Mutex::new(log),
        oom,
    });
    spawned.started_at = time(&state.started_at);
    spawned
}

#[async_trait]
impl Process for Running {
    async fn wait(&self) -> Result<Exit> {
        let mut log = self.log.lock().await;
        let ended = self.engine.ended(self.container.id());
        let mut exit = exit(log.follow_until(&self.inotify, ended).await?);
        log.finish(None).await;
        let counted = self.oom.as_ref().is_some_and(OomWatch::killed);
        tracing::debug!(container = %self.container.id(), counted, docker = exit.oom_killed, "OOM kill");
        exit.oom_killed |= counted;
        Ok(exit)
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

/// Parses one of Docker's timestamps. Docker gives Go's zero time, in the year 1, for something
/// that has not happened.
fn time(text: &Option<String>) -> Option<SystemTime> {
    let time = cri_api::time::parse_rfc3339(text.as_ref()?.as_bytes())?;
    (time > SystemTime::UNIX_EPOCH).then_some(time)
}

//! Runs a container or an exec under an OCI runtime that stays in the foreground, as the shim's
//! child.

use std::fs::Permissions;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use cri_api::v1::{NamespaceMode, Signal};
use cri_api::{Result, async_trait};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rustix::process::{self as os, Pid, PidfdFlags};
use tempfile::TempDir;

use super::bundle::read_spec;
use super::error::cannot;
use super::host::Host;
use super::process::exec_process;
use super::runtime::Runtime;
use crate::backend::{Container, ExecSpec, Exit, Process, SpawnOptions, Spawned};
use crate::cgroup::{Cgroup, Hierarchy};
use crate::util::unblock;

/// How often to look for the file in which the runtime says that the process has started.
const PID_FILE_POLL: Duration = Duration::from_millis(2);

impl Runtime {
    /// Runs the bundle in the directory `bundle`, for
    /// [`start_container`](crate::Backend::start_container). Call [`delete`](Self::delete) when the
    /// container is removed.
    ///
    /// The shim holds the container's streams, so a later shim cannot adopt it. A backend that
    /// wants containers to outlive it runs [`command`](Self::command) from a monitor process.
    ///
    /// An OOM kill is reported if the container has a PID namespace of its own, or if the spec's
    /// cgroup is one level below [`Host::cgroups_path`]. The backend then removes that parent.
    ///
    /// # Errors
    ///
    /// The runtime's failure to start the container.
    pub async fn run(&self, host: &Host, container: &Container, bundle: &Path) -> Result<Spawned> {
        let cgroup = host.cgroups_path(container.sandbox().config(), container.id())?;
        let spec = read_spec(bundle).await?;
        container.set_local(Bundle(bundle.to_owned()));
        let in_spec = spec.linux().as_ref().and_then(|linux| linux.cgroups_path().as_deref());
        let is_nested = in_spec.and_then(Path::parent) == Some(cgroup.as_ref());
        let cgroup = unblock(move || Hierarchy::detect().cgroup(&cgroup)).await?;
        // `--keep` leaves the cgroup after the exit, so that `wait` can read its OOM counter. It is
        // used only if the container has its own PID namespace. Without one, the container's other
        // processes are killed only when the runtime removes the cgroup.
        let pids = container.config().linux().security_context().namespace_options().pid;
        let keep = pids == NamespaceMode::Container && !is_nested;

        let start = Start::new(self, container, "run").await?;
        let mut command = start.command();
        command.args(keep.then_some("--keep")).arg("--bundle").arg(bundle).arg(&**container.id());
        start.spawn(command, SpawnOptions::for_container(container), Some(cgroup)).await
    }

    /// Runs a command in a container that [`run`](Self::run) started, for
    /// [`exec`](crate::Backend::exec).
    ///
    /// # Errors
    ///
    /// The runtime's failure to start the command.
    pub async fn exec(&self, container: &Container, exec: &ExecSpec) -> Result<Spawned> {
        // Given only a command line, crun would run it as root and not as the container's user.
        let bundle = container.local::<Bundle>().map_or_else(|| container.dir(), |it| it.0.clone());
        let process = exec_process(&read_spec(&bundle).await?, exec)?;
        let start = Start::new(self, container, "exec").await?;
        let file = start.scratch.path().join("process.json");
        let text = serde_json::to_vec(&process).map_err(cannot("encode", &file))?;
        tokio::fs::write(&file, text).await.map_err(cannot("write", &file))?;
        let mut command = start.command();
        command.args(exec.tty.then_some("--tty")).arg("--process").arg(file).arg(&**container.id());
        let spawned = start.spawn(command, SpawnOptions::for_exec(container, exec), None).await?;
        // crun ignores an exec's OOM score. With the shim's, a command that takes too much memory
        // would get the container's first process killed in its place.
        if let Some((pid, score)) = spawned.process.pid().zip(process.oom_score_adj()) {
            // This fails if the command has ended already.
            let _ = tokio::fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string()).await;
        }
        Ok(spawned)
    }
}

/// Where the spec of a running container is.
struct Bundle(PathBuf);

/// One call of the runtime, with a directory for its log and its pid file.
struct Start<'a> {
    runtime: &'a Runtime,
    verb: &'static str,
    scratch: TempDir,
}

impl<'a> Start<'a> {
    async fn new(runtime: &'a Runtime, container: &Container, verb: &'static str) -> Result<Self> {
        let dir = container.dir();
        // An exec's process file holds the container's environment.
        let scratch = unblock(move || {
            let mut private = tempfile::Builder::new();
            private.permissions(Permissions::from_mode(0o700));
            private.tempdir_in(&dir).map_err(cannot("write in", &dir))
        });
        Ok(Self { runtime, verb, scratch: scratch.await? })
    }

    fn command(&self) -> Command {
        let mut command = self.runtime.command(Some(&self.scratch.path().join("log")));
        command.arg(self.verb).arg("--pid-file").arg(self.scratch.path().join("pid"));
        command
    }

    /// Returns once the process has started, so that it can be signalled and joined.
    async fn spawn(
        self,
        command: Command,
        options: SpawnOptions,
        cgroup: Option<Cgroup>,
    ) -> Result<Spawned> {
        let Spawned { process: runtime, stdio, .. } = Spawned::from_command(command, options)?;
        let waited = runtime.clone();
        let exit = async move { waited.wait().await.unwrap_or_else(|_| Exit::unknown()) };
        let exit = exit.boxed().shared();
        let pid = loop {
            let ended = tokio::time::timeout(PID_FILE_POLL, exit.clone()).await;
            let written = tokio::fs::read_to_string(self.scratch.path().join("pid")).await;
            match (written.ok().and_then(|text| text.trim().parse::<u32>().ok()), ended) {
                (Some(pid), _) => break pid,
                (None, Ok(exit)) => {
                    return Err(self
                        .runtime
                        .failure(&self.scratch.path().join("log"), exit.code)
                        .await);
                }
                (None, Err(_)) => {}
            }
        };
        let pidfd = Pid::from_raw(pid.cast_signed())
            .and_then(|pid| os::pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = Foreground { runtime, exit, pid, pidfd, cgroup, _scratch: self.scratch };
        Ok(Spawned::new(process).with_stdio(stdio))
    }
}

struct Foreground {
    runtime: Arc<dyn Process>,
    /// The exit of the OCI runtime, which ends when the container's process does and with the same
    /// code.
    exit: Shared<BoxFuture<'static, Exit>>,
    pid: u32,
    /// Absent if the process had ended already.
    pidfd: Option<OwnedFd>,
    cgroup: Option<Cgroup>,
    _scratch: TempDir,
}

#[async_trait]
impl Process for Foreground {
    async fn wait(&self) -> Result<Exit> {
        let exit = self.exit.clone().await;
        let Some(cgroup) = self.cgroup.clone() else { return Ok(exit) };
        let kills = unblock(move || cgroup.oom_kills()).await;
        Ok(exit.with_oom_killed(kills.is_ok_and(|kills| kills > 0)))
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        // The OCI runtime forwards every signal to the process. It cannot catch `SIGKILL`, so that
        // one is sent to the process directly.
        if signal != Signal::Sigkill {
            return self.runtime.signal(signal).await;
        }
        // The process is a session leader, so killing its group also kills an exec's children.
        if let Some(pidfd) = &self.pidfd
            && os::pidfd_send_signal(pidfd, os::Signal::KILL).is_ok()
            && let Some(group) = Pid::from_raw(self.pid.cast_signed())
        {
            let _ = os::kill_process_group(group, os::Signal::KILL);
        }
        Ok(())
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.runtime.resize(columns, rows).await
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }
}

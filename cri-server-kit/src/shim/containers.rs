//! The life of a container.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use cri_api::v1::{
    CheckpointContainerRequest, ContainerConfig, ContainerEventType, CreateContainerRequest,
    NamespaceMode, Signal, UpdateContainerResourcesRequest,
};
use cri_api::{ContainerId, Error, ErrorKind, Message, Result, time};
use tokio::sync::MutexGuard;
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::core::Core;
use super::entry::{ContainerEntry, Live, NeedsAdoption};
use super::error::ok_if_gone;
use super::index::new_id;
use super::journal::{Contents, Part};
use super::store::{Key, Record};
use super::stored::{ContainerLifecycle, ContainerOrigin, ContainerPhase as Phase, User, json};
use super::task::{Operation, until_available};
use super::{output, resources, validate, views};
use crate::backend::{Container, Exit, Process, Sandbox, Spawned, Stdio};
use crate::util::lock;

impl Operation {
    pub(super) async fn create_container(
        &self,
        sandbox: &Sandbox,
        request: CreateContainerRequest,
    ) -> Result<ContainerId> {
        validate::privilege(sandbox.config(), &request)?;
        let config = request.config.unwrap_or_default();
        validate::container(&self.info, sandbox.config(), &config)?;
        let _pod = self.with_cancel_grace("waiting for the pod", sandbox.0.op_lock.read()).await?;
        self.adopt_sandbox(sandbox).await?;
        sandbox.0.require_ready()?;

        let container = self.describe_container(sandbox, config).await?;
        let _guard = container.0.op_lock.lock().await;
        let share = self.list_budget.admit(&views::container_status(&container))?;
        self.index.reserve(container.0.name(), container.id(), share)?;
        self.index.add_container(&container);

        if let Err(error) = container.0.create_record().await {
            // If this fails too, the record file is left with no directory beside it, and the next
            // start cleans it up.
            let _ = container.0.record.remove().await;
            self.forget_container(&container);
            return Err(error);
        }
        if let Err(error) = self.make_created(&container).await {
            self.roll_back_container(&container).await;
            return Err(error);
        }
        Ok(container.id().clone())
    }

    async fn describe_container(
        &self,
        sandbox: &Sandbox,
        config: ContainerConfig,
    ) -> Result<Container> {
        let name = &config.image().image;
        let image = self.hook("finding the image", Box::pin(self.find_image(name))).await?;
        let image = image.ok_or_else(|| {
            Error::not_found(format!("image {name:?} is not on this node; pull it first"))
        })?;

        let id = ContainerId::from(new_id()?);
        let key = Key::Container(id.clone(), sandbox.id().clone());
        let record = Record::new(&self.store, key, &Contents::default());
        let origin = ContainerOrigin::new(time::now_nanos(), &image.into());
        let state = ContainerLifecycle::default();
        let container = ContainerEntry::build(id, sandbox.clone(), config, origin, state, record);

        if container.command().is_empty() {
            return Err(Error::invalid_argument("neither the config nor the image has a command"));
        }
        let namespaces = container.config().linux().security_context().namespace_options();
        if namespaces.pid == NamespaceMode::Target && container.pid_target().is_none() {
            return Err(Error::invalid_argument(format!(
                "target_id {:?} does not name one running container of this sandbox",
                namespaces.target_id
            )));
        }
        Ok(container)
    }

    async fn make_created(&self, container: &Container) -> Result<()> {
        let hook = self.backend.create_container(container);
        let user = self.hook("creating the container", hook).await?.user;
        let user = user.map(|user| User {
            uid: user.uid,
            gid: user.gid,
            groups: user.supplemental_groups,
        });
        let created = ContainerLifecycle { phase: Phase::Created, user, ..Default::default() };
        container.0.record.append_and_sync_later(Part::State, &json(&created)).await?;
        self.announce(container, ContainerEventType::Created, created);
        Ok(())
    }

    /// Undoes a container that was never created. If that fails it is listed as unknown, with its
    /// name held, so that the client removes it later.
    pub(super) async fn roll_back_container(&self, container: &Container) {
        match self.destroy_container(container).await {
            Ok(()) => self.forget_container(container),
            Err(error) => {
                tracing::warn!(container = %container.id(), %error, "cannot roll back; keeping it");
                let kept = container.0.lifecycle().lost(error.message());
                container.0.try_store(&kept).await;
                self.announce(container, ContainerEventType::Created, kept);
            }
        }
    }

    /// Takes the container's operation lock. If the container is from before a restart, it is
    /// adopted first.
    pub(super) async fn lock_container<'a>(
        &self,
        container: &'a Container,
    ) -> Result<MutexGuard<'a, NeedsAdoption>> {
        let locking = container.0.op_lock.lock();
        let mut needs_adoption =
            self.with_cancel_grace("waiting for the container", locking).await?;
        if needs_adoption.0 {
            self.adopt_container(container).await?;
            needs_adoption.0 = false;
        }
        Ok(needs_adoption)
    }

    pub(super) async fn start_container(&self, container: &Container) -> Result<()> {
        let sandbox = &container.sandbox().0;
        let _pod = self.with_cancel_grace("waiting for the pod", sandbox.op_lock.read()).await?;
        let _guard = self.lock_container(container).await?;
        container.0.require(&[Phase::Created], "newly created")?;
        sandbox.require_ready()?;

        let began = SystemTime::now();
        let start = async {
            container.0.log.open().await?;
            // After a power cut, a sandbox or container whose record says that it is half made is
            // rolled back. That must not happen to one in which something has run.
            tokio::join!(sandbox.record.synced(), container.0.record.synced());
            self.hook("starting the container", self.backend.start_container(container)).await
        };
        match start.await {
            Ok(spawned) => {
                self.supervise(container, spawned, began).await;
                Ok(())
            }
            Err(error) => {
                // The hook may have left a process behind.
                if let Err(error) = self.remove_in_backend(container).await {
                    tracing::warn!(container = %container.id(), %error, "after a failed start");
                }
                let failed = container.0.lifecycle().failed_to_start(error.message());
                self.mark_exited(container, failed).await;
                Err(error)
            }
        }
    }

    /// With no grace period it kills at once. Returns when status says that it has exited.
    pub(super) async fn stop_container(
        &self,
        container: &Container,
        grace: Option<Duration>,
    ) -> Result<()> {
        let guard = self.lock_container(container).await?;
        if container.0.phase() == Phase::Unknown {
            self.remove_in_backend(container).await?;
            let state = container.0.lifecycle();
            let exit = Exit::unknown().with_message(state.message.as_str());
            self.mark_exited(container, state.exited(&exit)).await;
        }
        let Some(live) = container.0.live() else { return Ok(()) };
        drop(guard);

        if let Some(grace) = grace {
            // The grace period starts before the signal is sent, so that a `signal` hook that hangs
            // cannot delay the kill.
            let mut expiry = std::pin::pin!(tokio::time::sleep(grace));
            tokio::select! {
                biased;
                asked = self.ask_to_stop(container, &live) => asked?,
                () = &mut expiry => {}
            }
            tokio::select! {
                biased;
                () = live.exited.cancelled() => return Ok(()),
                // The caller cancelled the stop. The container is not killed, since the caller may
                // come back with a longer grace period.
                () = self.caller_left() => return Ok(()),
                () = expiry => {}
            }
        }
        self.kill(&live).await
    }

    /// Sends the stop signal, unless another call has.
    async fn ask_to_stop(&self, container: &Container, live: &Live) -> Result<()> {
        if live.stop_signal_sent.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        match self.signal(live, container.stop_signal()).await {
            // The backend cannot send this signal, and a retry would not help. The stop goes on to
            // `SIGKILL`.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidArgument | ErrorKind::Unimplemented
                ) =>
            {
                tracing::warn!(container = %container.id(), %error, "it can only be killed");
                Ok(())
            }
            sent => sent.inspect_err(|_| live.stop_signal_sent.store(false, Ordering::Relaxed)),
        }
    }

    async fn signal(&self, live: &Live, signal: Signal) -> Result<()> {
        ok_if_gone(self.hook("signalling the container", live.process.signal(signal)).await)
    }

    async fn kill(&self, live: &Live) -> Result<()> {
        self.signal(live, Signal::Sigkill).await?;
        self.with_cancel_grace("waiting for the killed container", live.exited.cancelled()).await
    }

    pub(super) async fn remove_container(&self, container: &Container) -> Result<()> {
        let _guard = self.lock_container(container).await?;
        if container.0.phase() == Phase::Removed {
            return Ok(());
        }
        if let Some(live) = container.0.live() {
            self.kill(&live).await?;
        }
        self.destroy_container(container).await?;
        let sandbox = container.sandbox();
        let events = [ContainerEventType::Deleted];
        self.publish(sandbox, container.id(), &events, || self.forget_container(container));
        Ok(())
    }

    pub(super) async fn update_container(
        &self,
        container: &Container,
        request: UpdateContainerResourcesRequest,
    ) -> Result<()> {
        let _guard = self.lock_container(container).await?;
        container.0.require(&[Phase::Created, Phase::Running], "created or running")?;
        let what = "updating the container";
        let old = container.resources();
        let new = resources::merged(&old, request.linux().clone())?;
        let request = request.with_container_id(container.id()).with_linux(new.clone());
        self.hook(what, self.backend.update_container(container, &request)).await?;
        if let Err(error) = container.0.record.append(Part::Resources, &new.to_bytes()).await {
            let undo = request.with_linux(old);
            self.hook(what, self.backend.update_container(container, &undo)).await?;
            return Err(error);
        }
        *lock(&container.0.resources) = Some(Box::new(new));
        Ok(())
    }

    /// Skips the container's operation lock, so that log rotation is not blocked by a slow change.
    pub(super) async fn reopen_log(&self, container: &Container) -> Result<()> {
        container.0.require_running()?;
        if container.log_path().is_some() {
            self.hook("reopening the log", self.backend.reopen_log(container)).await?;
            container.0.log.reopen().await?;
            if let Some(rotated_time) = container.0.log.rotated_time().await
                && let Err(error) =
                    container.0.record.append(Part::RotatedLogTime, &json(&rotated_time)).await
            {
                tracing::warn!(container = %container.id(), %error, "after reopening the log");
            }
        }
        Ok(())
    }

    async fn remove_in_backend(&self, container: &Container) -> Result<()> {
        let hook = self.backend.remove_container(container);
        ok_if_gone(self.hook("removing the container", hook).await)
    }

    async fn destroy_container(&self, container: &Container) -> Result<()> {
        self.remove_in_backend(container).await?;
        container.0.record.remove().await
    }
}

impl Core {
    /// Skips the container's operation lock, so that a stop is not blocked by a long checkpoint.
    pub(super) async fn checkpoint(&self, request: &CheckpointContainerRequest) -> Result<()> {
        let container = self.running_container(&request.container_id)?;
        if !request.location.starts_with('/') {
            return Err(Error::invalid_argument("location must be an absolute path"));
        }
        self.backend.checkpoint_container(&container, request).await
    }

    /// Marks a container as running, serves its streams and awaits its exit.
    pub(super) async fn supervise(
        self: &Arc<Self>,
        container: &Container,
        spawned: Spawned,
        began: SystemTime,
    ) {
        let Spawned { process, stdio: Stdio { stdin, stdout, stderr }, started_at } = spawned;
        let has_streams = stdin.is_some() || stdout.is_some() || stderr.is_some();
        let live = Arc::new(Live {
            process,
            console: has_streams.then(|| Console::new(stdin)),
            stop_signal_sent: AtomicBool::new(false),
            cpu_sample: Default::default(),
            exited: CancellationToken::new(),
        });
        *lock(&container.0.live) = Some(live.clone());

        let state = container.0.lifecycle();
        if state.phase == Phase::Created {
            let started_at = time::to_nanos(started_at.unwrap_or(began));
            let running = ContainerLifecycle { phase: Phase::Running, started_at, ..state };
            container.0.try_store(&running).await;
            self.announce(container, ContainerEventType::Started, running);
        }

        let core = self.clone();
        let container = container.clone();
        // Not `self.spawn`, which would drop the task when the shim closes. Output that it has read
        // from the pipes must still be written to the log.
        self.tasks.spawn(async move {
            let ended = CancellationToken::new();
            let closed = &core.closed;
            let wait = async {
                let exit = closed.run_until_cancelled(wait_for_exit(&*live.process)).await;
                ended.cancel();
                exit
            };
            let pump = output::pump(&container, &live, [stdout, stderr], &ended, closed);
            let (exit, ()) = tokio::join!(wait, pump);
            // Boxed to keep this task small for all the time that the container runs.
            Box::pin(async {
                let Some(exit) = exit.filter(|_| !closed.is_cancelled()) else {
                    if live.console.is_some() {
                        container.0.log.close().await;
                    }
                    return;
                };
                core.mark_exited(&container, container.0.lifecycle().exited(&exit)).await;
                lock(&container.0.live).take();
                live.exited.cancel();
                drop(live);
                container.0.record.sync().await;
            })
            .await;
        });
    }

    /// Closes the log, then stores and publishes the exit. The log comes first because a client
    /// that follows it stops reading once the container has exited.
    pub(super) async fn mark_exited(&self, container: &Container, state: ContainerLifecycle) {
        container.0.log.close().await;
        container.0.try_store(&state).await;
        self.announce(container, ContainerEventType::Stopped, state);
    }

    fn announce(
        &self,
        container: &Container,
        event: ContainerEventType,
        state: ContainerLifecycle,
    ) {
        let change = || *lock(&container.0.state) = state;
        self.publish(container.sandbox(), container.id(), &[event], change);
    }

    fn forget_container(&self, container: &Container) {
        self.index.forget_container(container);
        lock(&container.0.state).phase = Phase::Removed;
    }
}

pub(super) async fn wait_for_exit(process: &dyn Process) -> Exit {
    let exit = until_available(|| process.wait()).await;
    let mut exit = exit.unwrap_or_else(|error| Exit::unknown().with_message(error.message()));
    exit.finished_at.get_or_insert_with(SystemTime::now);
    exit
}

//! The life of a sandbox.

use std::sync::Arc;

use cri_api::v1::{ContainerEventType, RunPodSandboxRequest, UpdatePodSandboxResourcesRequest};
use cri_api::{Message, Result, SandboxId, time};
use futures::future::join_all;
use tokio::sync::RwLockWriteGuard;

use super::core::Core;
use super::entry::SandboxEntry;
use super::error::ok_if_gone;
use super::index::new_id;
use super::journal::{Contents, Part};
use super::store::{Key, Record};
use super::stored::{SandboxLifecycle, SandboxOrigin, SandboxPhase, json};
use super::task::{Operation, until_available};
use super::{validate, views};
use crate::backend::Sandbox;
use crate::boot::boot_id;
use crate::util::lock;

impl Operation {
    pub(super) async fn run_sandbox(&self, request: RunPodSandboxRequest) -> Result<SandboxId> {
        let config = request.config.unwrap_or_default();
        validate::sandbox(&config)?;
        validate::handler(&self.info, &request.runtime_handler)?;

        let id = SandboxId::from(new_id()?);
        let origin =
            SandboxOrigin { created_at: time::now_nanos(), handler: request.runtime_handler };
        let record = Record::new(&self.store, Key::Sandbox(id.clone()), &Contents::default());
        let sandbox =
            SandboxEntry::build(id.clone(), config, origin, SandboxLifecycle::default(), record);
        let _guard = sandbox.0.op_lock.write().await;
        let share = self.list_budget.admit(&views::sandbox_status(&sandbox))?;
        self.index.reserve(sandbox.0.name(), &id, share)?;
        self.index.add_sandbox(&sandbox);

        if let Err(error) = sandbox.0.create_record().await {
            // If this fails too, the record file is left with no directory beside it, and the next
            // start cleans it up.
            let _ = sandbox.0.record.remove().await;
            self.forget_sandbox(&sandbox);
            return Err(error);
        }
        if let Err(error) = self.make_ready(&sandbox).await {
            self.roll_back_sandbox(&sandbox).await;
            return Err(error);
        }
        Ok(id)
    }

    async fn make_ready(&self, sandbox: &Sandbox) -> Result<()> {
        let info = self.hook("running the sandbox", self.backend.run_sandbox(sandbox)).await?;
        let ready = SandboxLifecycle {
            phase: SandboxPhase::Ready,
            ips: info.ips,
            pid: info.pid,
            boot_id: boot_id().into(),
        };
        sandbox.0.record.append_and_sync_later(Part::State, &json(&ready)).await?;
        let events = [ContainerEventType::Created, ContainerEventType::Started];
        self.publish(sandbox, sandbox.id(), &events, || *lock(&sandbox.0.state) = ready);
        self.watch_sandbox(sandbox);
        Ok(())
    }

    /// Undoes a sandbox that never became ready. If that fails it is listed as not ready, with its
    /// name held, so that the client stops and removes it later.
    pub(super) async fn roll_back_sandbox(&self, sandbox: &Sandbox) {
        let undo = async {
            self.stop_in_backend(sandbox).await?;
            self.destroy_sandbox(sandbox).await
        };
        match undo.await {
            Ok(()) => self.forget_sandbox(sandbox),
            Err(error) => {
                tracing::warn!(sandbox = %sandbox.id(), %error, "cannot roll back; keeping it");
                let kept = SandboxLifecycle { phase: SandboxPhase::NotReady, ..Default::default() };
                sandbox.0.try_store(&kept).await;
                let events = [ContainerEventType::Created];
                self.publish(sandbox, sandbox.id(), &events, || *lock(&sandbox.0.state) = kept);
            }
        }
    }

    pub(super) async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        let _guard = self.lock_to_stop(sandbox).await?;
        self.finish_stopping(sandbox).await
    }

    /// Takes the sandbox's operation lock, which a hung create or start may hold.
    async fn lock_to_stop<'a>(&self, sandbox: &'a Sandbox) -> Result<RwLockWriteGuard<'a, ()>> {
        let locking = self.with_cancel_grace("waiting for the pod", sandbox.0.op_lock.write());
        self.kill_if_slow(sandbox, locking).await
    }

    /// Awaits a step of a stop, and has the sandbox killed if the step takes too long.
    async fn kill_if_slow<T>(&self, sandbox: &Sandbox, step: impl Future<Output = T>) -> T {
        let mut step = std::pin::pin!(step);
        match tokio::time::timeout(self.settings.kill_sandbox_after, &mut step).await {
            Ok(outcome) => outcome,
            Err(_) => tokio::join!(step, self.kill_in_backend(sandbox)).0,
        }
    }

    /// Returns whether the backend has killed the sandbox.
    async fn kill_in_backend(&self, sandbox: &Sandbox) -> bool {
        if !matches!(sandbox.0.phase(), SandboxPhase::Ready | SandboxPhase::NotReady) {
            return false;
        }
        let killed = self.hook("killing the sandbox", self.backend.kill_sandbox(sandbox)).await;
        match &killed {
            Ok(()) => tracing::warn!(sandbox = %sandbox.id(), "killed it, as it would not stop"),
            Err(error) if error.is_unimplemented() => {}
            Err(error) => tracing::warn!(sandbox = %sandbox.id(), %error, "cannot kill it"),
        }
        killed.is_ok()
    }

    async fn kill_containers(&self, sandbox: &Sandbox) -> Result<()> {
        let containers = sandbox.containers();
        let kills = containers.iter().map(|container| self.stop_container(container, None));
        join_all(kills).await.into_iter().collect()
    }

    /// Does whatever earlier stops left undone.
    async fn finish_stopping(&self, sandbox: &Sandbox) -> Result<()> {
        self.adopt_sandbox(sandbox).await?;
        if let Err(error) = self.kill_if_slow(sandbox, self.kill_containers(sandbox)).await {
            if !self.kill_in_backend(sandbox).await {
                return Err(error);
            }
            self.kill_containers(sandbox).await?;
        }

        sandbox.0.stopping.cancel();
        self.mark_not_ready(sandbox).await;
        if sandbox.0.phase() == SandboxPhase::NotReady {
            self.stop_in_backend(sandbox).await?;
            let stopped = SandboxLifecycle { phase: SandboxPhase::Stopped, ..Default::default() };
            sandbox.0.try_store(&stopped).await;
            *lock(&sandbox.0.state) = stopped;
        }
        Ok(())
    }

    pub(super) async fn remove_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        let _guard = self.lock_to_stop(sandbox).await?;
        match sandbox.0.phase() {
            SandboxPhase::Removed => return Ok(()),
            // An earlier shim died while it created this sandbox, and recovery has not rolled it
            // back yet.
            SandboxPhase::Creating => lock(&sandbox.0.state).phase = SandboxPhase::NotReady,
            _ => {}
        }
        self.finish_stopping(sandbox).await?;
        let containers = sandbox.0.all_containers();
        let removals = containers.iter().map(|container| self.remove_container(container));
        join_all(removals).await.into_iter().collect::<Result<()>>()?;

        self.destroy_sandbox(sandbox).await?;
        let events = [ContainerEventType::Deleted];
        self.publish(sandbox, sandbox.id(), &events, || self.forget_sandbox(sandbox));
        Ok(())
    }

    pub(super) async fn update_sandbox(
        &self,
        sandbox: &Sandbox,
        request: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        let _guard =
            self.with_cancel_grace("waiting for the pod", sandbox.0.op_lock.write()).await?;
        self.adopt_sandbox(sandbox).await?;
        sandbox.0.require_ready()?;
        self.hook("updating the sandbox", self.backend.update_sandbox(sandbox, request)).await?;
        let resized = UpdatePodSandboxResourcesRequest::new()
            .with_resources(request.resources.clone().unwrap_or_else(|| sandbox.resources()))
            .with_overhead(request.overhead.clone().unwrap_or_else(|| sandbox.overhead()));
        sandbox.0.record.append(Part::Resources, &resized.to_bytes()).await?;
        *lock(&sandbox.0.resized) = Some(Box::new(resized));
        Ok(())
    }

    async fn stop_in_backend(&self, sandbox: &Sandbox) -> Result<()> {
        ok_if_gone(self.hook("stopping the sandbox", self.backend.stop_sandbox(sandbox)).await)
    }

    async fn destroy_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        ok_if_gone(self.hook("removing the sandbox", self.backend.remove_sandbox(sandbox)).await)?;
        sandbox.0.record.remove().await
    }
}

impl Core {
    pub(super) fn watch_sandbox(self: &Arc<Self>, sandbox: &Sandbox) {
        let core = self.clone();
        let sandbox = sandbox.clone();
        self.spawn(async move {
            let outcome = tokio::select! {
                biased;
                () = sandbox.0.stopping.cancelled() => return,
                outcome = until_available(|| core.backend.wait_sandbox(&sandbox)) => outcome,
            };
            let error = outcome.err().map(tracing::field::display);
            tracing::warn!(sandbox = %sandbox.id(), error, "the sandbox died");
            core.mark_not_ready(&sandbox).await;
        });
    }

    pub(super) async fn mark_not_ready(&self, sandbox: &Sandbox) {
        let state = sandbox.0.lifecycle();
        if state.phase != SandboxPhase::Ready {
            return;
        }
        sandbox.0.try_store(&SandboxLifecycle { phase: SandboxPhase::NotReady, ..state }).await;
        // `watch_sandbox` and a stop can both get here. Only the first publishes the event.
        self.publish_if(sandbox, sandbox.id(), &[ContainerEventType::Stopped], || {
            let mut state = lock(&sandbox.0.state);
            let was_ready = state.phase == SandboxPhase::Ready;
            if was_ready {
                state.phase = SandboxPhase::NotReady;
            }
            was_ready
        });
    }

    fn forget_sandbox(&self, sandbox: &Sandbox) {
        self.index.forget_sandbox(sandbox);
        lock(&sandbox.0.state).phase = SandboxPhase::Removed;
    }
}

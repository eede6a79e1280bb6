//! Picking up after a restart: loading records, rolling back what was half made, adopting the rest.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cri_api::v1::{
    ContainerConfig, ContainerMetadata, ImageSpec, LinuxContainerResources, PodSandboxConfig,
    PodSandboxMetadata,
};
use cri_api::{ContainerId, ErrorKind, Message, Result, SandboxId, time};
use futures::FutureExt;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::core::Core;
use super::entry::{ContainerEntry, SandboxEntry};
use super::journal::{Contents, Flaw, Part};
use super::store::{Found, Key, Record};
use super::stored::{
    ContainerLifecycle, ContainerOrigin, ContainerPhase, SandboxLifecycle, SandboxOrigin,
    SandboxPhase,
};
use super::task::{Operation, until_available};
use super::views;
use crate::backend::{Adopted, Container, Exit, ImageInfo, Sandbox};
use crate::boot::boot_id;
use crate::util::lock;

/// How long `open` waits for adoptions, so that one that hangs cannot keep the runtime from
/// serving.
const ADOPTION_WAIT: Duration = Duration::from_secs(10);
/// The placeholder for the names that a damaged record has lost.
const DAMAGED: &str = "damaged-record";

/// A record that this shim will load, even if it is damaged.
struct Loaded {
    record: Record,
    contents: Contents,
    damaged: bool,
}

impl Loaded {
    fn message<T: Message>(&self, part: Part) -> Option<T> {
        T::from_bytes(self.contents.get(part)?).ok()
    }

    fn json<T: DeserializeOwned>(&self, part: Part) -> Option<T> {
        serde_json::from_slice(self.contents.get(part)?).ok()
    }
}

impl Core {
    pub(super) async fn recover(self: &Arc<Self>) -> Result<()> {
        // `None` marks a sandbox whose record is skipped. Its containers' records are skipped too.
        let mut sandboxes: HashMap<SandboxId, Option<Sandbox>> = HashMap::new();
        for found in self.store.load().await? {
            match found.key.clone() {
                Key::Sandbox(id) => {
                    let sandbox = match self.check_record(found).await {
                        Some(loaded) => Some(self.load_sandbox(id.clone(), loaded).await),
                        None => None,
                    };
                    sandboxes.insert(id, sandbox);
                }
                Key::Container(id, sandbox_id) => {
                    if !sandboxes.contains_key(&sandbox_id) {
                        let placeholder = self.placeholder_sandbox(sandbox_id.clone()).await;
                        sandboxes.insert(sandbox_id.clone(), Some(placeholder));
                    }
                    if let Some(Some(sandbox)) = sandboxes.get(&sandbox_id)
                        && let Some(loaded) = self.check_record(found).await
                    {
                        self.load_container(id, sandbox, loaded).await;
                    }
                }
            }
        }
        self.recover_all().await;
        Ok(())
    }

    async fn check_record(&self, found: Found) -> Option<Loaded> {
        let Found { key, contents, has_dir } = found;
        let contents = contents
            .inspect_err(|error| self.report(&key, &format!("is left alone: {error}")))
            .ok()?;
        let record = Record::new(&self.store, key.clone(), &contents);
        let damaged = contents.flaw == Some(Flaw::Corrupt);
        if let Some(Flaw::Version(version)) = contents.flaw {
            self.report(&key, &format!("is left alone: it has the unknown version {version}"));
            return None;
        }
        if !has_dir && !damaged && contents.get(Part::State).is_none() {
            // The last shim died while it wrote this record, before it called the backend. There is
            // nothing to roll back.
            warn_on(record.remove().await);
            return None;
        }
        if !has_dir {
            warn_on(record.restore_dir().await);
        }
        Some(Loaded { record, contents, damaged })
    }

    fn report(&self, key: &Key, problem: &str) {
        let line = format!("the record {} {problem}", key.file_name());
        tracing::error!("{line}");
        lock(&self.damage).push(line);
    }

    async fn placeholder_sandbox(&self, id: SandboxId) -> Sandbox {
        let contents = Contents::default();
        let record = Record::new(&self.store, Key::Sandbox(id.clone()), &contents);
        self.load_sandbox(id, Loaded { record, contents, damaged: true }).await
    }

    /// A damaged sandbox is listed as not ready, under made-up names if need be, so that the
    /// client stops and removes it in the usual way.
    async fn load_sandbox(&self, id: SandboxId, loaded: Loaded) -> Sandbox {
        let config: Option<PodSandboxConfig> = loaded.message(Part::Config);
        let origin: Option<SandboxOrigin> = loaded.json(Part::Origin);
        let state: Option<SandboxLifecycle> = loaded.json(Part::State);
        let resized = loaded.message(Part::Resources).map(Box::new);
        let intact = !loaded.damaged && config.is_some() && origin.is_some() && state.is_some();

        let config = config.unwrap_or_else(|| {
            let names = PodSandboxMetadata::new().with_name(DAMAGED).with_namespace(DAMAGED);
            PodSandboxConfig::new().with_metadata(names.with_uid(id.as_str()))
        });
        let now = SandboxOrigin { created_at: time::now_nanos(), ..Default::default() };
        let mut state = state.unwrap_or_default();
        if !intact {
            state.phase = SandboxPhase::NotReady;
        }
        let sandbox = SandboxEntry::build(id, config, origin.unwrap_or(now), state, loaded.record);
        *lock(&sandbox.0.resized) = resized;
        if !intact {
            let key = Key::Sandbox(sandbox.id().clone());
            self.report(&key, "is damaged or missing; the sandbox is listed as not ready");
            warn_on(sandbox.0.record.set_aside().await);
            warn_on(sandbox.0.create_record().await);
        }
        let share = self.list_budget.count(&views::sandbox_status(&sandbox));
        warn_on(self.index.reserve(sandbox.0.name(), sandbox.id(), share));
        self.index.add_sandbox(&sandbox);
        sandbox
    }

    /// A damaged container is listed as unknown, so that the client stops and removes it in the
    /// usual way.
    async fn load_container(&self, id: ContainerId, sandbox: &Sandbox, loaded: Loaded) {
        let config: Option<ContainerConfig> = loaded.message(Part::Config);
        let origin: Option<ContainerOrigin> = loaded.json(Part::Origin);
        let state: Option<ContainerLifecycle> = loaded.json(Part::State);
        let rotated_time: Option<SystemTime> = loaded.json(Part::RotatedLogTime);
        let resources: Option<LinuxContainerResources> = loaded.message(Part::Resources);
        let intact = !loaded.damaged && config.is_some() && origin.is_some() && state.is_some();

        let config = config.unwrap_or_else(|| {
            let name = ContainerMetadata::new().with_name(format!("{DAMAGED}-{}", id.short()));
            let config = ContainerConfig::new().with_metadata(name).with_command([DAMAGED]);
            config.with_image(ImageSpec::from(DAMAGED))
        });
        let origin = origin.unwrap_or_else(|| {
            ContainerOrigin::new(time::now_nanos(), &ImageInfo::new(DAMAGED, 0).into())
        });
        let mut state = state.unwrap_or_default();
        if !intact {
            state = state.lost("its record was damaged");
        }
        let container =
            ContainerEntry::build(id, sandbox.clone(), config, origin, state, loaded.record);
        *lock(&container.0.resources) = resources.map(Box::new);
        container.0.log.set_rotated_time(rotated_time).await;
        if !intact {
            let key = Key::Container(container.id().clone(), sandbox.id().clone());
            self.report(&key, "is damaged; the container is listed as unknown");
            warn_on(container.0.record.set_aside().await);
            warn_on(container.0.create_record().await);
        }
        let share = self.list_budget.count(&views::container_status(&container));
        warn_on(self.index.reserve(container.0.name(), container.id(), share));
        self.index.add_container(&container);
    }

    /// Adopts or rolls back every sandbox and container concurrently. Returns when each has had one
    /// try, or after `ADOPTION_WAIT`. Retries go on in the background.
    async fn recover_all(self: &Arc<Self>) {
        let (trying, mut all_tried) = mpsc::channel::<()>(1);
        let sandboxes = self.index.all_sandboxes().into_iter().map(Item::Sandbox);
        let containers = self.index.all_containers().into_iter().map(Item::Container);
        for item in sandboxes.chain(containers) {
            let op = Operation::unattended(self.clone());
            let trying = trying.clone();
            self.spawn(async move {
                let first = op.recover_item(&item).await;
                drop(trying);
                if let Err(error) = first {
                    tracing::warn!(?item, %error, "cannot adopt it yet");
                    warn_on(until_available(|| op.recover_item(&item).boxed()).await);
                }
            });
        }
        drop(trying);
        if tokio::time::timeout(ADOPTION_WAIT, all_tried.recv()).await.is_err() {
            tracing::warn!("serving while some adoptions are still under way");
        }
    }
}

#[derive(Debug)]
enum Item {
    Sandbox(Sandbox),
    Container(Container),
}

impl Operation {
    async fn recover_item(&self, item: &Item) -> Result<()> {
        match item {
            Item::Sandbox(sandbox) if sandbox.0.phase() == SandboxPhase::Creating => {
                let _guard = sandbox.0.op_lock.write().await;
                if sandbox.0.phase() == SandboxPhase::Creating {
                    self.roll_back_sandbox(sandbox).await;
                }
                Ok(())
            }
            Item::Sandbox(sandbox) => self.adopt_sandbox(sandbox).await,
            Item::Container(container) => {
                let _guard = self.lock_container(container).await?;
                if container.0.phase() == ContainerPhase::Creating {
                    self.adopt_sandbox(container.sandbox()).await?;
                    self.roll_back_container(container).await;
                }
                Ok(())
            }
        }
    }

    /// Asks the backend whether a sandbox from before a restart is still ready. Does nothing for a
    /// new sandbox, or once the backend has answered.
    pub(super) async fn adopt_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        let mut needs_adoption = sandbox.0.needs_adoption.lock().await;
        if *needs_adoption {
            // A pod that shares all of the node's namespaces looks intact after a reboot. It must
            // still get a new sandbox, because only that makes the kubelet rerun its init
            // containers.
            let created_in_boot = sandbox.0.lifecycle().boot_id;
            let intact = if created_in_boot.is_empty() || created_in_boot == boot_id() {
                self.adoption("adopting the sandbox", self.backend.adopt_sandbox(sandbox)).await
            } else {
                Ok(false)
            };
            match intact {
                Ok(true) => self.watch_sandbox(sandbox),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                outcome => {
                    warn_on(outcome.map(drop));
                    self.mark_not_ready(sandbox).await;
                }
            }
            *needs_adoption = false;
        }
        Ok(())
    }

    /// The caller holds the container's operation lock.
    pub(super) async fn adopt_container(&self, container: &Container) -> Result<()> {
        self.adopt_sandbox(container.sandbox()).await?;
        let hook = self.backend.adopt_container(container);
        let adopted = self.adoption("adopting the container", hook).await;
        let state = container.0.lifecycle();
        match adopted {
            Ok(Adopted::Created) if state.phase == ContainerPhase::Created => {}
            Ok(Adopted::Created) => {
                self.mark_exited(container, state.exited(&Exit::unknown())).await
            }
            Ok(Adopted::Exited(exit)) => self.mark_exited(container, state.exited(&exit)).await,
            Ok(Adopted::Running(spawned)) => {
                warn_on(container.0.log.open().await);
                self.supervise(container, spawned, SystemTime::now()).await;
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => {
                tracing::warn!(container = %container.id(), %error, "lost track of it");
                // Not stored, so that the next shim tries again.
                *lock(&container.0.state) = state.lost(error.message());
            }
        }
        Ok(())
    }
}

fn warn_on(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "while recovering");
    }
}

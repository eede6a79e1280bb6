//! The device manager: device plugins, and the pod resources API.

mod api;
mod checkpoint;
mod edits;
mod inventory;
mod plugin;
mod pod_resources;
mod registry;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cri_api::async_trait;
use cri_api::v1::ContainerConfig;

use self::api::device_plugin::registration_server::RegistrationServer;
use self::api::pod_resources::pod_resources_lister_server::PodResourcesListerServer;
use self::inventory::Inventory;
use self::plugin::{Edits, Plugin};
use self::pod_resources::Lister;
use self::registry::{RegistrationService, Registry};
use self::state::{DeviceState, Ids, Owner};
use super::resource_manager::ResourceManager;
use crate::context::PodContext;
use crate::error::BoxError;
use crate::grpc;
use crate::pods::Startup;
use crate::spec::{PodContainer, PodExt, Role};
use crate::util::{lock, unblock};

/// How long a container's start waits for a plugin to register, or for a stopped pod's devices.
const PLUGIN_WAIT: Duration = Duration::from_secs(10);

/// Offers the devices of [device plugins] as extended resources, and hands them to containers.
///
/// A device is written to the state directory as taken before its container is created, so none is
/// given twice, whenever the agent is killed.
///
/// [device plugins]: https://kubernetes.io/docs/concepts/extend-kubernetes/compute-storage-net/device-plugins/
pub struct DeviceManager {
    kubelet_dir: PathBuf,
    started: OnceLock<Started>,
    /// What `Allocate` answered, so that a container can restart while its plugin is away.
    responses: Mutex<HashMap<Owner, (Ids, Edits)>>,
}

struct Started {
    inventory: Arc<Inventory>,
    registry: Arc<Registry>,
}

impl DeviceManager {
    /// Serves `device-plugins/kubelet.sock` and `pod-resources/kubelet.sock` in `kubelet_dir`.
    /// Plugins look for them in `/var/lib/kubelet`.
    pub fn new(kubelet_dir: impl Into<PathBuf>) -> Self {
        Self {
            kubelet_dir: kubelet_dir.into(),
            started: OnceLock::new(),
            responses: Mutex::default(),
        }
    }

    fn started(&self) -> Result<&Started> {
        self.started.get().context("the device manager has not started")
    }

    async fn edits(&self, owner: &Owner, count: usize) -> Result<Edits> {
        let started = self.started()?;
        let earlier = lock(&self.responses).get(owner).cloned();
        if started.registry.plugin(&owner.resource).is_none()
            && let Some((_, edits)) = earlier
        {
            return Ok(edits);
        }
        let (mut plugin, ids) = started.allocate(owner, count).await?;
        started.inventory.save().await?;
        let edits = match earlier {
            Some((allocated, edits)) if allocated == ids => edits,
            _ => plugin.allocate(&ids).await?,
        };
        if plugin.needs_pre_start() {
            plugin.pre_start(&ids).await?;
        } else {
            lock(&self.responses).insert(owner.clone(), (ids, edits.clone()));
        }
        Ok(edits)
    }
}

impl Started {
    /// The devices that the owner has, or else new ones.
    async fn allocate(&self, owner: &Owner, count: usize) -> Result<(Plugin, Ids)> {
        let has_enough = |state: &DeviceState| {
            let candidates = state.candidates(owner);
            state.held(owner).is_some()
                || candidates.reusable.len() + candidates.free.len() >= count
        };
        let mut changes = self.inventory.changes();
        let is_ready = async {
            while self.registry.plugin(&owner.resource).is_none()
                || !self.inventory.read(has_enough)
            {
                let _ = changes.changed().await;
            }
        };
        // After a timeout, the code below fails with an error that names what is missing.
        let _ = tokio::time::timeout(PLUGIN_WAIT, is_ready).await;

        let mut plugin =
            self.registry.plugin(&owner.resource).context("its plugin is not running")?;
        if let Some(ids) = self.inventory.read(|state| state.held(owner).cloned()) {
            return Ok((plugin, ids));
        }
        let preferred =
            plugin.prefer(self.inventory.read(|it| it.candidates(owner)), count).await?;
        let ids = self.inventory.change(|state| state.allocate(owner, count, &preferred));
        Ok((plugin, ids.ok_or_else(|| anyhow!("fewer than {count} healthy devices are free"))?))
    }
}

#[async_trait]
impl ResourceManager for DeviceManager {
    fn name(&self) -> &str {
        "devices"
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let pods = startup.pods().clone();
        let directory = self.kubelet_dir.join("device-plugins");
        let inventory = Arc::new(Inventory::open(pods.clone(), directory.clone()).await?);
        for allocation in inventory.read(|state| state.allocations.clone()) {
            startup.add_recovered_pod(allocation.owner.pod.into());
        }
        let cleared = directory.clone();
        unblock(move || registry::remove_sockets(&cleared)).await?;

        let registry = Registry::new(directory.clone(), inventory.clone());
        #[cfg(feature = "csi")]
        pods.shared.plugin_handlers.add("DevicePlugin", &registry);
        let registrations = Arc::downgrade(&registry);
        let registration = grpc::serve(directory.join(registry::SOCKET), move |server| {
            server.add_service(RegistrationServer::new(RegistrationService(registrations.clone())))
        });
        startup.spawn("device-plugins", registration);

        let lister = Lister { pods, inventory: inventory.clone() };
        let socket = self.kubelet_dir.join("pod-resources").join(registry::SOCKET);
        let pod_resources = grpc::serve(socket, move |server| {
            server.add_service(PodResourcesListerServer::new(lister.clone()))
        });
        startup.spawn("pod-resources", pod_resources);
        self.started.get_or_init(|| Started { inventory, registry });
        Ok(())
    }

    async fn configure_container(
        &self,
        context: PodContext<'_>,
        container: &PodContainer<'_>,
        config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        let inventory = &self.started()?.inventory;
        let mut wanted = Vec::new();
        for (resource, amount) in container.resources.requests.iter() {
            if amount.units() > 0 && inventory.read(|state| state.resources.contains_key(resource))
            {
                wanted.push((resource.to_owned(), amount.units()));
            }
        }
        for (resource, count) in wanted {
            let owner = Owner {
                pod: context.pod.uid().into(),
                container: container.name().into(),
                resource,
                is_init: container.role == Role::Init,
            };
            let edits = self.edits(&owner, count.try_into()?).await;
            edits::apply(&edits.context(owner.resource)?, config);
        }
        Ok(())
    }

    async fn release(&self, uid: &str) -> Result<(), BoxError> {
        let inventory = &self.started()?.inventory;
        lock(&self.responses).retain(|owner, _| owner.pod != uid);
        inventory.change(|state| state.release(uid));
        Ok(inventory.save().await?)
    }
}

impl fmt::Debug for DeviceManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceManager")
            .field("kubelet_dir", &self.kubelet_dir)
            .finish_non_exhaustive()
    }
}

//! The plugins that have registered, each followed by a task of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use super::api::device_plugin::registration_server::Registration;
use super::api::device_plugin::{Empty, RegisterRequest};
use super::inventory::Inventory;
use super::plugin::Plugin;
use crate::spec::{is_dns_subdomain, is_label_value};
use crate::util::lock;

pub(super) const SOCKET: &str = "kubelet.sock";
const API_VERSION: &str = "v1beta1";
const MAX_RESOURCES: usize = 256;
/// After a restart of the agent, stored devices count as healthy for this long. So a pod that
/// arrives before their plugin has registered again waits, and is not rejected.
const REGISTRATION_GRACE: Duration = Duration::from_secs(30);
/// The kubelet's `endpointStopGracePeriod`, after which a gone plugin's capacity is zero.
const CAPACITY_GRACE: Duration = Duration::from_secs(300);

pub(super) struct Registry {
    directory: PathBuf,
    inventory: Arc<Inventory>,
    /// By resource.
    entries: Mutex<BTreeMap<String, Entry>>,
}

struct Entry {
    /// Set while the plugin is listing its devices.
    plugin: Arc<Mutex<Option<Plugin>>>,
    _follower: AbortOnDropHandle<()>,
}

impl Registry {
    pub fn new(directory: PathBuf, inventory: Arc<Inventory>) -> Arc<Self> {
        let stored: Vec<_> = inventory.read(|state| state.resources.keys().cloned().collect());
        let entries = stored.into_iter().map(|resource| {
            let inventory = inventory.clone();
            let name = resource.clone();
            let follower = tokio::spawn(async move {
                sleep(REGISTRATION_GRACE).await;
                withdraw(&inventory, &name).await;
            });
            (
                resource,
                Entry { plugin: Arc::default(), _follower: AbortOnDropHandle::new(follower) },
            )
        });
        let entries = Mutex::new(entries.collect());
        Arc::new(Self { directory, inventory, entries })
    }

    pub fn plugin(&self, resource: &str) -> Option<Plugin> {
        lock(&lock(&self.entries).get(resource)?.plugin).clone()
    }

    /// Registers a plugin, in place of any that served the same resource.
    pub fn add(&self, resource: String, socket: PathBuf) -> Result<()> {
        ensure!(is_extended_resource(&resource), "that is not the name of an extended resource");
        let mut entries = lock(&self.entries);
        let has_room = entries.len() < MAX_RESOURCES || entries.contains_key(&resource);
        ensure!(has_room, "the node has {MAX_RESOURCES} kinds of device already");
        tracing::info!(resource, "a device plugin has registered");

        let plugin = Arc::default();
        let slot = Arc::clone(&plugin);
        let inventory = self.inventory.clone();
        let name = resource.clone();
        let follower = tokio::spawn(async move {
            let Err(error) = follow(&inventory, &name, &socket, &slot).await;
            tracing::warn!(resource = name, "lost the device plugin: {error:#}");
            *lock(&slot) = None;
            withdraw(&inventory, &name).await;
        });
        entries.insert(resource, Entry { plugin, _follower: AbortOnDropHandle::new(follower) });
        Ok(())
    }
}

/// Some plugins register through `plugins_registry` wherever that directory exists.
#[cfg(feature = "csi")]
#[tonic::async_trait]
impl crate::plugin_watcher::PluginHandler for Registry {
    async fn register(&self, plugin: crate::plugin_watcher::Plugin) -> Result<()> {
        let is_spoken = plugin.versions.iter().any(|version| version == API_VERSION);
        ensure!(is_spoken, "only version {API_VERSION} is served");
        self.add(plugin.name, plugin.endpoint)
    }
}

async fn follow(
    inventory: &Inventory,
    resource: &str,
    socket: &Path,
    slot: &Mutex<Option<Plugin>>,
) -> Result<Infallible> {
    let plugin = Plugin::connect(socket).await?;
    let mut lists = plugin.clone().watch().await?;
    loop {
        let devices = lists.next().await?;
        inventory.change(|state| {
            state.resources.insert(resource.into(), devices);
            *lock(slot) = Some(plugin.clone());
        });
        if let Err(error) = inventory.save().await {
            tracing::warn!("cannot store the list of devices: {error:#}");
        }
    }
}

/// Marks a lost plugin's devices as unhealthy, and later removes them. The resource stays listed
/// with a capacity of zero, because a patch that left it out would keep the Node's old amount.
async fn withdraw(inventory: &Inventory, resource: &str) {
    inventory.change(|state| state.mark_unhealthy(resource));
    sleep(CAPACITY_GRACE).await;
    inventory.change(|state| state.resources.get_mut(resource).map(BTreeMap::clear));
}

/// Kubernetes' `IsExtendedResourceName`.
fn is_extended_resource(name: &str) -> bool {
    let Some((domain, rest)) = name.split_once('/') else { return false };

    is_dns_subdomain(domain)
        && !domain.ends_with("kubernetes.io")
        && !domain.starts_with("requests.")
        && !rest.is_empty()
        && is_label_value(rest)
}

/// Deletes the plugins' sockets, as the kubelet does at its start. That is the signal for each
/// plugin to register again. Blocks.
pub(super) fn remove_sockets(directory: &Path) -> Result<()> {
    let is_served = UnixStream::connect(directory.join(SOCKET)).is_ok();
    ensure!(!is_served, "another agent or kubelet is serving {}", directory.display());
    std::fs::create_dir_all(directory)?;
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_socket() {
            cri_fs::remove_all(entry.path())?;
        }
    }
    Ok(())
}

pub(super) struct RegistrationService(pub Weak<Registry>);

#[tonic::async_trait]
impl Registration for RegistrationService {
    async fn register(&self, request: Request<RegisterRequest>) -> tonic::Result<Response<Empty>> {
        let RegisterRequest { version, endpoint, resource_name, .. } = request.into_inner();
        if version != API_VERSION {
            return Err(Status::invalid_argument(format!("only version {API_VERSION} is served")));
        }
        if !crate::spec::is_file(&endpoint) {
            return Err(Status::invalid_argument("the endpoint must be in the plugins' directory"));
        }
        let registry = self.0.upgrade().ok_or_else(|| Status::unavailable("shutting down"))?;
        let added = registry.add(resource_name, registry.directory.join(endpoint));
        added.map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Response::new(Empty {}))
    }
}

//! Finds the plugins that put a socket in `plugins_registry`, and hands each to the handler of its
//! type.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use cri_api::async_trait;
use notify::{EventKind, RecursiveMode, Watcher};
use syncloop_core::{Backoff, Manager};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::api::registration_client::RegistrationClient;
use self::api::{Empty, RegistrationStatus};
use crate::grpc;
use crate::util::{lock, unblock, wakes};

#[allow(clippy::all, dead_code, missing_debug_implementations, unnameable_types)]
pub(crate) mod api {
    tonic::include_proto!("pluginregistration");
}

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A socket appears a moment before its plugin listens, and a dead plugin's socket may stay for
/// ever.
const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(120));
/// How often the directory is scanned, in case inotify has missed a change.
const RESCAN: Duration = Duration::from_secs(30);
/// The most entries that are looked at, in the directory and below it.
const MAX_ENTRIES: usize = 4096;

/// A plugin as it describes itself.
pub(crate) struct Plugin {
    pub name: String,
    pub versions: Vec<String>,
    /// Where it serves its own API.
    pub endpoint: PathBuf,
    /// The socket that announced it.
    pub socket: PathBuf,
}

/// Handles the plugins of one type: the kubelet's `PluginHandler`.
#[async_trait]
pub(crate) trait PluginHandler: Send + Sync {
    /// The plugin is told of an error, and is asked again later.
    async fn register(&self, plugin: Plugin) -> Result<()>;

    /// A socket has gone, which may have been that of one of this handler's plugins.
    fn deregister(&self, _socket: &Path) {}
}

/// The handlers by type, such as `CSIPlugin`.
#[derive(Default)]
pub(crate) struct PluginHandlers(Mutex<BTreeMap<&'static str, Weak<dyn PluginHandler>>>);

impl PluginHandlers {
    pub(crate) fn add(&self, kind: &'static str, handler: &Arc<impl PluginHandler + 'static>) {
        let handler = Arc::downgrade(handler);
        lock(&self.0).insert(kind, handler);
    }

    fn get(&self, kind: &str) -> Option<Arc<dyn PluginHandler>> {
        lock(&self.0).get(kind)?.upgrade()
    }

    fn all(&self) -> Vec<Arc<dyn PluginHandler>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }
}

/// A socket's inode and modification time. A plugin that restarts makes a new socket at the same
/// path, often with the same inode number, so the time is needed too.
type Identity = (u64, i64, i64);

struct Registry {
    directory: PathBuf,
    handlers: Arc<PluginHandlers>,
    known: BTreeMap<PathBuf, (Identity, AbortOnDropHandle<()>)>,
    _watcher: Option<notify::RecommendedWatcher>,
}

/// The task that follows `directory`, which must exist.
pub(crate) fn watch(directory: PathBuf, handlers: Arc<PluginHandlers>) -> Manager {
    let changes = Arc::new(Notify::new());
    let changed = changes.clone();
    let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| matches!(event.kind, EventKind::Access(_))) {
            changed.notify_one();
        }
    });
    let watcher = watcher
        .and_then(|mut it| it.watch(&directory, RecursiveMode::Recursive).map(|()| it))
        .inspect_err(|error| tracing::warn!(%error, "cannot watch for plugins; polling"));
    let registry = Registry { directory, handlers, known: BTreeMap::new(), _watcher: watcher.ok() };
    let registry = Arc::new(tokio::sync::Mutex::new(registry));
    let pass = move || {
        let registry = registry.clone();
        async move { registry.lock().await.update().await }
    };
    Manager::periodic(RESCAN, pass).wake_on(wakes(changes))
}

impl Registry {
    async fn update(&mut self) -> Result<()> {
        let directory = self.directory.clone();
        let found = unblock(move || sockets(directory)).await.context("cannot list the plugins")?;
        for (socket, (identity, task)) in std::mem::take(&mut self.known) {
            if found.get(&socket) == Some(&identity) {
                self.known.insert(socket, (identity, task));
                continue;
            }
            // Awaited, so that the task cannot register the plugin after it has been removed.
            task.abort();
            let _ = task.await;
            self.handlers.all().iter().for_each(|handler| handler.deregister(&socket));
        }
        for (socket, identity) in found {
            self.known.entry(socket).or_insert_with_key(|socket| {
                let task = tokio::spawn(keep_trying(socket.clone(), self.handlers.clone()));
                (identity, AbortOnDropHandle::new(task))
            });
        }
        Ok(())
    }
}

/// As with the kubelet, subdirectories count and names that start with a dot do not. Blocks.
fn sockets(directory: PathBuf) -> io::Result<BTreeMap<PathBuf, Identity>> {
    fs::create_dir_all(&directory)?;
    let mut found = BTreeMap::new();
    let mut directories = vec![directory];
    let mut room = MAX_ENTRIES;
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)?.take(room) {
            room -= 1;
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                directories.push(path);
            } else if let Ok(file) = fs::metadata(&path)
                && file.file_type().is_socket()
            {
                found.insert(path, (file.ino(), file.mtime(), file.mtime_nsec()));
            }
        }
    }
    Ok(found)
}

async fn keep_trying(socket: PathBuf, handlers: Arc<PluginHandlers>) {
    /// The failures before this one are usual for a plugin that is starting.
    const WARN_AT: u32 = 5;
    let mut failures = 0_u32;
    while let Err(error) = register(&socket, &handlers).await {
        failures = failures.saturating_add(1);
        if failures == WARN_AT {
            tracing::warn!(?socket, "cannot register a plugin: {error:#}");
        }
        tokio::time::sleep(RETRY.delay(failures)).await;
    }
}

async fn register(socket: &Path, handlers: &PluginHandlers) -> Result<()> {
    let mut client = RegistrationClient::new(grpc::connect(socket));
    let info = grpc::call("GetInfo", CALL_TIMEOUT, client.get_info(Empty {})).await?;
    let endpoint = info.endpoint.strip_prefix("unix://").unwrap_or(&info.endpoint);
    let plugin = Plugin {
        name: info.name,
        versions: info.supported_versions,
        endpoint: if endpoint.is_empty() { socket.into() } else { endpoint.into() },
        socket: socket.into(),
    };
    let outcome = match handlers.get(&info.r#type) {
        Some(handler) => handler.register(plugin).await,
        None => Err(anyhow::anyhow!("this node takes no plugin of the type {:?}", info.r#type)),
    };
    let error = outcome.as_ref().err().map(|error| format!("{:.1024}", format!("{error:#}")));
    // Logged here and not after the retries, because a plugin may exit when it is refused.
    if let Some(error) = &error {
        tracing::warn!(?socket, "refused a plugin: {error}");
    }
    let status =
        RegistrationStatus { plugin_registered: error.is_none(), error: error.unwrap_or_default() };
    let told = client.notify_registration_status(status);
    let told = grpc::call("NotifyRegistrationStatus", CALL_TIMEOUT, told).await;
    outcome.and(told.map(drop))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn only_visible_sockets_are_plugins() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("nested")).unwrap();
        fs::write(dir.path().join("file.sock"), "").unwrap();
        for name in ["a", ".hidden", "nested/b"] {
            UnixListener::bind(dir.path().join(name)).unwrap();
        }
        let found: Vec<_> = sockets(dir.path().into()).unwrap().into_keys().collect();
        assert_eq!(found, ["a", "nested/b"].map(|name| dir.path().join(name)));
    }
}

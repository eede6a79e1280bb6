//! [`Shim`]: the whole CRI contract on top of a [`Backend`].

#[cfg_attr(not(feature = "streaming"), allow(dead_code, reason = "only streaming attaches"))]
mod attach;
mod batch;
#[cfg_attr(not(feature = "streaming"), allow(dead_code, reason = "only streaming attaches"))]
mod console;
mod containers;
mod core;
mod encoded;
pub(crate) mod entry;
mod error;
mod events;
mod exec;
mod images;
mod index;
mod journal;
mod list_budget;
mod log;
mod output;
mod recovery;
mod removals;
mod resources;
mod runtime;
mod sandboxes;
mod service;
mod stats;
mod store;
mod stored;
#[cfg(feature = "streaming")]
mod streaming;
mod subscribers;
mod task;
mod validate;
mod views;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::{Context, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::core::{Core, Settings};
use self::index::Index;
use self::list_budget::ListBudget;
use self::removals::Removals;
use self::store::Store;
use self::subscribers::Subscribers;
#[cfg(feature = "fake")]
pub(crate) use self::task::with_deadline;
use crate::backend::Backend;
use crate::util::lock;

/// A CRI runtime made of a [`Backend`] and every rule that does not depend on it.
///
/// It implements [`RuntimeService`](cri_api::RuntimeService) and
/// [`ImageService`](cri_api::ImageService): hand it to a server, or call it in process. Clones
/// share one runtime. Dropping the last one stops the shim's tasks and leaves its containers to be
/// adopted by the next shim on the same root directory.
///
/// # Cancel safety
///
/// Every call may be dropped. A change to a sandbox or container goes on in its own task, and then
/// either completes or is rolled back.
pub struct Shim<B> {
    core: Arc<Core>,
    backend: Arc<B>,
    _owner: Arc<Owner>,
}

impl<B: Backend> Shim<B> {
    /// Opens a shim with default settings. See [`Builder::open`].
    ///
    /// # Errors
    ///
    /// If the root directory cannot be used.
    pub async fn open(backend: B, root: impl Into<PathBuf>) -> Result<Self> {
        Self::builder(backend, root).open().await
    }

    /// Starts configuring a shim that keeps its records in `root`.
    pub fn builder(backend: B, root: impl Into<PathBuf>) -> Builder<B> {
        Builder { backend, root: root.into(), settings: Settings::default() }
    }

    /// A shim that writes no records and makes no directories.
    #[cfg(feature = "fake")]
    pub(crate) fn in_memory(backend: B) -> Self {
        let settings = Settings { max_list_size: usize::MAX, ..Settings::default() };
        Self::assemble(backend, Store::in_memory(), settings)
    }

    #[cfg(feature = "fake")]
    pub(crate) fn core(&self) -> &Core {
        &self.core
    }

    fn assemble(backend: B, store: Arc<Store>, settings: Settings) -> Self {
        let backend = Arc::new(backend);
        let core = Arc::new(Core {
            info: backend.info(),
            backend: backend.clone(),
            subscribers: Subscribers::default(),
            list_budget: ListBudget::new(settings.max_list_size),
            settings,
            store,
            index: Index::default(),
            removals: Removals::default(),
            tasks: TaskTracker::new(),
            closed: CancellationToken::new(),
            damage: Mutex::default(),
        });
        Self { _owner: Arc::new(Owner(core.clone())), core, backend }
    }

    /// The backend.
    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// The absolute path of the root directory.
    pub fn root(&self) -> &Path {
        self.core.store.root()
    }

    /// One line for each record that could not be read when the shim opened. `Status` reports them
    /// too, as the condition `RecordsIntact`.
    pub fn damaged_records(&self) -> Vec<String> {
        lock(&self.core.damage).clone()
    }

    /// Kills and removes every sandbox and container, for a program that embeds the runtime and is
    /// about to end. Waits for sandboxes that are still being made.
    ///
    /// # Errors
    ///
    /// The first failure. The other sandboxes are still removed.
    pub async fn remove_all(&self) -> Result<()> {
        let cx = Context::new();
        let removals = self.core.index.all_sandboxes().into_iter().map(|sandbox| {
            self.core.mutate(&cx, |op| async move { op.remove_sandbox(&sandbox).await })
        });
        futures::future::join_all(removals).await.into_iter().collect()
    }

    /// Stops the shim's tasks, waits for them and releases the root directory. Containers are left
    /// as they are, and unfinished changes are settled by the next shim. Later changes through any
    /// clone fail with `Unavailable`.
    ///
    /// Call it before the program ends: it kills the commands still running in containers, and logs
    /// the output that the shim has read but not yet written. After a drop, both need the async
    /// runtime to go on running.
    pub async fn close(&self) {
        self.core.stop_tasks();
        self.core.tasks.wait().await;
        self.core.store.close();
    }
}

impl<B> Clone for Shim<B> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), backend: self.backend.clone(), _owner: self._owner.clone() }
    }
}

impl<B> fmt::Debug for Shim<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shim")
            .field("runtime", &self.core.info.name)
            .field("root", &self.core.store.root())
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Shim`].
#[must_use]
pub struct Builder<B> {
    backend: B,
    root: PathBuf,
    settings: Settings,
}

impl<B: Backend> Builder<B> {
    /// How long a hook may go on once its caller has left, before it is dropped and its work is
    /// rolled back. Each clean-up hook gets as long again, and each adoption at least a minute. The
    /// default is one minute.
    pub fn cancel_grace(mut self, grace: Duration) -> Self {
        self.settings.cancel_grace = grace;
        self
    }

    /// How long a sandbox's stop or removal waits for its containers before it calls
    /// [`Backend::kill_sandbox`]. The default is 10 s.
    pub fn kill_sandbox_after(mut self, wait: Duration) -> Self {
        self.settings.kill_sandbox_after = wait;
        self
    }

    /// How many events a subscriber may fall behind before its stream ends with
    /// `ResourceExhausted`. Rounded up to a power of two, at most 2^20. The default is 1024.
    /// Whatever their number, at most 8 MiB of events wait.
    pub fn event_buffer(mut self, events: usize) -> Self {
        self.settings.event_buffer = events.clamp(1, 1 << 20).next_power_of_two();
        self
    }

    /// How many bytes all sandboxes and containers together may take in a list. The default is
    /// 12 MiB, since a kubelet accepts replies of 16 MiB.
    ///
    /// Beyond it, a new item of over 8 KiB is refused with `ResourceExhausted`. One item may take a
    /// twelfth of this, and at least 1 MiB.
    pub fn max_list_size(mut self, bytes: usize) -> Self {
        self.settings.max_list_size = bytes;
        self
    }

    /// Whether each record reaches the disk before the step it describes is taken.
    ///
    /// On by default. Records survive the shim's death either way. Switched off, only exits are
    /// synced, in the background: pods start sooner, but a power cut can lose the latest records.
    pub fn sync_records(mut self, sync: bool) -> Self {
        self.settings.sync_records = sync;
        self
    }

    /// Locks the root directory, loads its records, rolls back what was half made, and has the
    /// backend adopt the rest. After ten seconds it returns anyway, and the adoptions go on.
    ///
    /// The kit uses `records/`, `sandboxes/` and `containers/` in the root directory. The backend
    /// may use any other name there.
    ///
    /// # Errors
    ///
    /// If the directory cannot be made or read, or another shim is using it. A damaged record is
    /// not an error: see [`Shim::damaged_records`].
    pub async fn open(self) -> Result<Shim<B>> {
        let store = Store::open(self.root, self.settings.sync_records).await?;
        let shim = Shim::assemble(self.backend, store, self.settings);
        shim.core.recover().await?;
        Ok(shim)
    }
}

impl<B> fmt::Debug for Builder<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("root", &self.root)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

/// Stops the core's tasks when the last [`Shim`] is dropped. `Core` cannot do that in its own
/// `Drop`, because those tasks hold references to it.
struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop_tasks();
        self.0.store.close();
    }
}

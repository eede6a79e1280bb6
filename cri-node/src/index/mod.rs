//! From a process, cgroup or network namespace to its container and pod.

mod host;
mod inspect;
mod table;
mod updater;

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, SystemTime};

use cri_client::{Client, Result};
use pleg::{Options, Pleg};
use tokio_util::task::AbortOnDropHandle;

use self::host::{Host, Process};
pub use self::table::Owner;
use self::table::Table;
use self::updater::Updater;

/// Far deeper than any real process tree.
const MAX_ANCESTORS: usize = 1024;

/// Says which container and pod something on the host belongs to. Clones share it.
///
/// No lookup calls the runtime or waits, so any thread may make one. `None` means the host, another
/// runtime, or a container that the PLEG has not reported yet. A container is remembered for the
/// [retention](ProcessIndexBuilder::retention) time after its removal.
///
/// It needs Linux, the host's `/proc` and, for cgroup ids, the host's `/sys/fs/cgroup`. Both are
/// found below the client's [`host_root`](cri_client::Builder::host_root).
#[derive(Clone)]
pub struct ProcessIndex {
    table: Arc<RwLock<Table>>,
    host: Host,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl ProcessIndex {
    /// Starts an index with the default settings. See [`ProcessIndexBuilder::start`].
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let pleg = pleg::Pleg::spawn(cri.clone());
    /// let index = cri_node::ProcessIndex::start(&cri, &pleg).await?;
    /// # Ok(()) }
    /// ```
    pub async fn start(client: &Client, pleg: &Pleg) -> Result<Self> {
        Self::builder(client, pleg).start().await
    }

    /// Returns a builder, for an index with other settings.
    pub fn builder(client: &Client, pleg: &Pleg) -> ProcessIndexBuilder {
        let retention = Duration::from_secs(300);
        ProcessIndexBuilder { client: client.clone(), pleg: pleg.clone(), retention }
    }

    /// The owner of the process or thread that has this host PID now. It reads the process's files in
    /// `/proc` each time, so a PID that has been reused gives its new owner.
    ///
    /// ```no_run
    /// # fn example(index: cri_node::ProcessIndex) {
    /// if let Some(owner) = index.by_pid(4711) {
    ///     println!("{} in {}", owner.container.as_ref().map_or("pause", |it| it.name()), owner.pod);
    /// }
    /// # }
    /// ```
    pub fn by_pid(&self, pid: u32) -> Option<Arc<Owner>> {
        let cgroups = self.host.cgroups(pid)?;
        let table = self.table();
        let owner = cgroups.iter().find_map(|path| table.by_cgroup_path(path));
        if owner.is_some() || !table.has_process_without_cgroup() {
            return owner;
        }
        drop(table);
        self.ancestors(pid).find_map(|process| self.table().by_first_process(process))
    }

    /// The owner of the process that had this PID at that time, for an event that is handled later.
    ///
    /// A process that started after `time`, to within the kernel's 10 ms, is never taken for it. Of
    /// the processes that have ended, only each container's first is known; for the others, record
    /// the cgroup id with the event.
    ///
    /// ```no_run
    /// # fn example(index: cri_node::ProcessIndex, event_time: std::time::SystemTime) {
    /// let pod = index.by_pid_at(4711, event_time).map(|owner| owner.pod.clone());
    /// # }
    /// ```
    pub fn by_pid_at(&self, pid: u32, time: SystemTime) -> Option<Arc<Owner>> {
        let alive = || {
            let (process, _) = self.host.process(pid)?;
            let owner = (process.started_at()? <= time).then(|| self.by_pid(pid))?;
            owner.filter(|_| self.host.is_alive(process))
        };
        alive().or_else(|| self.table().by_past_first_process(pid, time))
    }

    /// The owner of a cgroup, or of one above it. The path is as in `/proc/PID/cgroup`, or begins
    /// with `/sys/fs/cgroup`.
    ///
    /// ```no_run
    /// # fn example(index: cri_node::ProcessIndex) {
    /// let owner = index.by_cgroup_path("/kubepods.slice/kubepods-pod5b1e.slice/crio-4f2a.scope");
    /// # }
    /// ```
    pub fn by_cgroup_path(&self, path: &str) -> Option<Arc<Owner>> {
        self.table().by_cgroup_path(path)
    }

    /// The owner of a cgroup of the v2 hierarchy, by the id that `bpf_get_current_cgroup_id` gives.
    /// The kernel never reuses one. A cgroup that a container makes below its own is found within 5 s.
    ///
    /// ```no_run
    /// # fn example(index: cri_node::ProcessIndex, cgroup_id: u64) {
    /// let namespace = index.by_cgroup_id(cgroup_id).map(|owner| owner.pod.namespace.clone());
    /// # }
    /// ```
    pub fn by_cgroup_id(&self, id: u64) -> Option<Arc<Owner>> {
        self.table().by_cgroup_id(id)
    }

    /// The ready sandbox that has this network namespace, by the inode number in `/proc/PID/ns/net`.
    /// The host's namespace belongs to no pod.
    ///
    /// ```no_run
    /// # fn example(index: cri_node::ProcessIndex) {
    /// let pod = index.by_network_namespace(4026532281).map(|owner| owner.pod.clone());
    /// # }
    /// ```
    pub fn by_network_namespace(&self, inode: u64) -> Option<Arc<Owner>> {
        self.table().by_network(inode, None)
    }

    /// The sandbox that had this network namespace at that time, though it may have stopped since.
    /// The kernel gives the inode number to the next namespace at once, so the time is needed.
    pub fn by_network_namespace_at(&self, inode: u64, time: SystemTime) -> Option<Arc<Owner>> {
        self.table().by_network(inode, Some(time))
    }

    /// A process and its ancestors, nearest first.
    fn ancestors(&self, pid: u32) -> impl Iterator<Item = Process> {
        let parent = |&(child, parent): &(Process, u32)| {
            // A parent cannot be younger than its child. If it is, the real parent has exited and
            // its PID was reused.
            self.host.process(parent).filter(|(parent, _)| !parent.is_younger_than(child))
        };
        std::iter::successors(self.host.process(pid), parent).take(MAX_ANCESTORS).map(|(it, _)| it)
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for ProcessIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessIndex").finish_non_exhaustive()
    }
}

/// The settings of a [`ProcessIndex`].
#[derive(Debug)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct ProcessIndexBuilder {
    client: Client,
    pleg: Pleg,
    retention: Duration,
}

impl ProcessIndexBuilder {
    /// How long a container or sandbox is remembered after its removal. The default is 5 minutes. At
    /// most 4,096 are.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Indexes what runs now, and keeps the index current until its last clone is dropped. Each
    /// container and sandbox costs one call to the runtime when it starts, or two if it has no cgroup.
    ///
    /// # Errors
    ///
    /// The runtime's, if it cannot be listed.
    pub async fn start(self) -> Result<ProcessIndex> {
        let updates = self.pleg.subscribe(Options::new().replay(true));
        let pods = self.pleg.cache().fresh_snapshot().await?;
        let host = Host::new(self.client.host_root());
        let table = Arc::<RwLock<Table>>::default();
        let mut updater = Updater::new(self.client, host.clone(), table.clone(), self.retention);
        updater.fill(&pods).await;
        let task = AbortOnDropHandle::new(tokio::spawn(updater.run(updates)));
        Ok(ProcessIndex { table, host, _task: Arc::new(task) })
    }
}

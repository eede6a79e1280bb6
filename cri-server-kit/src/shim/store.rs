//! The root directory: its lock, one record file for each sandbox and container, and their
//! directories.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind as Io, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cri_api::{ContainerId, Error, ErrorKind, Result, SandboxId};
use serde::de::DeserializeOwned;

use super::error::shutting_down;
use super::journal::{self, Contents, Part};
use crate::util::{lock, unblock_io};

/// A shim that was just killed may hold the lock a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(2);
/// A record is compacted when it is this much over twice its size at the last rewrite.
const COMPACTION_SLACK: u64 = 64 * 1024;
const MAX_BACKEND_STATE: usize = 16 << 20;
/// The mode of the directories of sandboxes and containers. Other users may pass through them,
/// because the root of a pod's user namespace is such a user.
const TRAVERSABLE: u32 = 0o711;
/// Records hold environment values, so only their owner may read them.
const RECORD_MODE: u32 = 0o600;

pub(super) struct Store {
    root: PathBuf,
    on_disk: bool,
    sync: bool,
    /// The lock on `records/`. Each write holds a clone, so that the next shim cannot open the
    /// store while a write is still running.
    lock: Mutex<Option<Arc<File>>>,
}

/// Names a record. A container's file name holds its sandbox's id, so that it can be cleaned up
/// even if the file is unreadable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Sandbox(SandboxId),
    Container(ContainerId, SandboxId),
}

impl Key {
    pub(super) fn file_name(&self) -> String {
        match self {
            Self::Sandbox(id) => format!("{id}.sandbox"),
            Self::Container(id, sandbox) => format!("{id}.{sandbox}.container"),
        }
    }

    fn parse(file_name: &str) -> Option<Self> {
        let is_id = |id: &str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        match file_name.split('.').collect::<Vec<_>>()[..] {
            [id, "sandbox"] if is_id(id) => Some(Self::Sandbox(id.into())),
            [id, sandbox, "container"] if is_id(id) && is_id(sandbox) => {
                Some(Self::Container(id.into(), sandbox.into()))
            }
            _ => None,
        }
    }
}

/// A record file as found at start-up.
pub(super) struct Found {
    pub(super) key: Key,
    pub(super) contents: io::Result<Contents>,
    pub(super) has_dir: bool,
}

impl Store {
    pub(super) async fn open(root: PathBuf, sync: bool) -> Result<Arc<Self>> {
        let what = format!("cannot use the root directory {}", root.display());
        let opened = unblock_io(move || {
            fs::create_dir_all(&root)?;
            let root = root.canonicalize()?;
            make_dir(&root.join("records"), 0o700)?;
            make_dir(&root.join("sandboxes"), TRAVERSABLE)?;
            make_dir(&root.join("containers"), TRAVERSABLE)?;
            let lock = Mutex::new(Some(Arc::new(lock_dir(&root.join("records"))?)));
            Ok(Arc::new(Self { root, on_disk: true, sync, lock }))
        });
        opened.await.map_err(|error| Error::caused_by(ErrorKind::FailedPrecondition, what, error))
    }

    #[cfg(feature = "fake")]
    pub(super) fn in_memory() -> Arc<Self> {
        let root = PathBuf::from("/nonexistent/fake-runtime");
        Arc::new(Self { root, on_disk: false, sync: false, lock: Mutex::new(None) })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// A path on the store's file system, for `ImageFsInfo`. It exists even for an in-memory store.
    pub(super) fn mountpoint(&self) -> &Path {
        if self.on_disk { &self.root } else { Path::new("/") }
    }

    pub(super) fn close(&self) {
        lock(&self.lock).take();
    }

    /// Reads every record, sandboxes first.
    pub(super) async fn load(self: &Arc<Self>) -> Result<Vec<Found>> {
        let store = self.clone();
        let found = unblock_io(move || {
            let mut found = Vec::new();
            for file in fs::read_dir(store.root.join("records"))? {
                let file = file?;
                let Some(key) = file.file_name().to_str().and_then(Key::parse) else { continue };
                let contents = fs::read(file.path()).map(|bytes| Contents::parse(&bytes));
                found.push(Found { has_dir: store.dir(&key).is_dir(), key, contents });
            }
            found.sort_by(|a, b| a.key.cmp(&b.key));
            Ok(found)
        });
        found.await.map_err(|error| failure("cannot list the records".to_owned(), error))
    }

    fn file(&self, key: &Key) -> PathBuf {
        self.root.join("records").join(key.file_name())
    }

    fn dir(&self, key: &Key) -> PathBuf {
        match key {
            Key::Sandbox(id) => self.root.join("sandboxes").join(id.as_str()),
            Key::Container(id, _) => self.root.join("containers").join(id.as_str()),
        }
    }
}

/// The durable side of one sandbox or container.
pub(crate) struct Record {
    store: Arc<Store>,
    key: Key,
    /// Locked for each write until the write has ended, even if its caller has been dropped. That
    /// keeps writes in order.
    extent: Arc<tokio::sync::Mutex<Extent>>,
    backend: Mutex<Option<Box<[u8]>>>,
}

#[derive(Default)]
struct Extent {
    /// Where the last whole frame ends.
    length: u64,
    /// The length when the file was last written whole.
    base: u64,
}

impl Record {
    pub(super) fn new(store: &Arc<Store>, key: Key, contents: &Contents) -> Self {
        let extent = Extent { length: contents.length as u64, base: 0 };
        Self {
            store: store.clone(),
            key,
            extent: Arc::new(extent.into()),
            backend: Mutex::new(contents.get(Part::Backend).map(Box::from)),
        }
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.store.dir(&self.key)
    }

    /// Writes the record file, and then makes the directory. The backend is called only after both,
    /// so recovery knows that a file with no directory has had no side effects.
    pub(super) async fn create(&self, mut parts: Vec<(Part, Vec<u8>)>) -> Result<()> {
        parts.extend(lock(&self.backend).as_ref().map(|state| (Part::Backend, state.to_vec())));
        let dir = self.dir();
        let sync = self.store.sync;
        self.write("create", move |path, extent| {
            let bytes = journal::file(&parts);
            let mut file = create_private(path)?;
            file.write_all(&bytes)?;
            if sync {
                file.sync_all()?;
                sync_parent(path)?;
            }
            *extent = Extent { length: bytes.len() as u64, base: bytes.len() as u64 };
            make_dir(&dir, TRAVERSABLE)
        })
        .await
    }

    pub(super) async fn append(&self, part: Part, payload: &[u8]) -> Result<()> {
        self.write_frame(journal::frame(part, payload), self.store.sync).await
    }

    /// As [`append`](Self::append), but returns while the disk is still being synced. The next
    /// write waits for that, and so does [`synced`](Self::synced).
    pub(super) async fn append_and_sync_later(&self, part: Part, payload: &[u8]) -> Result<()> {
        self.write_frame(journal::frame(part, payload), false).await?;
        if self.store.sync {
            let extent = self.extent.clone().lock_owned().await;
            let path = self.store.file(&self.key);
            tokio::task::spawn_blocking(move || {
                let _held = extent;
                if let Err(error) = ok_if_missing(File::open(&path).and_then(|it| it.sync_data())) {
                    tracing::warn!(%error, path = %path.display(), "cannot sync a record");
                }
            });
        }
        Ok(())
    }

    /// Waits for the writes and syncs that have begun.
    pub(super) async fn synced(&self) {
        drop(self.extent.lock().await);
    }

    async fn write_frame(&self, frame: Vec<u8>, sync: bool) -> Result<()> {
        self.write("write", move |path, extent| {
            let file = OpenOptions::new().write(true).open(path)?;
            if file.metadata()?.len() > extent.length {
                file.set_len(extent.length)?;
            }
            file.write_all_at(&frame, extent.length)?;
            if sync {
                file.sync_data()?;
            }
            extent.length += frame.len() as u64;
            if extent.length > extent.base * 2 + COMPACTION_SLACK
                && let Err(error) = compact(path, extent)
            {
                tracing::warn!(%error, path = %path.display(), "cannot compact a record");
            }
            Ok(())
        })
        .await
    }

    /// Flushes the file to the disk without holding up its next write.
    pub(super) async fn sync(&self) {
        if self.store.on_disk && !self.store.sync {
            let path = self.store.file(&self.key);
            // The record may have been removed by now, and nothing else could be done anyway.
            let _ = unblock_io(move || File::open(path)?.sync_data()).await;
        }
    }

    /// Deletes the directory, then the file.
    pub(super) async fn remove(&self) -> Result<()> {
        let dir = self.dir();
        self.write("remove", move |path, _| {
            cri_fs::remove_all(&dir)?;
            ok_if_missing(fs::remove_file(path.with_added_extension("new")))?;
            ok_if_missing(fs::remove_file(path))
        })
        .await
    }

    /// Keeps a damaged file under a name that is never loaded.
    pub(super) async fn set_aside(&self) -> Result<()> {
        self.write("set aside", |path, _| {
            ok_if_missing(fs::rename(path, path.with_added_extension("damaged")))
        })
        .await
    }

    /// Makes the directory again after a removal that was cut short.
    pub(super) async fn restore_dir(&self) -> Result<()> {
        let dir = self.dir();
        self.write("restore", move |_, _| make_dir(&dir, TRAVERSABLE)).await
    }

    pub(crate) async fn save_backend(&self, json: serde_json::Result<Vec<u8>>) -> Result<()> {
        let json = json.map_err(|error| {
            Error::caused_by(ErrorKind::Internal, "cannot encode the backend's state", error)
        })?;
        if json.len() > MAX_BACKEND_STATE {
            return Err(Error::new(ErrorKind::TooLarge, "the backend's state exceeds 16 MiB"));
        }
        self.append(Part::Backend, &json).await?;
        *lock(&self.backend) = Some(json.into());
        Ok(())
    }

    pub(crate) fn backend<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let json = lock(&self.backend).clone();
        json.map(|json| serde_json::from_slice(&json)).transpose().map_err(|error| {
            Error::caused_by(ErrorKind::DataLoss, "cannot decode the backend's state", error)
        })
    }

    async fn write(
        &self,
        verb: &str,
        work: impl FnOnce(&Path, &mut Extent) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        if !self.store.on_disk {
            return Ok(());
        }
        let began = Instant::now();
        let mut extent = self.extent.clone().lock_owned().await;
        let dir_lock = lock(&self.store.lock).clone().ok_or_else(shutting_down)?;
        let path = self.store.file(&self.key);
        let written = unblock_io(move || {
            let _held = dir_lock;
            work(&path, &mut extent)
        });
        let written = written.await;
        tracing::debug!(elapsed = ?began.elapsed(), "record written");
        written.map_err(|error| {
            let path = self.store.file(&self.key);
            failure(format!("cannot {verb} the record {}", path.display()), error)
        })
    }
}

fn failure(what: String, error: io::Error) -> Error {
    let full = matches!(error.kind(), Io::StorageFull | Io::QuotaExceeded);
    let kind = if full { ErrorKind::ResourceExhausted } else { ErrorKind::Internal };
    Error::caused_by(kind, what, error)
}

fn lock_dir(path: &Path) -> io::Result<File> {
    let dir = File::open(path)?;
    match cri_fs::try_lock_for(&dir, LOCK_WAIT) {
        Ok(()) => Ok(dir),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another shim is using it")),
    }
}

/// Rewrites a record without its outdated frames.
fn compact(path: &Path, extent: &mut Extent) -> io::Result<()> {
    let contents = Contents::parse(&fs::read(path)?);
    if contents.flaw.is_some() {
        return Err(io::Error::other("it was changed from outside"));
    }
    let bytes = contents.compacted();
    let length = bytes.len() as u64;
    let replaced = cri_fs::Replace::new().mode(RECORD_MODE).write(path, &bytes);
    // If only the flush of the directory failed, the shorter file is in place all the same.
    if replaced.is_ok() || fs::metadata(path)?.len() == length {
        *extent = Extent { length, base: length };
    }
    replaced
}

fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(RECORD_MODE).open(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)
}

fn ok_if_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == Io::NotFound { Ok(()) } else { Err(error) })
}

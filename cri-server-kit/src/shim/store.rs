//! The root folder: its lock, one record file for each sandbox and container, and their folders.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind as Io, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cri_api::{ContainerId, Error, ErrorKind, Result, SandboxId};
use serde::de::DeserializeOwned;

use super::journal::{self, Contents, Part};
use super::lock;
use super::task::{blocking, shutting_down};

/// A shim that was just killed may hold the lock a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(2);
/// How much a record may grow before its outdated frames are dropped.
const SLACK: u64 = 64 * 1024;
const MAX_BACKEND_STATE: usize = 16 << 20;
/// Pods in user namespaces must be able to reach their own files.
const TRAVERSABLE: u32 = 0o711;

pub(super) struct Store {
    root: PathBuf,
    on_disk: bool,
    sync: bool,
    /// Each write holds a clone, so that the next shim cannot start under it.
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
        let what = format!("cannot use the root folder {}", root.display());
        let opened = blocking(move || {
            fs::create_dir_all(&root)?;
            let root = root.canonicalize()?;
            make_dir(&root.join("records"), 0o700)?;
            make_dir(&root.join("sandboxes"), TRAVERSABLE)?;
            make_dir(&root.join("containers"), TRAVERSABLE)?;
            let lock = Mutex::new(Some(Arc::new(lock_folder(&root.join("records"))?)));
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

    /// A folder that exists, to name the filesystem by.
    pub(super) fn mountpoint(&self) -> &Path {
        if self.on_disk { &self.root } else { Path::new("/") }
    }

    pub(super) fn close(&self) {
        lock(&self.lock).take();
    }

    /// Reads every record, sandboxes first.
    pub(super) async fn load(self: &Arc<Self>) -> Result<Vec<Found>> {
        let store = self.clone();
        let found = blocking(move || {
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
    /// Held across each write, even one whose caller has been dropped, which keeps them in order.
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

    /// Writes the file, and only then makes the folder: no folder, no side effects yet.
    pub(super) async fn create(&self, mut parts: Vec<(Part, Vec<u8>)>) -> Result<()> {
        parts.extend(lock(&self.backend).as_ref().map(|state| (Part::Backend, state.to_vec())));
        let (dir, sync) = (self.dir(), self.store.sync);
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
        let (frame, sync) = (journal::frame(part, payload), self.store.sync);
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
            if extent.length > extent.base * 2 + SLACK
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
            let _ = blocking(move || File::open(path)?.sync_data()).await;
        }
    }

    /// Deletes the folder, then the file.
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

    /// Makes the folder again after a removal that was cut short.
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
        let mut extent = self.extent.clone().lock_owned().await;
        let folder_lock = lock(&self.store.lock).clone().ok_or_else(shutting_down)?;
        let path = self.store.file(&self.key);
        let written = blocking(move || {
            let _held = folder_lock;
            work(&path, &mut extent)
        });
        written.await.map_err(|error| {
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

fn lock_folder(path: &Path) -> io::Result<File> {
    let (folder, began) = (File::open(path)?, Instant::now());
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_WAIT => {
                return Err(io::Error::other("another shim is using it"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn compact(path: &Path, extent: &mut Extent) -> io::Result<()> {
    let contents = Contents::parse(&fs::read(path)?);
    if contents.flaw.is_some() {
        return Err(io::Error::other("it was changed from outside"));
    }
    let (bytes, temporary) = (contents.compacted(), path.with_added_extension("new"));
    let replace = || {
        let mut file = create_private(&temporary)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(&temporary, path)
    };
    replace().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    *extent = Extent { length: bytes.len() as u64, base: bytes.len() as u64 };
    sync_parent(path)
}

/// Records hold environment values.
fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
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

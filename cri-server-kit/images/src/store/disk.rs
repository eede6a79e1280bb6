//! The store's records on disk.

use std::collections::HashMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cri_api::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Entry, Record};
use super::layers::{Contents, Layer, Layers};
use crate::layer::Needs;
use crate::util::failed;

const INDEX: &str = "index.json";
const INDEX_VERSION: u32 = 2;
const LEASE_VERSION: u32 = 1;
/// A predecessor that was killed a moment ago may still hold the lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    images: Vec<StoredImage>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredImage {
    #[serde(flatten)]
    pub record: Record,
    pub layers: Vec<StoredLayer>,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    version: u32,
    layers: Vec<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredLayer {
    pub number: u64,
    pub contents: Contents,
}

pub struct Disk {
    dir: PathBuf,
    /// Each program deletes the layers that it does not know of, so only one may have the store.
    _lock: File,
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).map_err(failed("create", dir))?;
        let lock = lock_directory(dir)?;
        let prepare = || {
            let disk = Self { dir: std::path::absolute(dir)?, _lock: lock };
            // Layers hold set-uid programs and device nodes.
            fs::set_permissions(dir, Permissions::from_mode(0o700))?;
            for part in [disk.layers_dir(), disk.leases_dir(), disk.mounts_dir(), disk.empty_dir()]
            {
                fs::create_dir_all(part)?;
            }
            fs::set_permissions(disk.empty_dir(), Permissions::from_mode(0o755))?;
            Ok(disk)
        };
        prepare().map_err(failed("create", dir))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn layers_dir(&self) -> PathBuf {
        self.dir.join("layers")
    }

    /// Stands in for the layers of an image that has none.
    pub fn empty_dir(&self) -> PathBuf {
        self.dir.join("empty")
    }

    fn leases_dir(&self) -> PathBuf {
        self.dir.join("leases")
    }

    fn mounts_dir(&self) -> PathBuf {
        self.dir.join("mounts")
    }

    pub fn mount_dir(&self, owner: &str) -> Result<PathBuf> {
        Ok(self.mounts_dir().join(checked(owner)?))
    }

    /// One flush of the filesystem is far cheaper than one for each unpacked file.
    pub fn sync(&self) -> Result<()> {
        let sync = || Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        sync().map_err(failed("flush", &self.dir))
    }

    pub fn load_images(&self) -> Result<Vec<StoredImage>> {
        let index = read::<Index>(&self.dir.join(INDEX), INDEX_VERSION)?;
        Ok(index.map(|index| index.images).unwrap_or_default())
    }

    pub fn restore_catalog(&self, images: Vec<StoredImage>, layers: &Layers) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        let mut dropped_any = false;
        for StoredImage { record, layers: stored } in images {
            match stored.into_iter().map(|layer| restore(layer, layers)).collect() {
                Some(layers) => catalog.insert(Entry { record, layers }),
                None => {
                    tracing::warn!(id = %record.id, "forgetting an image whose layers are gone");
                    dropped_any = true;
                }
            }
        }
        // The numbers of the missing layers may be given out again.
        if dropped_any {
            self.save_catalog(&catalog)?;
        }
        Ok(catalog)
    }

    pub fn save_catalog(&self, catalog: &Catalog) -> Result<()> {
        let store = |image: &Entry| StoredImage {
            record: image.record.clone(),
            layers: describe(&image.layers),
        };
        self.save_images(catalog.entries().map(store).collect())
    }

    pub fn save_images(&self, images: Vec<StoredImage>) -> Result<()> {
        let index = Index { version: INDEX_VERSION, images };
        let path = self.dir.join(INDEX);
        replace(&path, &index, File::sync_all)
            .and_then(|()| File::open(&self.dir)?.sync_all())
            .map_err(failed("write", &path))
    }

    pub fn load_leases(&self, layers: &Layers) -> Result<HashMap<String, Vec<Arc<Layer>>>> {
        let mut leases = HashMap::new();
        let dir = self.leases_dir();
        for entry in fs::read_dir(&dir).map_err(failed("read", &dir))? {
            let path = entry.map_err(failed("read", &dir))?.path();
            let owner = path.file_name().and_then(|name| name.to_str()).filter(|n| is_owner(n));
            let Some(owner) = owner else {
                // The temporary file of a write that was cut short.
                let _ = fs::remove_file(&path);
                continue;
            };
            let stored =
                read::<Lease>(&path, LEASE_VERSION)?.map(|lease| lease.layers).unwrap_or_default();
            let held = stored.into_iter().filter_map(|number| layers.get(number));
            leases.insert(owner.to_owned(), held.collect());
        }
        Ok(leases)
    }

    /// Not flushed: a lease need not outlive the mounts that it protects.
    pub fn save_lease(&self, owner: &str, layers: &[Arc<Layer>]) -> Result<()> {
        let path = self.lease_path(owner)?;
        let lease =
            Lease { version: LEASE_VERSION, layers: layers.iter().map(|l| l.number).collect() };
        replace(&path, &lease, |_| Ok(())).map_err(failed("write", &path))
    }

    pub fn remove_lease(&self, owner: &str) -> Result<()> {
        let path = self.lease_path(owner)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(failed("remove", &path)),
        }
    }

    fn lease_path(&self, owner: &str) -> Result<PathBuf> {
        Ok(self.leases_dir().join(checked(owner)?))
    }
}

fn lock_directory(dir: &Path) -> Result<File> {
    let handle = File::open(dir).map_err(failed("open", dir))?;
    let started = Instant::now();
    loop {
        match handle.try_lock() {
            Ok(()) => return Ok(handle),
            Err(TryLockError::Error(error)) => return Err(failed("lock", dir)(error)),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                let message = format!("the image store in {} is open elsewhere", dir.display());
                return Err(Error::failed_precondition(message));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn checked(owner: &str) -> Result<&str> {
    let bad = || Error::invalid_argument(format!("{owner:?} cannot own an image lease"));
    Some(owner).filter(|owner| is_owner(owner)).ok_or_else(bad)
}

fn is_owner(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}

fn describe(layers: &[Arc<Layer>]) -> Vec<StoredLayer> {
    let describe = |layer: &Arc<Layer>| {
        Some(StoredLayer { number: layer.number, contents: layer.contents()?.clone() })
    };
    layers.iter().filter_map(describe).collect()
}

fn restore(stored: StoredLayer, layers: &Layers) -> Option<Arc<Layer>> {
    let layer = layers.get(stored.number)?;
    layer.complete(stored.contents, Needs::default());
    layer.mark_synced();
    Some(layer)
}

/// A damaged record counts as missing, as images can be pulled again. One from a newer release is an
/// error, because carrying on would delete its layers.
fn read<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(failed("read", path))?,
    };
    if let Ok(Versioned { version }) = serde_json::from_slice(&json)
        && version > newest
    {
        return Err(Error::failed_precondition(format!(
            "{} has format version {version}, and this release reads only up to {newest}",
            path.display()
        )));
    }
    let parsed = serde_json::from_slice(&json);
    if let Err(error) = &parsed {
        let (path, line, column) = (path.display(), error.line(), error.column());
        tracing::warn!(%path, line, column, "ignoring a damaged record");
    }
    Ok(parsed.ok())
}

fn replace(
    path: &Path,
    record: &impl Serialize,
    flush: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = path.with_extension("tmp");
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        flush(&file)?;
        fs::rename(&temporary, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&temporary)))
}
